package nic

import (
	"slices"

	"github.com/rxed-project/rxed/internal/memory"
)

// prefetchBytes bounds one fetch, and so the memory that a busy queue keeps.
const prefetchBytes = 4096

// Prefetch is a private copy of consecutive entries of a work queue. The client
// cannot change the copy, so what has been checked stays true.
type Prefetch struct {
	Ring
	dma   *DMA
	first uint32
	bytes []byte
}

// NewPrefetch returns an empty prefetch on a ring.
func NewPrefetch(dma *DMA, ring Ring) Prefetch { return Prefetch{Ring: ring, dma: dma} }

// Load replaces the copy, in one read, with the n entries from first on. It takes
// fewer, but at least one, if they exceed the ring or 4 KiB. A failure leaves it empty.
func (p *Prefetch) Load(first, n uint32) error {
	p.dma.spans = p.dma.spans[:0]
	return p.load(first, n)
}

// ProbeAndLoad is Load, and in the same read returns what the first entry's first byte was before it was copied.
func (p *Prefetch) ProbeAndLoad(first, n uint32) (probed byte, err error) {
	record, err := p.RecordAndLoad(p.Addr(first), 1, first, n)
	return record[0], err
}

// RecordAndLoad is [DMA.Record] and then Load, in one read.
func (p *Prefetch) RecordAndLoad(addr uint64, size int, first, n uint32) (record []byte, err error) {
	d := p.dma
	d.spans = append(d.spans[:0], memory.Span{Addr: addr, Data: d.record[:size]})
	return d.record[:size], p.load(first, n)
}

// load reads after the spans that the DMA has already.
func (p *Prefetch) load(first, n uint32) error {
	n = max(min(n, p.Count, prefetchBytes/p.Stride), 1)
	size, split := int(n*p.Stride), int(p.beforeEnd(first, n)*p.Stride)
	p.first, p.bytes = first, slices.Grow(p.bytes[:0], size)[:size]

	d := p.dma
	d.spans = append(d.spans, memory.Span{Addr: p.Addr(first), Data: p.bytes[:split], Last: len(d.spans) > 0})
	if split < size {
		d.spans = append(d.spans, memory.Span{Addr: p.Base, Data: p.bytes[split:]})
	}
	err := d.readSpans()
	if err != nil {
		p.Keep(0)
	}
	return err
}

// From returns the copy from an entry to the prefetch's end, with any wrap
// unrolled. It is empty if the prefetch does not hold that entry.
func (p *Prefetch) From(index uint32) []byte {
	return p.bytes[min(uint64(index-p.first)*uint64(p.Stride), uint64(len(p.bytes))):]
}

// Keep forgets all but the prefetch's first n entries.
func (p *Prefetch) Keep(n uint32) {
	p.bytes = p.bytes[:min(uint64(n)*uint64(p.Stride), uint64(len(p.bytes)))]
}
