package emulator

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/rxed-project/rxed/internal/attach/sysfs"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/cm"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/host/linux/server"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/fault"
	"github.com/rxed-project/rxed/internal/observe/diagnosis"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/internal/uverbs"
)

// envMemory names the variable that forces one way to reach clients' memory.
const envMemory = "RXED_MEMORY"

// Config describes an emulator.
type Config struct {
	// Socket is the path to listen on. Its folder must exist; a lock file and the sysfs trees go beside it.
	Socket string
	// Devices holds device specifications, such as "rxe,name=rxe1,addr=192.0.2.7". With none, there is one device of each model.
	Devices []string
	// AllowUsers holds the ids of the users that may connect besides the emulator's own.
	AllowUsers []int
	// Linger, if set, stops the emulator once nobody has been connected for that long.
	Linger time.Duration
	// Logger gets the reason for every refusal and error completion. If nil, they are discarded.
	Logger *slog.Logger
}

// Emulator is a running daemon.
type Emulator struct {
	config Config
	log    *slog.Logger
	socket *claimedSocket
	mux    admin.Mux
	done   chan struct{}
	// serving counts the goroutines of administrative sessions.
	serving sync.WaitGroup

	// The rest belongs to the event loop.
	loop     *loop.Loop
	fabric   *link.Fabric
	engine   *transport.Engine
	host     *uverbs.Host
	server   *server.Server
	cm       *cm.Manager
	trees    *sysfs.Trees
	devices  []*device.Device
	faults   *fault.Injector
	findings diagnosis.Log
	runs     map[string]*run
	sessions map[*admin.Session]struct{}
	idle     *clock.Timer
	captures captures
}

// Start starts an emulator, which serves until Close. It replaces the socket of
// a daemon that has died; if that daemon lives, the error is a [syscall.EWOULDBLOCK].
func Start(config Config) (*Emulator, error) {
	specs, err := parseSpecs(config.Devices)
	if err != nil {
		return nil, err
	}
	e := &Emulator{
		config: config, log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), mux: admin.Mux{}, done: make(chan struct{}),
		runs: map[string]*run{}, sessions: map[*admin.Session]struct{}{},
	}
	if e.socket, err = claimSocket(config.Socket); err != nil {
		return nil, err
	}
	if e.loop, err = loop.New(); err != nil {
		e.socket.release()
		return nil, err
	}
	if err := e.assemble(specs); err != nil {
		e.release()
		return nil, err
	}
	go func() {
		e.loop.Run(worker{e})
		for _, d := range e.devices {
			e.host.FailDevice(d, ib.Because("the daemon is shutting down"))
		}
		e.release()
	}()
	return e, nil
}

func (e *Emulator) assemble(specs []*spec) (err error) {
	method := procmem.Method(os.Getenv(envMemory))
	if method != procmem.Best && method != procmem.CrossMemory && method != procmem.Descriptor {
		return fmt.Errorf("%s is %q, and must be %s or %s", envMemory, method, procmem.CrossMemory, procmem.Descriptor)
	}
	var seed [32]byte
	rand.Read(seed[:])
	now := &e.loop.Clock
	e.findings = diagnosis.Log{Logger: e.log, Clock: now}
	e.fabric = &link.Fabric{Loop: e.loop, Log: e.log}
	e.engine = transport.NewEngine(now, e.fabric, e.report, seed)
	e.host = uverbs.NewHost(e.engine, now, e.report)
	host := hostAddresses()
	for _, s := range specs {
		if err := e.addDevice(s, host); err != nil {
			return err
		}
	}
	e.trees = sysfs.New(strings.TrimSuffix(e.socket.path, filepath.Ext(e.socket.path))+".sysfs", e.devices)
	e.server, err = server.Listen(e.socket.path, server.Config{
		Loop: e.loop, Log: e.log, Report: e.report, AllowUsers: e.config.AllowUsers, Memory: method,
		Identify: e.identify, List: e.list, SyncCounters: e.trees.SyncCounters, Admin: e.administer, Left: e.noteDeparture,
	})
	if err != nil {
		return err
	}
	for _, d := range e.devices {
		e.server.AddNode(d.Name, e.host.Node(d))
	}
	e.idle = now.NewTimer(e.stopIfIdle)
	e.noteDeparture()
	e.serveRuns()
	e.serveFaults()
	e.serveStatus()
	e.serveConnections()
	e.serveCaptures()
	return nil
}

// release takes down whatever has been assembled. The loop is not running.
func (e *Emulator) release() {
	e.socket.unlink()
	if e.server != nil {
		e.server.Close()
		e.cm.Flush()
	}
	if e.trees != nil {
		e.trees.Close()
	}
	for _, d := range e.devices {
		if d.Port.Link != nil {
			d.Port.Link.Detach(d.Port)
		}
	}
	e.captures.finish()
	e.loop.Close()
	// Whoever asked for the stop takes the end of its session to mean that the next daemon can start.
	e.socket.release()
	for session := range e.sessions {
		session.Close()
	}
	e.serving.Wait()
	close(e.done)
}

// Close flushes every queue, raises the fatal event on every context, and waits until the emulator has stopped.
func (e *Emulator) Close() error {
	e.loop.Stop()
	<-e.done
	return nil
}

// Done is closed once the emulator has stopped, for whatever reason.
func (e *Emulator) Done() <-chan struct{} { return e.done }

// do runs f on the event loop.
func (e *Emulator) do(f func() error) (err error) {
	stopped := e.loop.Do(func() { err = f() })
	return errors.Join(stopped, err)
}

// administer serves an administrative connection in a goroutine of its own.
func (e *Emulator) administer(fd int) {
	session := admin.NewSession(fd)
	e.sessions[session] = struct{}{}
	e.serving.Go(func() {
		session.Serve(e.mux)
		_ = e.loop.Do(func() {
			delete(e.sessions, session)
			e.noteDeparture()
		})
	})
}

func (e *Emulator) noteDeparture() {
	if e.config.Linger > 0 {
		e.idle.Set(e.config.Linger)
	}
}

func (e *Emulator) stopIfIdle() {
	if len(e.sessions) == 0 && e.server.Connections() == 0 {
		e.log.Info("stopping, since nobody is connected")
		e.loop.Stop()
	}
}

// worker is the data path as the loop sees it.
type worker struct{ *Emulator }

func (w worker) Work() bool {
	rung, polled := w.server.Listen(), w.host.Poll()
	return w.engine.Work() || rung || polled
}

func (w worker) Park() bool { return w.server.Park() }
