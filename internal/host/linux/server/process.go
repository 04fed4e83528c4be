package server

import (
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/node"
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
	// lastAllocated is the bytes of shared memory that the last command made.
	lastAllocated int
	stacks        stackTable
	notedUnpinned bool

	shared      *proto.Shared
	sharedArena *procmem.Arena
	wake        int
	wakeWatch   *loop.Watch

	pipes       int
	eventQueues map[node.Inode]*eventQueue
	// heldEvents counts the events that are in no pipe yet, and withholding the queues that have some.
	heldEvents, withholding int
}

// newProcess takes over the memory, even if it fails.
func (s *Server) newProcess(pid int, memory *procmem.Process) (*process, error) {
	p := &process{
		server: s, pid: pid, memory: memory, quota: procmem.Quota{Limit: maxRingBytes}, wake: -1,
		eventQueues: map[node.Inode]*eventQueue{},
	}
	err := p.makeSharedPages()
	if err == nil {
		err = p.makeWake()
	}
	if err != nil {
		p.release()
		return nil, err
	}
	return p, nil
}

func (p *process) makeSharedPages() (err error) {
	if p.sharedArena, err = procmem.NewArena("rxed-bell", &p.quota); err != nil {
		return err
	}
	block, err := p.sharedArena.Alloc(abi.Size[proto.Shared]())
	if err == nil {
		p.shared = abi.At[proto.Shared](block.Bytes, 0)
	}
	return err
}

func (p *process) makeWake() (err error) {
	if p.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return err
	}
	// Edge-triggered and never read: that saves a call, and the client could make a read block.
	p.wakeWatch, err = p.server.config.Loop.Watch(p.wake, unix.EPOLLIN|unix.EPOLLET, func(uint32) { p.client.Wake() })
	return err
}

// clientFDs returns the descriptors for the reply to the greeting.
func (p *process) clientFDs() (fds []int, err error) {
	for _, fd := range []int{p.sharedArena.FD(), p.wake} {
		passed, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			proto.CloseAll(fds...)
			return nil, err
		}
		fds = append(fds, passed)
	}
	return fds, nil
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
	if p.sharedArena != nil {
		p.sharedArena.Close()
	}
	proto.CloseAll(p.wake)
	p.memory.Close()
}
