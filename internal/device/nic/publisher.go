package nic

import (
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// Publisher writes the entries of a completion ring in batches.
type Publisher struct {
	// Ring and Next may be changed while nothing is staged.
	Ring
	// Next is the index of the entry that Stage gives next.
	Next uint32

	dma         *DMA
	ownerOffset int
	ownerBit    uint8
	staged      []byte
	owner       [1]byte
}

// NewPublisher returns a publisher for entries whose owner bit, which flips with each lap, is at ownerOffset.
func NewPublisher(dma *DMA, ring Ring, ownerOffset int, ownerBit uint8) Publisher {
	return Publisher{Ring: ring, dma: dma, ownerOffset: ownerOffset, ownerBit: ownerBit}
}

// Stage returns the zeroed entry Next, to be filled in whole, and advances Next.
// The client sees nothing of it before Flush.
func (p *Publisher) Stage() []byte {
	start, end := len(p.staged), len(p.staged)+int(p.Stride)
	p.staged = slices.Grow(p.staged, int(p.Stride))[:end]
	clear(p.staged[start:])
	p.Next++
	return p.staged[start:]
}

// Staged reports whether entries are waiting for Flush.
func (p *Publisher) Staged() bool { return len(p.staged) > 0 }

// Flush writes the staged entries: one call, or two where the ring wraps. After a failure the rest are dropped.
func (p *Publisher) Flush() error {
	rest := p.staged
	p.staged = p.staged[:0]
	for len(rest) > 0 {
		left := uint32(len(rest)) / p.Stride
		first := p.Next - left
		size := p.beforeEnd(first, left) * p.Stride
		if err := p.write(nil, p.Addr(first), rest[:size]); err != nil {
			return err
		}
		rest = rest[size:]
	}
	return nil
}

// FlushBehind stores spans and then the only staged entry, in one call. If that fails, it takes the entry back.
func (p *Publisher) FlushBehind(spans []memory.Span) bool {
	err := p.write(spans, p.Addr(p.Next-1), p.staged)
	p.staged = p.staged[:0]
	if err != nil {
		p.Next--
	}
	return err == nil
}

// write holds back only the first owner bit: providers read in order, so it guards the whole run.
func (p *Publisher) write(before []memory.Span, addr uint64, run []byte) error {
	p.owner[0] = run[p.ownerOffset]
	if p.ownerOffset == len(run)-1 {
		run = run[:p.ownerOffset] // and the two spans make one range of the client
	} else {
		run[p.ownerOffset] ^= p.ownerBit
	}
	d := p.dma
	d.spans = append(append(d.spans[:0], before...),
		memory.Span{Addr: addr, Data: run},
		memory.Span{Addr: addr + uint64(p.ownerOffset), Data: p.owner[:], Last: true})
	_, err := d.space.Write(d.spans)
	return err
}

// Unwritable explains a failure of Flush.
func Unwritable(err error) ib.Reason {
	return ib.Because("completions are being lost, because the CQ cannot be written: %v", err).
		WithID(ib.IDCQUnwritable).Hint("Look for a stray munmap, mprotect or free, which took the provider's memory.")
}
