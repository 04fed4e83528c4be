package transport_test

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

func pairOnNetwork(t *testing.T) (s *sim, a, b *end) {
	s = newSim(t, 1)
	s.useNetwork()
	a, b = s.pair(ib.RC, 1024, func(_ *end, attr *ib.Attributes) { attr.Timeout = 16 })
	return s, a, b
}

func TestASlowPeerIsNotFloodedWithProbes(t *testing.T) {
	for opcode, allowed := range map[ib.Opcode]uint64{ib.Read: 0, ib.Write: 3} {
		s, a, b := pairOnNetwork(t)
		s.keep = func(hop link.Hop, p *roce.Packet) bool {
			s.later(5*time.Millisecond, *p, func(one []roce.Packet) { s.fabric.Forward(hop, one) })
			return false
		}
		for range 50 {
			a.post(a.request(opcode, b, 0, 8))
			a.finish()
		}
		if again := a.Port.Counters.Retransmitted; again > allowed {
			t.Errorf("%v: %d packets were sent again, want at most %d", opcode, again, allowed)
		}
	}
}

func TestProbesRecoverLostTailsWithoutTimeouts(t *testing.T) {
	// Reads are probed only after a first time-out.
	for opcode, want := range map[ib.Opcode]uint64{ib.Read: 1, ib.Write: 0} {
		s, a, b := pairOnNetwork(t)
		packets := 0
		s.keep = func(link.Hop, *roce.Packet) bool { packets++; return packets%41 != 0 }
		for range 1000 {
			a.post(a.request(opcode, b, 0, 8))
			a.finish()
		}
		if got, took := a.Port.Counters.Timeouts, time.Duration(s.clock.Now()); got != want ||
			took > 500*time.Millisecond {
			t.Errorf("%v: %d time-outs in %v, want %d", opcode, got, took, want)
		}
	}
}
