package transport_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// model is what one direction of a connection must do to both ends' memory.
type model struct {
	from, to *end
	want     map[*end][]byte
	// next is the first offset, in both ends, that no request uses yet; the counter is the word at its start.
	next, counter int
	receives      []ib.Completion
	buffers       [][]ib.SGE
}

// scatter cuts a range into up to three SGEs.
func (s *sim) scatter(e *end, offset, length int) []ib.SGE {
	first := s.random.IntN(length + 1)
	second := s.random.IntN(length - first + 1)
	return slices.Concat(e.sge(offset, first), e.sge(offset+first, second),
		e.sge(offset+first+second, length-first-second))
}

func (m *model) add(s *sim) {
	opcodes := []ib.Opcode{ib.Send, ib.SendImmediate, ib.Write, ib.WriteImmediate, ib.Read, ib.FetchAdd, ib.CompareSwap}
	opcode := opcodes[s.random.IntN(len(opcodes))]
	length := []int{0, 1, 255, 256, 257, 512, s.random.IntN(3000), s.random.IntN(40000)}[s.random.IntN(8)]
	if opcode == ib.FetchAdd || opcode == ib.CompareSwap {
		length = 8
	}
	offset := m.next + 1
	m.next = offset + length
	r := m.from.request(opcode, m.to, offset, length)
	r.SGEs, r.Fence, r.Immediate = s.scatter(m.from, offset, length), s.random.IntN(8) == 0, s.random.Uint32()
	local, remote := m.want[m.from][offset:m.next], m.want[m.to][offset:m.next]
	switch opcode {
	case ib.Read:
		copy(local, remote)
	case ib.FetchAdd, ib.CompareSwap:
		word := m.want[m.to][m.counter:][:8]
		copy(local, word)
		value := binary.NativeEndian.Uint64(word)
		r.RemoteAddr, r.SwapAdd, r.Compare = nictest.Base+uint64(m.counter), s.random.Uint64(),
			value+uint64(s.random.IntN(2))
		if opcode == ib.FetchAdd {
			binary.NativeEndian.PutUint64(word, value+r.SwapAdd)
		} else if r.Compare == value {
			binary.NativeEndian.PutUint64(word, r.SwapAdd)
		}
	default:
		copy(remote, local)
		if length < 300 && s.random.IntN(2) == 0 {
			r.SGEs, r.Inline = nil, bytes.Clone(local)
		}
		if opcode != ib.Write {
			c := ib.Completion{ID: uint64(len(m.receives)), Opcode: opcode, Length: uint32(length)}
			if opcode != ib.Send {
				c.Immediate = r.Immediate
			}
			m.receives, m.buffers = append(m.receives, c), append(m.buffers, s.scatter(m.to, offset, length))
		}
	}
	m.from.post(r)
}

// postReceivesLate makes the sender meet RNR NAKs.
func (m *model) postReceivesLate(s *sim) {
	for i, sges := range m.buffers {
		s.clock.NewTimer(func() {
			m.to.receives = append(m.to.receives, ib.ReceiveRequest{ID: uint64(i), SGEs: sges})
		}).Set(time.Duration(i) * 300 * time.Microsecond)
	}
}

func (m *model) check(t *testing.T) {
	m.from.finish()
	m.from.sim.rest()
	got := slices.Clone(m.to.received)
	for i, c := range got {
		got[i] = ib.Completion{ID: c.ID, Status: c.Status, Opcode: c.Opcode, Length: c.Length, Immediate: c.Immediate}
	}
	if !slices.Equal(got, m.receives) {
		t.Errorf("receives are\n%v, want\n%v", got, m.receives)
	}
}

func TestRCDeliversEachMessageOnceInOrderIntact(t *testing.T) {
	const requests, half = 60, 1 << 19
	for seed := range uint64(48) {
		rate, network := []float64{0, 0.01, 0.05, 0.1}[seed%4], seed%8 >= 4
		t.Run(fmt.Sprintf("seed=%d,rate=%v,network=%v", seed, rate, network), func(t *testing.T) {
			s := newSim(t, seed)
			s.impair(rate)
			if seed%3 == 2 {
				s.inject(seed, "unlucky")
			}
			if network {
				s.useNetwork()
			}
			a, b := s.pair(ib.RC, 2*half, nil)
			want := map[*end][]byte{}
			for _, e := range []*end{a, b} {
				for i := 0; i < len(e.memory.Bytes); i += 8 {
					binary.NativeEndian.PutUint64(e.memory.Bytes[i:], s.random.Uint64())
				}
				want[e] = bytes.Clone(e.memory.Bytes)
			}
			models := []*model{{from: a, to: b, want: want, next: 8},
				{from: b, to: a, want: want, next: half + 8, counter: half}}
			for _, m := range models {
				for range requests {
					m.add(s)
				}
				m.postReceivesLate(s)
			}
			for _, m := range models {
				m.check(t)
			}
			// Late duplicates must change nothing.
			s.rest()
			if !bytes.Equal(a.memory.Bytes, want[a]) || !bytes.Equal(b.memory.Bytes, want[b]) {
				t.Error("memory differs from the model's")
			}
			if resent := a.Port.Counters.Retransmitted; rate > 0 && resent == 0 || len(s.findings) > 0 {
				t.Errorf("%d packets were sent again; findings: %v", resent, s.findings)
			}
		})
	}
}

// hollow is an address space that only counts.
type hollow struct{ read, written uint64 }

func total(spans []memory.Span) (n uint64) {
	for _, span := range spans {
		n += uint64(len(span.Data))
	}
	return n
}

