package nic

import (
	"slices"

	"github.com/rxed-project/rxed/internal/memory"
)

// windowBytes bounds one fetch, and so the memory that a busy queue keeps.
const windowBytes = 4096

// Window is a private copy of consecutive entries of a work queue. The client
// cannot change the copy, so what has been checked stays true.
type Window struct {
	Ring
	host  *Host
	first uint32
	bytes []byte
}

// NewWindow returns an empty window on a ring.
func NewWindow(host *Host, ring Ring) Window { return Window{Ring: ring, host: host} }

// Load replaces the copy, in one read, with the n entries from first on. It takes
// fewer, but at least one, if they exceed the ring or 4 KiB. A failure leaves it empty.
func (w *Window) Load(first, n uint32) error {
	n = max(min(n, w.Count, windowBytes/w.Stride), 1)
	size, split := int(n*w.Stride), int(w.beforeEnd(first, n)*w.Stride)
	w.first, w.bytes = first, slices.Grow(w.bytes[:0], size)[:size]

	h := w.host
	h.spans = append(h.spans[:0], memory.Span{Addr: w.Addr(first), Data: w.bytes[:split]})
	if split < size {
		h.spans = append(h.spans, memory.Span{Addr: w.Base, Data: w.bytes[split:]})
	}
	_, err := h.space.Read(h.spans)
	if err != nil {
		w.Keep(0)
	}
	return err
}

// From returns the copy from an entry to the window's end, with any wrap
// unrolled. It is empty if the window does not hold that entry.
func (w *Window) From(index uint32) []byte {
	return w.bytes[min(uint64(index-w.first)*uint64(w.Stride), uint64(len(w.bytes))):]
}

// Keep forgets all but the window's first n entries.
func (w *Window) Keep(n uint32) {
	w.bytes = w.bytes[:min(uint64(n)*uint64(w.Stride), uint64(len(w.bytes)))]
}
