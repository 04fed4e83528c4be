// Package daemon is the Linux host of the core. It runs the core on an event
// loop, serves processes on a Unix socket, keeps the sysfs trees, and provides the network links.
package daemon

import (
	"cmp"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/host/linux/server"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/hostnet"
	"github.com/rxed-project/rxed/internal/link/tap"
	"github.com/rxed-project/rxed/internal/link/udp"
	"github.com/rxed-project/rxed/internal/observe/logqueue"
)

// Config describes a daemon. Package emulator documents the fields that have no comment.
type Config struct {
	Socket     string
	Devices    []string
	AllowUsers []int
	Linger     time.Duration
	Log        *slog.Logger
	Seed       uint64
	// Memory can force one way to reach clients' private memory.
	Memory procmem.Method
	// Exclusive is as in [loop.Config].
	Exclusive bool
	// Cluster is nil unless the daemon serves one.
	Cluster Cluster
}

// Daemon is a running daemon.
type Daemon struct {
	config Config
	socket *claimedSocket
	mux    admin.Mux
	done   chan struct{}
	endLog func()
	// serving counts the goroutines of administrative sessions.
	serving sync.WaitGroup

	// The rest belongs to the event loop.
	loop   *loop.Loop
	core   *core.Core
	server *server.Server
	trees  hostTrees
	// sessions holds the network namespace of each.
	sessions map[*admin.Session]ib.Namespace
	idle     *clock.Timer
	captures captures
	// follower is nil until a device is added on an interface.
	follower *hostnet.Follower
}

func links(l *loop.Loop) link.Drivers {
	return link.Drivers{"udp": udp.Driver(l), "tap": tap.Driver(l)}
}

// CheckDevices reports what is wrong with device specifications, short of what only starting them can show.
func CheckDevices(specifications []string) error {
	return core.CheckDevices(specifications, links(nil))
}

// Seed returns the seed in use.
func (d *Daemon) Seed() uint64 { return d.config.Seed }

// Start starts a daemon, which serves until Close.
func Start(config Config) (*Daemon, error) {
	err := CheckDevices(config.Devices)
	if err != nil {
		return nil, err
	}
	config.Seed = cmp.Or(config.Seed, rand.Uint64())
	d := &Daemon{
		config: config, mux: admin.Mux{}, done: make(chan struct{}), sessions: map[*admin.Session]ib.Namespace{},
	}
	if d.socket, err = claimSocket(config.Socket); err != nil {
		return nil, err
	}
	if d.loop, err = loop.New(loop.Config{Exclusive: config.Exclusive}); err != nil {
		d.socket.release()
		return nil, err
	}
	d.config.Log, d.endLog = logqueue.Wrap(config.Log)
	if err := d.assemble(); err != nil {
		d.release()
		return nil, err
	}
	go func() {
		d.loop.Run(d.core)
		d.core.FailDevices()
		d.release()
	}()
	return d, nil
}

func (d *Daemon) assemble() (err error) {
	d.core, err = core.New(core.Config{
		Clock: &d.loop.Clock, Log: d.config.Log, Seed: d.config.Seed,
		Devices: d.config.Devices, Links: links(d.loop), Machine: d.machine(), Cluster: d.cluster(),
	})
	if err != nil {
		return err
	}
	d.trees = d.newTrees()
	d.server, err = server.Listen(d.socket.path, server.Config{
		Loop: d.loop, Core: d.core, Log: d.config.Log, AllowUsers: d.config.AllowUsers, Memory: d.config.Memory,
		SyncCounters: d.trees.syncCounters, Admin: d.administer, Netlink: d.openNetlink, Left: d.noteDeparture,
		HostOf: d.hostOf,
	})
	if err != nil {
		return err
	}
	d.idle = d.loop.Clock.NewTimer(d.stopIfIdle)
	d.noteDeparture()
	d.serveRuns()
	d.serveFaults()
	d.serveStatus()
	d.serveCaptures()
	return nil
}

// release takes down whatever has been assembled. The loop is not running.
func (d *Daemon) release() {
	d.socket.unlink()
	if d.server != nil {
		d.server.Close()
	}
	if d.follower != nil {
		d.follower.Stop()
	}
	if d.core != nil {
		d.trees.close()
		d.core.Close()
	}
	d.captures.finish()
	d.loop.Close()
	// Whoever asked for the stop takes the end of its session to mean that the next daemon can start.
	d.socket.release()
	for session := range d.sessions {
		session.Close()
	}
	d.serving.Wait()
	d.endLog()
	close(d.done)
}

// Close flushes every queue, raises the fatal event on every context, and waits until the daemon has stopped.
func (d *Daemon) Close() {
	d.loop.Stop()
	<-d.done
}

// Done is closed once the daemon has stopped, for whatever reason.
func (d *Daemon) Done() <-chan struct{} { return d.done }

// Do runs f on the event loop.
func (d *Daemon) Do(f func(*core.Core) error) (err error) {
	stopped := d.loop.Do(func() { err = f(d.core) })
	return errors.Join(stopped, err)
}

// administer serves an administrative connection in a goroutine of its own.
func (d *Daemon) administer(fd int) {
	session := admin.NewSession(fd)
	d.sessions[session] = server.NamespaceOf(fd)
	d.serving.Go(func() {
		session.Serve(d.mux)
		_ = d.loop.Do(func() {
			delete(d.sessions, session)
			d.noteDeparture()
		})
	})
}

func (d *Daemon) noteDeparture() {
	if d.config.Linger > 0 {
		d.idle.Set(d.config.Linger)
	}
}

func (d *Daemon) stopIfIdle() {
	if len(d.sessions) == 0 && d.server.Connections() == 0 {
		d.config.Log.Info("stopping, since nobody is connected")
		d.loop.Stop()
	}
}