func (h *hollow) Read(spans []memory.Span) (int, error) {
	h.read += total(spans)
	return len(spans), nil
}
func (h *hollow) Write(spans []memory.Span) (int, error) {
	h.written += total(spans)
	return len(spans), nil
}
func (*hollow) View(uint64, int) []byte { return nil }

func TestLongestMessages(t *testing.T) {
	for _, opcode := range []ib.Opcode{ib.Send, ib.Write, ib.Read} {
		s := newSim(t, 1)
		var near, far hollow
		a, b := s.newEnd(0, ib.RC, 1<<32, &near), s.newEnd(1, ib.RC, 1<<32, &far)
		s.connect(a, b, func(_ *end, attr *ib.Attributes) { attr.PathMTU = ib.MTU4096 })
		b.expect(b.sge(0, transport.MaxMessage))
		a.post(a.request(opcode, b, 0, transport.MaxMessage), a.request(opcode, b, 0, transport.MaxMessage+1))
		a.finish(ib.Success, ib.LocalLengthError)
		if moved := near.written + far.written; moved != transport.MaxMessage || near.read+far.read != moved {
			t.Errorf("%v moved %+v and %+v", opcode, near, far)
		}
	}
}

func TestBurstsShareCallsAndAcknowledgements(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 4096, nil)
	for i := range 100 {
		a.post(a.request(ib.Write, b, 8*i, 8))
	}
	a.finish()
	if reads, writes, acks := a.memory.Reads, b.memory.Writes, b.Port.Counters.Sent.Packets; reads != 1 ||
		writes != 1 || acks != 1 {
		t.Errorf("100 writes took %d reads, %d writes and %d ACKs, want one of each", reads, writes, acks)
	}
}

func TestLastWordLandsLastAndBeforeTheCompletion(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 4096, nil)
	var last memory.Span
	b.memory.Stored = func(span memory.Span) {
		if last = span; len(a.sent)+len(b.received) > 0 {
			t.Error("a completion came before the data")
		}
	}
	b.expect(b.sge(0, 1000))
	a.post(a.request(ib.Send, b, 0, 603))
	a.finish()
	if !last.Last || last.Addr != nictest.Base+600 || len(last.Data) != 3 {
		t.Errorf("the last store is %d bytes at %#x", len(last.Data), last.Addr)
	}
}

func TestSteadyTrafficAllocatesNothing(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 1<<16, nil)
	a.post(a.request(ib.Write, b, 0, 1<<16), a.request(ib.Read, b, 0, 5000), a.request(ib.FetchAdd, b, 0, 8),
		a.request(ib.Send, b, 0, 9))
	receives := []ib.ReceiveRequest{{SGEs: b.sge(0, 9)}}
	round := func() {
		a.taken, a.sent, b.received, b.receives = 0, a.sent[:0], b.received[:0], receives
		a.Ring()
		for s.engine.Work() {
			continue
		}
	}
	for range 20 {
		round()
	}
	if allocations := testing.AllocsPerRun(20, round); allocations != 0 || len(a.sent) != 4 {
		t.Errorf("%v allocations for %d completions", allocations, len(a.sent))
	}
}

func TestSmallMessageDoesNotWaitForBulk(t *testing.T) {
	s := newSim(t, 1)
	bulk, sink := s.pair(ib.RC, 1<<22, nil)
	a, b := s.pair(ib.RC, 64, nil)
	bulk.post(bulk.request(ib.Write, sink, 0, 1<<22))
	s.engine.Work()
	a.post(a.request(ib.Write, b, 0, 8))
	s.engine.Work()
	if len(a.sent) != 1 || len(bulk.sent) != 0 {
		t.Errorf("after one round, %d small and %d bulk requests are complete", len(a.sent), len(bulk.sent))
	}
}

func TestFenceWaitsForReads(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 64, nil)
	copy(b.memory.Bytes, "fetched")
	back := a.request(ib.Write, b, 0, 7)
	back.Fence, back.RemoteAddr = true, nictest.Base+32
	a.post(a.request(ib.Read, b, 0, 7), back)
	a.finish()
	if got := string(b.memory.Bytes[32:39]); got != "fetched" {
		t.Errorf("the fenced write carried %q", got)
	}
}

func TestUCLosesWholeMessagesAndKeepsTheReceive(t *testing.T) {
	for lost := range 3 {
		s := newSim(t, 1)
		a, b := s.pair(ib.UC, 4096, nil)
		seen := 0
		s.keep = func(link.Hop, *roce.Packet) bool { seen++; return seen != lost+1 }
		b.expect(b.sge(0, 1000))
		b.expect(b.sge(1000, 1000))
		a.post(a.request(ib.Send, b, 0, 700), a.request(ib.Send, b, 0, 600))
		a.finish()
		if len(b.received) != 1 || b.received[0].ID != 0 || b.received[0].Length != 600 || b.State() != ib.RTS {
			t.Errorf("with packet %d lost, the receiver is in %v with %+v", lost, b.State(), b.received)
		}
	}
}

func TestSQDFinishesOnlyWhatHasStarted(t *testing.T) {
	s := newSim(t, 1)
	s.useNetwork()
	a, b := s.pair(ib.RC, 1<<16, nil)
	a.post(a.request(ib.Write, b, 0, 1<<16), a.request(ib.Write, b, 0, 8))
	s.engine.Work()
	attr := a.Attributes()
	attr.State, attr.NotifyDrained = ib.SQD, true
	a.Modify(attr, nil)
	if !a.Draining() {
		t.Error("the QP is not draining")
	}
	s.rest()
	if len(a.sent) != 1 || !slices.Equal(a.events, []ib.Event{ib.EventSQDrained}) {
		t.Fatalf("%d completions and the events %v", len(a.sent), a.events)
	}
	attr.State = ib.RTS
	a.Modify(attr, nil)
	a.finish()
}
