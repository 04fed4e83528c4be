package server

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/ib"
)

const (
	// maxPipes bounds a process's event channels of all kinds.
	maxPipes = 8192
	// atomicWrite is the most that a pipe takes whole or not at all.
	atomicWrite = 4096
	// pipeBytes is the smallest size at which a full pipe gets room again before it is empty.
	pipeBytes = 2 * atomicWrite
)

// pipe is the write end of a pipe that a client reads. The daemon keeps no
// read end, or it could not tell when the client has none.
type pipe struct {
	process *process
	// fd is -1 once the pipe is closed.
	fd    int
	watch *loop.Watch
}

// open sets up a pipe and returns the client's end. writable runs when a pipe
// whose watch asks for that has room, and abandoned once the client has closed its end.
func (p *pipe) open(owner *process, writable, abandoned func()) (descriptor, error) {
	if owner.pipes >= maxPipes {
		return -1, ib.Refuse(unix.EMFILE, "a process may have %d event channels", maxPipes)
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return -1, limits.Explain(limits.Daemon, err, 0)
	}
	p.process, p.fd = owner, ends[1]
	_, _ = unix.FcntlInt(uintptr(p.fd), unix.F_SETPIPE_SZ, pipeBytes) // A larger pipe only costs more to empty.
	err := limits.CheckDescriptor(p.fd)
	if err == nil {
		err = unix.SetNonblock(p.fd, true)
	}
	if err == nil {
		p.watch, err = owner.server.config.Loop.Watch(p.fd, 0, func(events uint32) {
			if events&unix.EPOLLERR == 0 {
				writable()
				return
			}
			p.watch.Stop()
			abandoned()
		})
	}
	if err != nil {
		proto.CloseAll(ends[:]...)
		return -1, err
	}
	owner.pipes++
	return descriptor(ends[0]), nil
}

// unread returns how many bytes the pipe holds.
func (p *pipe) unread() int {
	n, _ := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
	return n
}

// discard reads up to n bytes out of the pipe in one step, and returns how many there were.
func (p *pipe) discard(n int) (int, error) {
	s := p.process.server
	path, flags := "/proc/thread-self/fd/"+strconv.Itoa(p.fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC
	fd, err := unix.Open(path, flags, 0)
	if err != nil {
		s.spare.release()
		defer s.spare.acquire()
		fd, err = unix.Open(path, flags, 0)
	}
	if err != nil {
		return 0, limits.Explain(limits.Daemon, err, 0)
	}
	defer proto.CloseAll(fd)
	if len(s.discarded) < n {
		s.discarded = make([]byte, n)
	}
	n, _ = unix.Read(fd, s.discarded[:n]) // fails if the pipe is empty
	return max(n, 0), nil
}

// Abandoned reports whether the client has closed its last descriptor.
func (p *pipe) Abandoned() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.fd)}}, 0)
	return n > 0 || p.fd < 0
}

// Close ends the pipe. The client can still read what is in it.
func (p *pipe) Close() {
	if p.fd >= 0 {
		p.watch.Stop()
		proto.CloseAll(p.fd)
		p.fd = -1
		p.process.pipes--
	}
}

// spareDescriptor holds a number for [pipe.discard], which must work when all others are taken.
type spareDescriptor int

func (s *spareDescriptor) acquire() {
	fd, _ := unix.Eventfd(0, unix.EFD_CLOEXEC) // -1 if it fails
	*s = spareDescriptor(fd)
}

func (s *spareDescriptor) release() {
	proto.CloseAll(int(*s))
	*s = -1
}
