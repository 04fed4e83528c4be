// Package nic holds what the models of PCI adapters share. Their rings and
// records lie in the client's private memory, where each access is a system
// call, so everything here works in batches and allocates only to grow.
package nic

import (
	"github.com/rxed-project/rxed/internal/memory"
)

// maxRecord is the size of the largest doorbell record.
const maxRecord = 16

// DMA reads and writes the memory of one context's client.
type DMA struct {
	space memory.Space
	// Arguments of an interface's methods escape, so they are kept here.
	spans  []memory.Span
	record [maxRecord]byte
	rider  rider
}

// rider is a record that waits for a read of something else. take is nil if there is none.
type rider struct {
	addr uint64
	take func(record []byte)
	data [8]byte
}

// NewDMA returns a DMA that reaches the given address space.
func NewDMA(space memory.Space) *DMA { return &DMA{space: space} }

// Record reads up to 16 bytes. They are valid until the next call.
func (d *DMA) Record(addr uint64, size int) ([]byte, error) {
	d.spans = append(d.spans[:0], memory.Span{Addr: addr, Data: d.record[:size]})
	_, err := d.space.Read(d.spans)
	return d.record[:size], err
}

// ReadAlong has the next load of a [Prefetch] bring the 8 bytes at addr too, which costs much less than
// a call of their own. take may never get them: a later ReadAlong replaces this one.
func (d *DMA) ReadAlong(addr uint64, take func(record []byte)) {
	d.rider.addr, d.rider.take = addr, take
}

// readSpans fills the DMA's spans, and then the rider, whose failure is not theirs.
func (d *DMA) readSpans() error {
	own, take := len(d.spans), d.rider.take
	if take != nil {
		d.spans, d.rider.take = append(d.spans, memory.Span{Addr: d.rider.addr, Data: d.rider.data[:]}), nil
	}
	n, err := d.space.Read(d.spans)
	if n < own {
		return err
	}
	if n > own {
		take(d.rider.data[:])
	}
	return nil
}

// Shares reports whether the daemon has the memory at an address mapped, as it has the rings of the Go library.
func (d *DMA) Shares(addr uint64) bool { return d.space.View(addr, 1) != nil }

// Write stores data at addr.
func (d *DMA) Write(addr uint64, data []byte) error {
	d.spans = append(d.spans[:0], memory.Span{Addr: addr, Data: data})
	_, err := d.space.Write(d.spans)
	return err
}

// Ring is where a ring lies. Count is a power of two, and indices run free.
type Ring struct {
	Base          uint64
	Count, Stride uint32
}

// Size returns the bytes that the ring occupies.
func (r Ring) Size() int { return int(r.Count) * int(r.Stride) }

// Addr returns the address of an entry.
func (r Ring) Addr(index uint32) uint64 {
	return r.Base + uint64(index&(r.Count-1))*uint64(r.Stride)
}

// beforeEnd returns how many of the n entries from index come before the ring wraps.
func (r Ring) beforeEnd(index, n uint32) uint32 { return min(n, r.Count-index&(r.Count-1)) }
