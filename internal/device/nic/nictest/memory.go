// Package nictest gives the tests of device models a client's memory.
package nictest

import (
	"github.com/rxed-project/rxed/internal/memory"
)

// Base is the address of a Memory's first byte.
const Base = 0x10000

// Memory is a private address space of one mapping, which counts the calls made on it.
type Memory struct {
	Bytes         []byte
	Reads, Writes int
	// Gone says that the client has ended.
	Gone bool
	// Stored, if set, is called after each span that is written.
	Stored func(memory.Span)
}

// At returns the bytes at an address, or nil if they are not all mapped.
func (m *Memory) At(addr uint64, length int) []byte {
	offset, size := addr-Base, uint64(len(m.Bytes))
	if offset > size || uint64(length) > size-offset {
		return nil
	}
	return m.Bytes[offset:][:length:length]
}

// Read implements [memory.Space].
func (m *Memory) Read(spans []memory.Span) (int, error) {
	m.Reads++
	if m.Gone {
		return 0, memory.ErrGone
	}
	for i, span := range spans {
		if copy(span.Data, m.At(span.Addr, len(span.Data))) < len(span.Data) {
			return i, memory.ErrFault
		}
	}
	return len(spans), nil
}

// Write implements [memory.Space].
func (m *Memory) Write(spans []memory.Span) (int, error) {
	m.Writes++
	if m.Gone {
		return 0, memory.ErrGone
	}
	for i, span := range spans {
		if copy(m.At(span.Addr, len(span.Data)), span.Data) < len(span.Data) {
			return i, memory.ErrFault
		}
		if m.Stored != nil {
			m.Stored(span)
		}
	}
	return len(spans), nil
}

// View implements [memory.Space]: nothing is shared.
func (*Memory) View(uint64, int) []byte { return nil }
