package server

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/ib"
)

// maxRingBytes bounds the shared memory that the daemon makes for one process.
const maxRingBytes = 8 << 30

// process is a connected client, and its [node.System].
type process struct {
	server *Server
	client *core.Client
	pid    int
	memory *procmem.Process
	quota  procmem.Quota
	pipes  int

	bell      *proto.Bell
	bellArena *procmem.Arena
	wake      int
	wakeWatch *loop.Watch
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
	p := &process{server: s, pid: pid, memory: space, quota: procmem.Quota{Limit: maxRingBytes}, wake: -1}
	if err := p.hangBell(r); err != nil {
		p.release()
		return err
	}
	identity := core.Identity{PID: pid, Command: strings.TrimSuffix(string(command), "\n"), Token: token}
	p.client = s.config.Core.Connect(identity, p)
	space.OnGone = func() { p.client.Owner().Vanished = true }
	// A child may hold the connection open after the process has gone.
	if pidfd, err := unix.PidfdOpen(pid, 0); err == nil {
		c.pidfd = pidfd
		c.exitWatch, _ = s.config.Loop.Watch(pidfd, unix.EPOLLIN, func(uint32) { c.close() })
	}
	c.process = p
	s.config.Log.Debug("client connected", "pid", pid, "command", identity.Command)
	return nil
}

func (p *process) hangBell(r *response) (err error) {
	if p.bellArena, err = procmem.NewArena("rxed-bell", &p.quota); err != nil {
		return err
	}
	block, err := p.bellArena.Alloc(abi.Size[proto.Bell]())
	if err != nil {
		return err
	}
	p.bell = abi.At[proto.Bell](block.Bytes, 0)
	if p.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return err
	}
	// Edge-triggered and never read: that saves a call, and the client could make a read block.
	if p.wakeWatch, err = p.server.config.Loop.Watch(p.wake, unix.EPOLLIN|unix.EPOLLET, func(uint32) { p.client.Wake() }); err != nil {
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

func (p *process) end() {
	p.memory.Forget()
	p.client.Exit()
	p.release()
	p.server.config.Log.Debug("client left", "pid", p.pid)
}

func (p *process) release() {
	if p.wakeWatch != nil {
		p.wakeWatch.Stop()
	}
	if p.bellArena != nil {
		p.bellArena.Close()
	}
	proto.CloseAll(p.wake)
	p.memory.Close()
}
