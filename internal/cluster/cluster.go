// Package cluster makes hosts out of namespaces.
//
// [Start] starts the keeper: the first process of new PID, mount and network namespaces, so that all processes,
// interfaces and files of the cluster end with it. It runs the daemon, and has the bridge. Each host is a thread of
// the keeper with network, mount, UTS and IPC namespaces of its own, which its children inherit. The user's programs
// have no privilege to enter those, so [Run] asks the keeper to start each command.
package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
)

const (
	// MaxHosts is the size of the largest cluster.
	MaxHosts = 64
	// FirstHost is where the cluster's command runs.
	FirstHost = "host1"
	// KeeperCommand is the hidden command of rxed that calls [Keep].
	KeeperCommand = "keep-cluster"
	// EnvFolder names the variable by which processes find their cluster.
	EnvFolder = "RXED_CLUSTER"

	// What the cluster's folder holds.
	daemonSocket = "rxed.sock"
	keeperSocket = "keeper.sock"
	programs     = "bin"
)

// Programs are the names under which rxed is on the path in a cluster.
func Programs() []string { return []string{"rxed", SSH} }

func hostNumber(n int) core.ClusterHost {
	return core.ClusterHost{Name: "host" + strconv.Itoa(n), Address: netip.AddrFrom4([4]byte{10, 47, 91, byte(n)})}
}

// Config describes a cluster. Package emulator documents the fields that are the daemon's.
type Config struct {
	Hosts      int
	Devices    []string
	AllowUsers []int
	Seed       uint64
	Memory     procmem.Method
	// Only names the devices that /sys shows, or is empty for all.
	Only []string
}

// orders are the keeper's standard input, whose end is also the keeper's.
type orders struct {
	Config
	// Folder is the user's runtime folder, which the keeper covers with the cluster's own.
	Folder, Shim string
}

// readiness is the keeper's standard output.
type readiness struct{ Error string }

// Cluster is a running cluster, from outside.
type Cluster struct {
	// Folder is the path of the cluster's folder from here.
	Folder string

	orders   orders
	keeper   *exec.Cmd
	lifeline io.Closer
	// foreground says that our process group had the terminal at the start.
	foreground bool
}

// Start starts a cluster, which lasts until Close or the end of this process.
func Start(config Config) (c *Cluster, err error) {
	c = &Cluster{orders: orders{Config: config}}
	if c.orders.Folder, err = attach.RuntimeFolder(); err != nil {
		return nil, err
	}
	if c.orders.Shim, err = attach.InstallShim(); err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c.keeper = exec.Command(self, KeeperCommand)
	c.keeper.Stderr = os.Stderr
	c.keeper.SysProcAttr = new(attach.InNamespaces(unix.CLONE_NEWPID|unix.CLONE_NEWNS|unix.CLONE_NEWNET,
		unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SYS_PTRACE))
	input, err := c.keeper.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := c.keeper.StdoutPipe()
	if err != nil {
		return nil, err
	}
	err = c.keeper.Start()
	if pathErr, refused := errors.AsType[*fs.PathError](err); refused {
		err = attach.NoNamespace(pathErr.Err)
	}
	if err != nil {
		return nil, err
	}
	group, _ := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP) // 0 if it is no terminal
	c.lifeline, c.foreground = input, group == unix.Getpgrp()
	c.Folder = fmt.Sprintf("/proc/%d/root%s", c.keeper.Process.Pid, c.orders.Folder)

	var ready readiness
	if json.NewEncoder(input).Encode(c.orders) != nil || json.NewDecoder(output).Decode(&ready) != nil {
		ready.Error = "the cluster ended as it started"
	}
	if ready.Error != "" {
		c.Close()
		return nil, errors.New(ready.Error)
	}
	return c, nil
}

// Socket returns the path of the daemon's socket from here.
func (c *Cluster) Socket() string { return filepath.Join(c.Folder, daemonSocket) }

// Settings is [attach.Attachment.Settings] for a process inside, given the attachment from here.
func (c *Cluster) Settings(a attach.Attachment) []string {
	inside := func(path string) string { return c.orders.Folder + path[len(c.Folder):] }
	a.Socket, a.Sysfs, a.Shim = inside(a.Socket), inside(a.Sysfs), c.orders.Shim
	path := append([]string{filepath.Join(c.orders.Folder, programs)}, filepath.SplitList(os.Getenv("PATH"))...)
	return append(a.Settings(os.Getenv), EnvFolder+"="+c.orders.Folder, "PATH="+strings.Join(path, ":"))
}

// Close ends every process of the cluster, and waits for that.
func (c *Cluster) Close() {
	c.lifeline.Close()
	_ = c.keeper.Wait() // It has said what went wrong.
	if c.foreground {
		// A shell in the cluster cannot give the terminal back, since our process group has no number there.
		signal.Ignore(unix.SIGTTOU)
		_ = unix.IoctlSetPointerInt(unix.Stdin, unix.TIOCSPGRP, unix.Getpgrp())
	}
}
