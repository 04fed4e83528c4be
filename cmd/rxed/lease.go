package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/cluster"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/daemon"
)

// lease is a run's hold on its daemon.
type lease struct {
	session
	attachment attach.Attachment
	undo       []func()
	// cluster is nil except in "rxed cluster".
	cluster *cluster.Cluster
}

func (l *lease) release() {
	for _, undo := range slices.Backward(l.undo) {
		undo()
	}
}

// begin finds or starts the run's daemon, and begins the run there.
func (o *runOptions) begin() (*lease, error) {
	l := &lease{session: session{private: o.private || len(o.allowUsers) > 0 || o.hosts > 0, quiet: o.quiet}}
	options := admin.RunOptions{Only: o.only, Strict: o.strict, Sysfs: true, Private: l.private}
	l.attachment.Pin = o.pin
	options.Mounted = o.mountSysfs || o.hosts > 0
	var err error
	if len(o.allowUsers) == 0 {
		l.attachment.Shim, err = attach.InstallShim()
	}
	switch {
	case err != nil:
	case o.hosts > 0:
		err = l.startCluster(cluster.Config{
			Hosts: o.hosts, Devices: o.devices, Only: o.only, AllowUsers: o.allowUsers, Seed: o.faults.daemonSeed(),
		}, options)
	case l.private:
		config := daemon.Config{Devices: o.devices, AllowUsers: o.allowUsers, Seed: o.faults.daemonSeed()}
		err = l.startPrivate(config, options)
	default:
		err = l.joinShared(o.devices, options)
	}
	if err != nil {
		l.release()
		return nil, err
	}
	return l, nil
}

// startPrivate runs the daemon in this process.
func (l *lease) startPrivate(config daemon.Config, options admin.RunOptions) error {
	shared := len(config.AllowUsers) > 0
	folder, err := attach.NewPrivateFolder(shared)
	if err != nil {
		return err
	}
	l.undo = append(l.undo, folder.Remove)
	if shared {
		l.attachment.Shim, err = attach.InstallShimIn(folder.Path)
		if err != nil {
			return err
		}
	}
	config.Socket = filepath.Join(folder.Path, "rxed.sock")
	d, err := startEmulator(config)
	if err != nil {
		return err
	}
	l.undo = append(l.undo, d.Close)
	return l.join(config.Socket, options)
}

func (l *lease) joinShared(devices []string, options admin.RunOptions) error {
	if named := os.Getenv(proto.EnvSocket); named != "" {
		if len(devices) > 0 {
			return fmt.Errorf("--device cannot change the daemon that %s names; add --private, or unset the variable",
				proto.EnvSocket)
		}
		socket, err := filepath.Abs(named)
		if err != nil {
			return err
		}
		return l.join(socket, options)
	}
	if socket, err := attach.ServeSocket(); err == nil && len(devices) == 0 && attach.Listening(socket) {
		return l.join(socket, options)
	}
	return l.joinAutomatic(devices, options)
}

func (l *lease) joinAutomatic(devices []string, options admin.RunOptions) error {
	socket, err := attach.AutomaticSocket(devices)
	if err != nil {
		return err
	}
	args := []string{"serve", "--automatic", "--detach", "--socket=" + socket}
	for _, spec := range devices {
		args = append(args, "--device="+spec)
	}
	// We may meet a daemon just as it leaves.
	const attempts = 3
	for range attempts {
		if err := attach.StartOnce(socket, args); err != nil {
			return err
		}
		err = l.join(socket, options)
		if err == nil {
			break
		}
	}
	return err
}

func (l *lease) join(socket string, options admin.RunOptions) error {
	conn, err := dial(socket)
	if err != nil {
		return err
	}
	run, err := admin.BeginRun.Call(conn, options)
	if err == nil {
		run.Sysfs, err = attach.LocateSysfs(socket, run.Sysfs)
	}
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	l.undo = append(l.undo, func() { _ = conn.Close() })
	l.socket, l.conn, l.token = socket, conn, run.Token
	l.attachment.Socket, l.attachment.Token, l.attachment.Sysfs = socket, run.Token, run.Sysfs
	return nil
}
