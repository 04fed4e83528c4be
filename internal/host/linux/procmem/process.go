// Package procmem reaches the memory of Linux processes, and makes the memory that the daemon shares with them.
package procmem

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// Method is a way to reach memory that is not shared with the daemon.
type Method string

// The methods.
const (
	// Best is CrossMemory for as long as the kernel allows it, then Descriptor.
	Best Method = ""
	// CrossMemory is process_vm_readv and process_vm_writev. It needs a guard page.
	CrossMemory Method = "vm"
	// Descriptor is the /proc/self/mem that the client passed.
	Descriptor Method = "fd"
)

// Config says how a process can be reached.
type Config struct {
	// PID is what the kernel gives as the peer's pid, or 0. It is used only if the guard page is found there.
	PID int
	// Guard is the address of the process's guard page, or 0.
	Guard uint64
	// Files holds the descriptors of those of its mem and maps files that the process could open.
	Files  []int
	Method Method
	// KeepProcessor hides copies from Go's scheduler, which suits a process that does nothing else.
	KeepProcessor bool
	// OnGone, if set, runs when an access finds that the process has exited or called exec.
	OnGone func()
}

// Process is the [memory.Space] of a running process.
type Process struct {
	// mem and maps may be -1. Both stay with the address space in which they were opened.
	mem, maps int
	method    Method
	byPID     crossMemory
	onGone    func()
	gone      bool

	shared      []sharedRange
	sharedBytes uint64
	// pins is nil unless the process has asked for them.
	pins      *pins
	fenceWord atomic.Uint32
}

// NewProcess takes over the files, unless it fails.
func NewProcess(config Config) (*Process, error) {
	p := &Process{
		mem: -1, maps: -1, method: config.Method, onGone: config.OnGone,
		byPID: crossMemory{pid: config.PID, guard: config.Guard, keepProcessor: config.KeepProcessor},
	}
	for _, fd := range config.Files {
		switch name := procFileName(fd); {
		case name == "mem" && p.mem < 0:
			p.mem = fd
		case name == "maps" && p.maps < 0:
			p.maps = fd
		default: // Any other file could block the loop for ever.
			return nil, ib.Refuse(unix.EBADF, "the descriptors of the greeting are not a process's mem and maps files")
		}
	}
	if !p.pidLeadsToGuard() {
		p.method = Descriptor
	}
	if p.method == Descriptor && p.mem >= 0 && config.Guard != 0 && !p.memShowsGuard() {
		return nil, ib.Refuse(unix.EFAULT, "the process's addresses are not those of its /proc/self/mem, "+
			"so the daemon cannot reach its memory; under qemu-user, set QEMU_GUEST_BASE=0")
	}
	return p, nil
}

// pidLeadsToGuard is false if the pid is another process's or out of our reach, and for a client that sends no guard.
func (p *Process) pidLeadsToGuard() bool {
	if p.method == Descriptor || p.byPID.pid == 0 || p.byPID.guard == 0 {
		return false
	}
	_, err := p.byPID.transfer(nil, reading)
	// Whoever forces the method wants to hear of a refusal, which each access will repeat.
	return err == nil || p.method == CrossMemory && errors.Is(err, unix.EPERM)
}

func (p *Process) memShowsGuard() bool {
	var word [guardSize]byte
	n, _ := unix.Pread(p.mem, word[:], int64(p.byPID.guard))
	return n == guardSize && binary.NativeEndian.Uint64(word[:]) == p.byPID.guard
}

// Forget makes every later access fail.
func (p *Process) Forget() { p.gone = true }

// Close forgets the process and releases what reached it.
func (p *Process) Close() {
	p.Forget()
	if p.pins != nil {
		p.pins.file.close()
		p.pins = nil
	}
	shared := p.shared
	release(int(p.sharedBytes), func() {
		for _, r := range shared {
			unmap(r.bytes)
		}
	})
	for _, fd := range []int{p.mem, p.maps} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
	p.shared, p.sharedBytes, p.mem, p.maps = nil, 0, -1, -1
}

// stronglyOrdered says that the processor keeps loads in order, and stores too.
const stronglyOrdered = runtime.GOARCH == "amd64"

// fence keeps earlier accesses before later ones where the processor would not.
// On arm64 the addition is a release and the load an acquire, which no access can pass as a pair.
func (p *Process) fence() {
	if !stronglyOrdered {
		p.fenceWord.Add(1)
		p.fenceWord.Load()
	}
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
		if partlyPinned(&spans[done]) {
			n, err = p.moveInParts(spans[done], d)
		} else {
			n, err = p.movePrivate(spans[done:done+p.privateRun(spans[done:])], d)
		}
		done += n
	}
	if errors.Is(err, memory.ErrGone) {
		p.gone = true
		if p.onGone != nil {
			p.onGone()
		}
	}
	return done, err
}

// privateRun returns how many spans, from the first, one system call can take. A fence comes before each call.
func (p *Process) privateRun(spans []memory.Span) int {
	spans = spans[:min(len(spans), maxSpans)]
	if len(p.shared) == 0 && p.pins == nil && stronglyOrdered {
		return len(spans)
	}
	n := 1
	for n < len(spans) && p.viewSpan(&spans[n]) == nil && !partlyPinned(&spans[n]) &&
		(stronglyOrdered || !spans[n].Last) {
		n++
	}
	return n
}

func (p *Process) movePrivate(spans []memory.Span, d direction) (int, error) {
	p.fence()
	if p.method != Descriptor {
		moved, err := p.byPID.transfer(spans, d)
		mayFallBack := p.method == Best && p.mem >= 0
		switch {
		case err == nil:
			return wholeSpans(spans, moved)
		case errors.Is(err, errNoGuard), errors.Is(err, unix.ESRCH) && !mayFallBack:
			return 0, memory.ErrGone
		case !mayFallBack:
			return 0, fmt.Errorf("the kernel refuses access to the process's memory: %w", err)
		}
		// The process may have changed its tracer, and its pid has no memory once its main thread has ended.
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

var (
	errUnreachable = errors.New("the daemon cannot use process_vm_readv, " +
		"and the process could not open /proc/self/mem")
	errMemUnwritable = errors.New("the daemon cannot use process_vm_writev, and /proc/self/mem takes no writes, " +
		"as under gVisor; there, run the daemon as root")
)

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
		rest = rest[1:]
		for len(rest) > 0 && continues(&run, &rest[0]) && adjacent(run.Data, rest[0].Data) {
			run.Data, rest = run.Data[:len(run.Data)+len(rest[0].Data)], rest[1:]
		}
		n, err := call(p.mem, run.Data, int64(run.Addr))
		if n == 0 && err == nil && len(run.Data) > 0 {
			done, _ := wholeSpans(spans, moved)
			return done, memory.ErrGone
		}
		if errors.Is(err, unix.EINVAL) && run.Addr < 1<<56 {
			done, _ := wholeSpans(spans, moved)
			return done, errMemUnwritable
		}
		moved += max(n, 0)
		if n < len(run.Data) {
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
