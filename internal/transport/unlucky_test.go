package transport_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport"
)

// flagFirst returns in how many of 50 rounds a flag was stored before the data that it announces.
func flagFirst(t *testing.T, rule string, twoQPs bool, dataAccess, flagAccess ib.Access) (rounds int) {
	const data, flag = 1000, 1016
	s := newSim(t, 1)
	s.inject(1, rule)
	a, b := s.pair(ib.RC, 1024, nil)
	a2 := a
	if twoQPs {
		a2 = s.newEnd(0, ib.RC, 0, nil, func(c *transport.QPConfig) { c.Domain = a.Domain })
		s.connect(a2, s.newEnd(1, ib.RC, 0, nil, func(c *transport.QPConfig) { c.Domain = b.Domain }), nil)
	}
	first, second := a.request(ib.Write, b, 0, data), a.request(ib.Write, b, flag, 8)
	first.RKey = s.register(b.Domain, 0, 1024, allAccess|dataAccess).Key()
	second.RKey = s.register(b.Domain, 0, 1024, allAccess|flagAccess).Key()
	arrived := func() bool { return bytes.Equal(b.memory.Bytes[:data], a.memory.Bytes[:data]) }
	b.memory.Stored = func(span memory.Span) {
		if span.Addr == nictest.Base+flag && !arrived() {
			rounds++
		}
	}
	for round := range 50 {
		copy(a.memory.Bytes, bytes.Repeat([]byte{byte(1 + round)}, 1024))
		a.post(first)
		a2.post(second)
		a.finish()
		if !arrived() {
			t.Fatal("a write completed before it was stored")
		}
		a2.finish()
	}
	return rounds
}

func TestUnluckyReordersOnlyWhatNothingOrders(t *testing.T) {
	const relaxed = ib.RelaxedOrdering
	for _, c := range []struct {
		rule       string
		twoQPs     bool
		data, flag ib.Access
		reordered  bool
	}{
		{"unlucky", true, 0, 0, true},
		{"unlucky", false, relaxed, relaxed, true},
		{"unlucky", false, relaxed, 0, false},
		{"unlucky", false, 0, relaxed, false},
		{"drop=0%", true, relaxed, relaxed, false},
	} {
		if rounds := flagFirst(t, c.rule, c.twoQPs, c.data, c.flag); (rounds > 0) != c.reordered {
			t.Errorf("%+v: the flag came first in %d rounds", c, rounds)
		}
	}
}

func TestUnluckyKeepsWritesToOneAddressInOrderAndBeforeReads(t *testing.T) {
	s := newSim(t, 1)
	s.inject(1, "unlucky")
	a, b := s.pair(ib.RC, 1024, nil)
	b.key = s.register(b.Domain, 0, 1024, allAccess|ib.RelaxedOrdering).Key()
	for round := range 40 {
		write := ib.SendRequest{Opcode: ib.Write, RemoteAddr: nictest.Base + uint64(round), RKey: b.key}
		for value := range byte(3) {
			write.Inline = []byte{value}
			a.post(write)
		}
		a.post(a.request(ib.Read, b, round, 1))
	}
	a.finish()
	if got := a.memory.Bytes[:40]; !bytes.Equal(got, bytes.Repeat([]byte{2}, 40)) {
		t.Errorf("the reads gave %v", got)
	}
}

func TestUnluckyReadsBuffersLateAndHoldsCompletionsBack(t *testing.T) {
	s := newSim(t, 1)
	s.inject(1, "unlucky")
	a, b := s.pair(ib.RC, 64, nil)
	var lateReads, lateCompletions int
	for round := range 50 {
		a.memory.Bytes[0] = 0
		b.expect(b.sge(0, 1))
		a.post(a.request(ib.Send, b, 0, 1))
		a.Serve()
		a.memory.Bytes[0] = 1
		s.await(func() bool { return a.released > round })
		if len(a.sent) == round {
			lateCompletions++
		}
		a.finish()
		lateReads += int(b.memory.Bytes[0])
	}
	s.rest()
	inOrder := slices.IsSortedFunc(b.received, func(x, y ib.Completion) int { return int(x.ID) - int(y.ID) })
	if lateReads == 0 || lateReads == 50 || lateCompletions == 0 || len(b.received) != 50 || !inOrder {
		t.Errorf("%d reads and %d completions were late; the receives are %v", lateReads, lateCompletions, b.received)
	}
}
