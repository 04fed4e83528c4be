// Package procmem reaches the memory of Linux processes, and makes the memory that the daemon shares with them.
package procmem

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/memory"
)

// Method is a way to reach memory that is not shared with the daemon.
type Method string

// The methods.
const (
	// Best is CrossMemory for as long as the kernel allows it, then Descriptor.
	Best Method = ""
	// CrossMemory is process_vm_readv and process_vm_writev.
	CrossMemory Method = "vm"
	// Descriptor is the /proc/self/mem that the client passed.
	Descriptor Method = "fd"
)

// Process is the [memory.Space] of a running process.
type Process struct {
	// OnGone, if set, runs when an access finds that the process has exited or called exec.
	OnGone func()

	pid       int
	mem, maps int
	method    Method
	gone      bool
	shared    []sharedRange
	vectors   vectors
}

// NewProcess takes over the descriptors of a process's mem and maps files, each
// of which may be -1. pid is 0 if the process is outside our PID namespace.
func NewProcess(pid, mem, maps int, method Method) (*Process, error) {
	p := &Process{pid: pid, mem: mem, maps: maps, method: method}
	if pid == 0 {
		p.method = Descriptor
	}
	for _, fd := range []int{mem, maps} {
		// Any other file could block the loop for ever.
		if fd >= 0 && !isProcessFile(fd) {
			p.Close()
			return nil, errors.New("the descriptors of the greeting are not a process's mem and maps files")
		}
	}
	return p, nil
}

// Method says how private memory is being reached.
func (p *Process) Method() Method {
	if p.method == Best {
		return CrossMemory
	}
	return p.method
}

// Forget makes every later access fail, so that a reused pid is never touched.
func (p *Process) Forget() { p.gone = true }

// Close forgets the process and releases what reached it.
func (p *Process) Close() {
	p.Forget()
	for _, r := range p.shared {
		_ = unix.Munmap(r.bytes)
	}
	for _, fd := range []int{p.mem, p.maps} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
	p.shared, p.mem, p.maps = nil, -1, -1
}

type direction bool

const (
	reading direction = false
	writing direction = true
)

// Read implements [memory.Space].
func (p *Process) Read(spans []memory.Span) (int, error) { return p.move(spans, reading) }

// Write implements [memory.Space].
func (p *Process) Write(spans []memory.Span) (int, error) { return p.move(spans, writing) }

func (p *Process) move(spans []memory.Span, d direction) (done int, err error) {
	for done < len(spans) && err == nil {
		if p.gone {
			return done, memory.ErrGone
		}
		if p.moveShared(&spans[done], d) {
			done++
			continue
		}
		var n int
		n, err = p.movePrivate(spans[done:done+p.privateRun(spans[done:], d)], d)
		done += n
	}
	if err != nil && (errors.Is(err, memory.ErrGone) || p.vanished()) {
		if p.gone, err = true, memory.ErrGone; p.OnGone != nil {
			p.OnGone()
		}
	}
	return done, err
}

// vanished tells an exec, after which the pid has other memory, from a bad
// address: the descriptor stays with the old memory, and reads as empty once that has gone.
func (p *Process) vanished() bool {
	var probe [1]byte
	n, err := unix.Pread(p.mem, probe[:], 0)
	return n == 0 && err == nil
}

// privateRun returns how many spans, from the first, one system call can take.
func (p *Process) privateRun(spans []memory.Span, d direction) int {
	spans = spans[:min(len(spans), maxVectors)]
	if len(p.shared) == 0 && (storesInOrder || d == reading) {
		return len(spans)
	}
	n := 1
	for n < len(spans) && p.View(spans[n].Addr, len(spans[n].Data)) == nil && (storesInOrder || !spans[n].Last) {
		n++
	}
	return n
}

func (p *Process) movePrivate(spans []memory.Span, d direction) (int, error) {
	if !storesInOrder {
		fence()
	}
	if p.method != Descriptor {
		moved, errno := p.vectors.transfer(p.pid, spans, d)
		switch {
		case errno == 0 || errno == unix.EFAULT:
			return wholeSpans(spans, moved)
		case p.method == CrossMemory && errno == unix.ESRCH:
			return 0, memory.ErrGone
		case p.method == CrossMemory:
			return 0, fmt.Errorf("the kernel refuses access to the process's memory: %w", errno)
		}
		// Yama and seccomp refuse the call, and it cannot find a process whose main thread has ended.
		p.method = Descriptor
	}
	return p.moveByDescriptor(spans, d)
}

// wholeSpans turns a count of bytes into one of spans.
func wholeSpans(spans []memory.Span, moved int) (int, error) {
	for i := range spans {
		if moved < len(spans[i].Data) {
			return i, fmt.Errorf("address %#x is %w", spans[i].Addr+uint64(moved), memory.ErrFault)
		}
		moved -= len(spans[i].Data)
	}
	return len(spans), nil
}

var errUnreachable = errors.New("the daemon may not use process_vm_readv, and the process could not open /proc/self/mem")

func (p *Process) moveByDescriptor(spans []memory.Span, d direction) (int, error) {
	if p.mem < 0 {
		return 0, errUnreachable
	}
	call, moved := unix.Pread, 0
	if d == writing {
		call = unix.Pwrite
	}
	for rest := spans; len(rest) > 0; {
		run := rest[0]
		for rest = rest[1:]; len(rest) > 0 && continues(&run, &rest[0]) && adjacent(run.Data, rest[0].Data); rest = rest[1:] {
			run.Data = run.Data[:len(run.Data)+len(rest[0].Data)]
		}
		n, err := call(p.mem, run.Data, int64(run.Addr))
		if n == 0 && err == nil && len(run.Data) > 0 {
			done, _ := wholeSpans(spans, moved)
			return done, memory.ErrGone
		}
		if moved += max(n, 0); n < len(run.Data) {
			break
		}
	}
	return wholeSpans(spans, moved)
}

// continues reports whether two spans may be moved as one range of the client.
func continues(s, next *memory.Span) bool {
	return !s.Last && !next.Last && s.Addr+uint64(len(s.Data)) == next.Addr
}

// adjacent reports whether a can be extended over b.
func adjacent(a, b []byte) bool {
	return len(b) > 0 && cap(a)-len(a) >= len(b) && &a[:len(a)+1][len(a)] == &b[0]
}
