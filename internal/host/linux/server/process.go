package server

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/ib"
)

// maxRingBytes bounds the shared memory that the daemon makes for one process.
const maxRingBytes = 8 << 30

// Queues is the owner of a process's QPs.
type Queues interface {
	// Rung takes the QPs that the process has announced in its bell.
	Rung()
	// Serve carries out the work that the process has posted. It comes before each write.
	Serve()
	// Posted serves a post, and explains the refused request at an address unless that is 0.
	Posted(qp abi.Handle, refused uint64)
	// Explain says why a QP last failed.
	Explain(qp abi.Handle) string
}

// Process is a connected client.
type Process struct {
	Owner  *ib.Owner
	Memory *procmem.Process
	Bell   *proto.Bell
	Quota  procmem.Quota
	// Queues is nil until a device is opened.
	Queues Queues

	server    *Server
	bellArena *procmem.Arena
	wake      int
	wakeWatch *loop.Watch
	awake     bool
	files     map[uint64]*openFile
	pipes     int
	onExit    []func()
	exited    bool
	// probes are refusals that are mistakes unless the process goes on.
	probes []ib.Finding
}

// greet makes the connection a process's. It takes over the first two descriptors.
func (c *conn) greet(token string, fds []int, r *response) error {
	s, pid := c.server, int(c.peer.Pid)
	fds = append(slices.Clone(fds), -1, -1)
	method := s.config.Memory
	if int(c.peer.Uid) != os.Geteuid() {
		// By pid, the daemon's rights would apply to whatever another user's process goes on to exec.
		method = procmem.Descriptor
	}
	space, err := procmem.NewProcess(pid, fds[0], fds[1], method)
	if err != nil {
		return ib.Refuse(unix.EBADF, "%v", err)
	}
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	p := &Process{
		Owner:  &ib.Owner{PID: pid, Command: strings.TrimSuffix(string(command), "\n"), Run: s.config.Identify(token)},
		Memory: space, Quota: procmem.Quota{Limit: maxRingBytes},
		server: s, wake: -1, files: map[uint64]*openFile{},
	}
	space.OnGone = func() { p.Owner.Vanished = true }
	if err := p.hangBell(r); err != nil {
		p.end()
		return err
	}
	// A child may hold the connection open after the process has gone.
	if pidfd, err := unix.PidfdOpen(pid, 0); err == nil {
		c.pidfd = pidfd
		c.exitWatch, _ = s.config.Loop.Watch(pidfd, unix.EPOLLIN, func(uint32) { c.close() })
	}
	c.process = p
	s.config.Log.Debug("client connected", "pid", pid, "command", p.Owner.Command)
	return nil
}

func (p *Process) hangBell(r *response) (err error) {
	if p.bellArena, err = procmem.NewArena("rxed-bell", &p.Quota); err != nil {
		return err
	}
	block, err := p.bellArena.Alloc(abi.Size[proto.Bell]())
	if err != nil {
		return err
	}
	p.Bell = abi.At[proto.Bell](block.Bytes, 0)
	if p.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return err
	}
	// Edge-triggered and never read: that saves a call, and the client could make a read block.
	if p.wakeWatch, err = p.server.config.Loop.Watch(p.wake, unix.EPOLLIN|unix.EPOLLET, func(uint32) { p.woken() }); err != nil {
		return err
	}
	for _, fd := range []int{p.bellArena.FD(), p.wake} {
		passed, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		r.fds = append(r.fds, passed)
	}
	return nil
}

func (p *Process) woken() {
	if !p.awake {
		p.awake = true
		p.server.awake = append(p.server.awake, p)
	}
}

// Listen takes what the awake processes have announced, and reports whether there was anything.
func (s *Server) Listen() (rung bool) {
	for _, p := range s.awake {
		if p.Bell.Summary.Load() == 0 {
			continue
		}
		if rung = true; p.Queues != nil {
			p.Queues.Rung()
		} else {
			p.Bell.Summary.Store(0)
		}
	}
	return rung
}

// Park asks the processes to wake the loop again. It returns false if one has rung meanwhile.
func (s *Server) Park() bool {
	s.awake = slices.DeleteFunc(s.awake, func(p *Process) bool {
		p.Bell.Watched.Store(0)
		p.awake = p.Bell.Summary.Load() != 0
		return !p.awake
	})
	return len(s.awake) == 0
}

// OnExit arranges for f to run when the process has gone, after its files are closed.
func (p *Process) OnExit(f func()) { p.onExit = append(p.onExit, f) }

// Exited reports whether the process has gone, which is why its files are being closed.
func (p *Process) Exited() bool { return p.exited }

func (p *Process) end() {
	s := p.server
	p.exited = true
	p.Memory.Forget()
	for _, f := range p.files {
		f.close()
	}
	for _, f := range p.onExit {
		f()
	}
	for _, probe := range p.probes {
		s.config.Report(probe)
	}
	s.awake = slices.DeleteFunc(s.awake, func(other *Process) bool { return other == p })
	if p.wakeWatch != nil {
		p.wakeWatch.Stop()
	}
	if p.bellArena != nil {
		p.bellArena.Close()
	}
	proto.CloseAll(p.wake)
	p.Memory.Close()
	s.config.Log.Debug("client left", "pid", p.Owner.PID)
}
