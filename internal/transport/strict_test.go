package transport_test

import (
	"slices"
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
)

func strictPair(t *testing.T) (s *sim, a, b *end) {
	s = newSim(t, 1)
	s.run = &ib.Run{Strict: true}
	a, b = s.pair(ib.RC, 1024, nil)
	return s, a, b
}

func TestStrictSeesWhatHappensToABufferBeforeItsCompletion(t *testing.T) {
	for name, c := range map[string]struct {
		opcode ib.Opcode
		touch  func(a *end)
		words  string
	}{
		"left alone": {ib.Write, func(*end) {}, ""},
		"changed": {ib.Write, func(a *end) { a.memory.Bytes[7]++ },
			"changed between the post and its completion"},
		"changed beyond":   {ib.Write, func(a *end) { a.memory.Bytes[8]++ }, ""},
		"a changed result": {ib.Read, func(a *end) { a.memory.Bytes[7]++ }, ""},
		"unmapped":         {ib.Read, func(a *end) { a.memory.Bytes = nil }, "unmapped before its completion"},
	} {
		t.Run(name, func(t *testing.T) {
			s, a, b := strictPair(t)
			a.post(a.request(c.opcode, b, 0, 8))
			a.Serve()
			if a.released != 1 || len(a.sent) > 0 {
				t.Fatalf("%d requests have finished, and %d completions were not held", a.released, len(a.sent))
			}
			c.touch(a)
			a.finish()
			if c.words != "" {
				s.mustExplain(c.words)
			} else if len(s.findings) > 0 {
				t.Errorf("got the findings %v", s.findings)
			}
		})
	}
}

func TestStrictKeepsTheOrderOfCompletions(t *testing.T) {
	s, a, b := strictPair(t)
	a.post(a.request(ib.Write, b, 0, 8), ib.SendRequest{Opcode: ib.Write})
	a.Serve()
	a.expect(nil)
	b.post(ib.SendRequest{Opcode: ib.Send})
	b.Serve()
	if early := len(a.sent) + len(a.received); early > 0 {
		t.Errorf("%d completions overtook one that is held", early)
	}
	s.engine.Quiesce(a.Owner)
	if len(a.sent) != 2 || len(a.received) != 1 {
		t.Errorf("a quiesced process has %d and %d completions", len(a.sent), len(a.received))
	}
}

// A program may reuse the buffer of an unreliable send once it knows that the message has arrived, as UCX does.
func TestStrictChecksAnUnreliableSendBeforeItsOwnProcessSeesItArrive(t *testing.T) {
	s := newSim(t, 1)
	s.run = &ib.Run{Strict: true}
	a := s.newEnd(0, ib.UC, 1024, nil)
	s.connect(a, a, nil)
	a.expect(a.sge(512, 8))
	a.post(a.request(ib.Send, a, 0, 8))
	a.Serve()
	s.await(func() bool { return len(a.received) == 1 })
	a.memory.Bytes[0]++
	a.finish()
	if len(s.findings) > 0 {
		t.Errorf("got the findings %v", s.findings)
	}
}

func TestStrictNamesTheRequestThatUsesADeregisteredRegion(t *testing.T) {
	for name, c := range map[string]struct {
		opcode ib.Opcode
		then   func(a *end)
		found  bool
	}{
		"waiting for a receive": {ib.Send, func(*end) {}, true},
		"held":                  {ib.Write, func(*end) {}, true},
		"completed":             {ib.Write, func(a *end) { a.finish() }, false},
		"flushed":               {ib.Send, func(a *end) { a.Modify(ib.Attributes{State: ib.Error}, nil) }, false},
		"discarded":             {ib.Send, func(a *end) { a.Close(false) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			s, a, b := strictPair(t)
			region := s.register(a.Domain, 0, 8, 0)
			r := a.request(c.opcode, b, 0, 8)
			r.SGEs[0].Key = region.Key()
			a.post(a.request(ib.Write, b, 0, 8), r, r)
			a.Serve()
			c.then(a)
			s.engine.Deregistering(region)
			if c.found {
				s.mustExplain("deregistered while", "wr_id 1 was outstanding")
			} else if len(s.findings) > 0 {
				t.Errorf("got the findings %v", s.findings)
			}
		})
	}
}

func TestStrictCountsUnsignalledRequests(t *testing.T) {
	s := newSim(t, 1)
	s.run = &ib.Run{Strict: true}
	a := s.newEnd(0, ib.RC, 8, nil, func(c *transport.QPConfig) { c.SignalAll, c.Capacities.SendDepth = false, 4 })
	s.connect(a, a, nil)
	a.post(slices.Repeat([]ib.SendRequest{{Opcode: ib.Write}}, 4)...)
	s.rest()
	if len(s.findings) > 0 {
		t.Errorf("a queue that is just full gave %v", s.findings)
	}
	a.post(ib.SendRequest{Opcode: ib.Write})
	s.rest()
	s.mustExplain("wr_id 4 follows 4 unsignalled requests")
}

func TestStrictLeavesOtherRunsAlone(t *testing.T) {
	s, _, _ := strictPair(t)
	s.run = &ib.Run{}
	a, b := s.pair(ib.RC, 8, nil)
	a.post(a.request(ib.Write, b, 0, 8))
	a.Serve()
	if len(a.sent) != 1 || a.memory.Reads != 1 {
		t.Errorf("a write made %d completions at once, with %d reads", len(a.sent), a.memory.Reads)
	}
}

func TestFindingsNameThePostOfARequestThatStartsLate(t *testing.T) {
	s, a, b := strictPair(t)
	bad := a.request(ib.Write, b, 16, 8)
	bad.Fence, bad.RKey = true, 0
	calls := []*ib.Stack{{}, {}, {}}
	s.inject(1, "delay=1ms")
	for i, r := range []ib.SendRequest{a.request(ib.Read, b, 0, 8), a.request(ib.Write, b, 8, 8), bad} {
		r.Fence = i > 0
		a.Posting(calls[i])
		a.post(r)
		a.Serve()
	}
	a.Posting(nil)
	a.finish(ib.RemoteAccessError)
	if f := s.findings[len(s.findings)-1]; f.Sites.Call != calls[2] || f.ID != ib.IDBadKey {
		t.Errorf("the finding is %+v", f)
	}
}
