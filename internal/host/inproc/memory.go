package inproc

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

const (
	// maxAllocation bounds one buffer, and all of a process's rings: Go cannot recover from running out of memory.
	maxAllocation = min(8<<30, math.MaxInt)
	// firstExposed lies above every address that a Go program has.
	firstExposed = 1 << 60
)

func roundUp[T int | uint64](n, multiple T) T { return (n + multiple - 1) / multiple * multiple }

// newPages returns zeroed memory that starts a page.
func newPages(size int) []byte {
	page := os.Getpagesize()
	room := make([]byte, size+page)
	skip := roundUp(abi.Address(room), uint64(page)) - abi.Address(room)
	return room[skip:][:size:size]
}

// segments is slices at addresses that do not overlap, in ascending order.
type segments []segment

type segment struct {
	addr  uint64
	bytes []byte
}

// after returns the index of the first segment that ends after addr.
func (s segments) after(addr uint64) int {
	i, _ := slices.BinarySearchFunc(s, addr, func(s segment, addr uint64) int {
		return cmp.Compare(s.addr+uint64(len(s.bytes))-1, addr)
	})
	return i
}

func (s *segments) add(addr uint64, bytes []byte) {
	*s = slices.Insert(*s, s.after(addr), segment{addr, bytes})
}

func (s *segments) remove(addr uint64) {
	i := s.after(addr)
	*s = slices.Delete(*s, i, i+1)
}

// view returns the bytes at addr, or nil unless one segment holds them all.
func (s segments) view(addr uint64, length int) []byte {
	i := s.after(addr)
	if i == len(s) || s[i].addr > addr || length < 0 || length > len(s[i].bytes[addr-s[i].addr:]) {
		return nil
	}
	return s[i].bytes[addr-s[i].addr:][:length:length]
}

// space is the memory that a process has let the devices reach. Nothing else can be, whatever address a request names.
type space struct {
	segments    segments
	nextExposed uint64
	gone        bool
}

func newSpace() *space { return &space{nextExposed: firstExposed} }

func (s *space) Read(spans []memory.Span) (int, error) {
	return s.move(spans, func(client []byte, span *memory.Span) { load(span.Data, client) })
}

func (s *space) Write(spans []memory.Span) (int, error) {
	return s.move(spans, func(client []byte, span *memory.Span) { store(client, span.Data, span.Last) })
}

func (s *space) move(spans []memory.Span, transfer func(client []byte, span *memory.Span)) (int, error) {
	if s.gone {
		return 0, memory.ErrGone
	}
	for i := range spans {
		span := &spans[i]
		client := s.segments.view(span.Addr, len(span.Data))
		if len(client) < len(span.Data) {
			return i, fmt.Errorf("address %#x is %w", span.Addr, memory.ErrFault)
		}
		transfer(client, span)
	}
	return len(spans), nil
}

// View gives nothing, so that all accesses go through load and store.
func (*space) View(uint64, int) []byte { return nil }

// Mappings knows none: the memory is Go's.
func (*space) Mappings(uint64, uint64) []memory.Mapping { return nil }

// Pin implements [node.Memory]: Go's memory is shared as it is.
func (*space) Pin(memory.Range, memory.Use) *memory.Pages { return nil }

func (s *space) CheckRange(addr, length uint64, _ bool) error {
	if length > math.MaxInt || s.segments.view(addr, int(length)) == nil {
		return ib.Refuse(syscall.EFAULT, "the range %#x..%#x is not mapped", addr, addr+length).
			Hint("Check the address and the length.")
	}
	return nil
}

// Alloc returns zeroed memory that starts a page, and that the devices reach at its own address until free is called.
func (p *Process) Alloc(size int) (bytes []byte, free func(), err error) {
	if size > maxAllocation {
		return nil, nil, ib.Refuse(syscall.ENOMEM, "a buffer of an emulator in this process may have %d MiB",
			maxAllocation>>20)
	}
	bytes = newPages(size)
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	return bytes, p.addSegment(abi.Address(bytes), bytes), nil
}

// Expose lets the devices reach a buffer that is not empty, until withdraw is called.
// Addresses travel in packets, so the one that it returns follows from the order of
// the calls. Only its remainder by alignment, at most a page, is that of the buffer.
func (p *Process) Expose(bytes []byte, alignment uint64) (addr uint64, withdraw func()) {
	// The gap after each buffer makes an address that is out of range fault.
	const gap = 1 << 20
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	s := p.system.memory
	addr = s.nextExposed + abi.Address(bytes)%alignment
	s.nextExposed += roundUp(uint64(len(bytes)), gap) + gap
	return addr, p.addSegment(addr, bytes)
}

func (p *Process) addSegment(addr uint64, bytes []byte) (remove func()) {
	p.system.memory.segments.add(addr, bytes)
	return func() {
		p.host.mu.Lock()
		defer p.host.mu.Unlock()
		p.system.memory.segments.remove(addr)
	}
}
