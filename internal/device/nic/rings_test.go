package nic_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/memory"
)

// numbered returns a ring whose entries are filled with their slot numbers.
func numbered(count, stride uint32) (*nictest.Memory, nic.Ring) {
	m := &nictest.Memory{}
	for slot := range count {
		m.Bytes = append(m.Bytes, bytes.Repeat([]byte{byte(slot)}, int(stride))...)
	}
	return m, nic.Ring{Base: nictest.Base, Count: count, Stride: stride}
}

func TestPrefetchUnrollsAWrapInOneRead(t *testing.T) {
	m, ring := numbered(8, 2)
	w := nic.NewPrefetch(nic.NewDMA(m), ring)
	const first = 1<<32 - 2
	if err := w.Load(first, 4); err != nil || m.Reads != 1 {
		t.Fatalf("Load: %v, in %d reads", err, m.Reads)
	}
	clear(m.Bytes)
	for index, want := range map[uint32][]byte{first - 1: {}, first: {6, 6, 7, 7, 0, 0, 1, 1}, 1: {1, 1}, 2: {}} {
		if got := w.From(index); !bytes.Equal(got, want) {
			t.Errorf("From(%d) = %v, want %v", index, got, want)
		}
	}
	w.Keep(1)
	if !bytes.Equal(w.From(first), []byte{6, 6}) {
		t.Errorf("Keep(1) left %v", w.From(first))
	}
}

func TestPrefetchIsBounded(t *testing.T) {
	for _, c := range []struct{ count, stride, asked, want uint32 }{
		{8, 32, 100, 8}, {1024, 32, 1000, 128}, {4, 8192, 4, 1}, {8, 32, 0, 1},
	} {
		m, ring := numbered(c.count, c.stride)
		w := nic.NewPrefetch(nic.NewDMA(m), ring)
		if err := w.Load(3, c.asked); err != nil || len(w.From(3)) != int(c.want*c.stride) {
			t.Errorf("%+v: got %d bytes, %v", c, len(w.From(3)), err)
		}
	}
}

func TestPrefetchIsEmptyAfterAFailure(t *testing.T) {
	m, ring := numbered(8, 2)
	m.Bytes = m.Bytes[:8]
	w := nic.NewPrefetch(nic.NewDMA(m), ring)
	if err := w.Load(2, 4); !errors.Is(err, memory.ErrFault) || len(w.From(2)) > 0 {
		t.Errorf("got %v and %v", w.From(2), err)
	}
}

func TestPublisherShowsNoEntryBeforeItIsWhole(t *testing.T) {
	const count, stride, ownerAt = 8, 4, 3
	m := &nictest.Memory{Bytes: make([]byte, count*stride)}
	ring := nic.Ring{Base: nictest.Base, Count: count, Stride: stride}
	p := nic.NewPublisher(nic.NewDMA(m), ring, ownerAt, 0x80)
	entry := func(index uint32) []byte { return []byte{byte(index), 1, 2, byte(^index&count)<<4 | 5} }

	var polled uint32
	m.Stored = func(span memory.Span) {
		for ; m.At(ring.Addr(polled), stride)[ownerAt]&0x80 == entry(polled)[ownerAt]&0x80; polled++ {
			if got := m.At(ring.Addr(polled), stride); !span.Last || !bytes.Equal(got, entry(polled)) {
				t.Fatalf("entry %d is visible as %v after the store %+v", polled, got, span)
			}
		}
	}
	for _, batch := range []struct{ entries, writes int }{{0, 0}, {1, 1}, {5, 1}, {4, 2}, {6, 1}, {8, 1}, {3, 1}} {
		m.Writes = 0
		for range batch.entries {
			want := entry(p.Next)
			copy(p.Stage(), want)
		}
		if err := p.Flush(); err != nil || polled != p.Next || m.Writes != batch.writes {
			t.Fatalf("%+v: %d of %d entries arrived in %d writes: %v", batch, polled, p.Next, m.Writes, err)
		}
	}
}

func TestPublisherDropsWhatItCannotWrite(t *testing.T) {
	m := &nictest.Memory{}
	p := nic.NewPublisher(nic.NewDMA(m), nic.Ring{Base: nictest.Base, Count: 2, Stride: 2}, 0, 0x80)
	p.Stage()[1] = 1
	if err := p.Flush(); !errors.Is(err, memory.ErrFault) {
		t.Fatalf("got %v", err)
	}
	m.Bytes = make([]byte, 4)
	p.Stage()[0] = 2
	if err := p.Flush(); err != nil || !slices.Equal(m.Bytes, []byte{0, 0, 2, 0}) {
		t.Errorf("the ring holds %v: %v", m.Bytes, err)
	}
}

func TestARiderComesOnceAndCannotFailALoad(t *testing.T) {
	m, ring := numbered(8, 8)
	dma := nic.NewDMA(m)
	w := nic.NewPrefetch(dma, ring)
	var taken []byte
	take := func(record []byte) { taken = append(taken, record...) }
	for _, addr := range []uint64{ring.Addr(5), 0} {
		dma.ReadAlong(addr, take)
		if err := errors.Join(w.Load(1, 1), w.Load(2, 1)); err != nil || w.From(2)[0] != 2 {
			t.Fatalf("with a rider at %#x, the loads gave %v: %v", addr, w.From(2), err)
		}
	}
	if !bytes.Equal(taken, bytes.Repeat([]byte{5}, 8)) || m.Reads != 4 {
		t.Errorf("the riders brought %v, and there were %d reads", taken, m.Reads)
	}
}
