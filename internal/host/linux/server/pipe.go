package server

import (
	"bytes"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/ib"
)

const (
	// maxPipes bounds a process's event channels of all kinds.
	maxPipes = 8192
	// maxBacklog bounds the records kept for a client that does not read them.
	maxBacklog = 1 << 17
	// atomicWrite is the most that a pipe takes whole or not at all.
	atomicWrite = 4096
	// maxPipeBytes is the most that an unprivileged client can make a pipe hold.
	maxPipeBytes = 1 << 20
)

// Pipe carries records that a client takes with read(), as it would from the kernel.
type Pipe struct {
	process     *process
	fd, size    int
	watch       *loop.Watch
	backlog     []byte
	onAbandoned func()
}

// newPipe returns a pipe for records whose size divides 4096, and the client's
// descriptor for it. onAbandoned, if set, runs once the client has closed that.
func (p *process) newPipe(recordSize int, onAbandoned func()) (*Pipe, int, error) {
	if p.pipes >= maxPipes {
		return nil, -1, ib.Refuse(unix.EMFILE, "a process may have %d event channels", maxPipes)
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, -1, ib.Refuse(unix.EMFILE, "the daemon cannot make an event channel: %v", err)
	}
	pipe := &Pipe{process: p, fd: ends[1], size: recordSize, onAbandoned: onAbandoned}
	err := unix.SetNonblock(pipe.fd, true)
	if err == nil {
		pipe.watch, err = p.server.config.Loop.Watch(pipe.fd, 0, pipe.ready)
	}
	if err != nil {
		proto.CloseAll(ends[:]...)
		return nil, -1, err
	}
	p.pipes++
	return pipe, ends[0], nil
}

func (p *Pipe) ready(events uint32) {
	if events&unix.EPOLLERR == 0 {
		p.flush()
		return
	}
	p.watch.Stop()
	if p.backlog = nil; p.onAbandoned != nil {
		p.onAbandoned()
	}
}

// Push adds a record. It returns false if the record had to be dropped.
func (p *Pipe) Push(record []byte) bool {
	if p.fd < 0 || len(p.backlog) >= maxBacklog*p.size {
		return false
	}
	if len(p.backlog) == 0 {
		if n, err := unix.Write(p.fd, record); n > 0 || err == unix.EPIPE {
			return n > 0
		}
		p.watch.Change(unix.EPOLLOUT)
	}
	p.backlog = append(p.backlog, record...)
	return true
}

func (p *Pipe) flush() {
	for len(p.backlog) > 0 {
		n, _ := unix.Write(p.fd, p.backlog[:min(len(p.backlog), atomicWrite)])
		if n <= 0 {
			p.watch.Change(unix.EPOLLOUT)
			return
		}
		p.backlog = p.backlog[n:]
	}
	p.backlog = nil
	p.watch.Change(0)
}

func (p *Pipe) unread() int {
	n, _ := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
	return min(n, maxPipeBytes)
}

// takeBack reads up to n unread bytes. The daemon keeps no read end, or it could not tell when the client has none.
func (p *Pipe) takeBack(n int) []byte {
	if n <= 0 {
		return nil
	}
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(p.fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer proto.CloseAll(fd)
	taken := make([]byte, n)
	n, _ = unix.Read(fd, taken)
	return taken[:max(n, 0)]
}

// Remove withdraws the unread records that match, and returns how many.
func (p *Pipe) Remove(match func(record []byte) bool) (removed uint32) {
	if p.fd < 0 {
		return 0
	}
	pending := append(p.takeBack(p.unread()), p.backlog...)
	p.backlog = nil
	for record := range slices.Chunk(pending, p.size) {
		if len(record) == p.size && match(record) {
			removed++
		} else {
			p.backlog = append(p.backlog, record...)
		}
	}
	p.flush()
	return removed
}

// SetLevel makes a pipe of one-byte records hold n, or as many as wake any likely number of readers.
func (p *Pipe) SetLevel(n int) {
	if p.fd < 0 {
		return
	}
	if missing := min(n, atomicWrite) - p.unread(); missing > 0 {
		_, _ = unix.Write(p.fd, bytes.Repeat([]byte{1}, missing))
	} else {
		p.takeBack(-missing)
	}
}

// Abandoned reports whether the client has closed its last descriptor.
func (p *Pipe) Abandoned() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.fd)}}, 0)
	return n > 0 || p.fd < 0
}

// Close ends the pipe. The client can still read what is in it.
func (p *Pipe) Close() {
	if p.fd >= 0 {
		p.watch.Stop()
		proto.CloseAll(p.fd)
		p.fd = -1
		p.process.pipes--
	}
}
