package transport_test

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// recording is a tap that hashes each packet with its time.
type recording struct {
	sim *sim
	hash.Hash
}

func (r recording) Observe(_ link.Hop, packets []roce.Packet) {
	for i := range packets {
		r.Write(packets[i].Append(binary.BigEndian.AppendUint64(nil, uint64(r.sim.clock.Now()))))
	}
}

func TestOneSeedGivesTheSamePackets(t *testing.T) {
	history := func(faultSeed uint64, network bool) string {
		s := newSim(t, 1)
		if network {
			s.useNetwork()
		}
		tap := recording{s, sha256.New()}
		s.fabric.Taps = append(s.fabric.Taps, tap)
		s.inject(faultSeed, "drop=2%", "duplicate=2%", "reorder=2%", "corrupt=1%", "delay=50us,jitter=50us",
			"rate=1gbit")
		var requesters []*end
		for range 8 {
			a, b := s.pair(ib.RC, 4096, nil)
			for _, opcode := range slices.Repeat([]ib.Opcode{ib.Write, ib.Read, ib.FetchAdd}, 5) {
				a.post(a.request(opcode, b, 0, 2000))
			}
			requesters = append(requesters, a)
		}
		for _, a := range requesters {
			a.finish()
		}
		return string(tap.Sum(nil))
	}
	for _, network := range []bool{false, true} {
		if first := history(7, network); history(7, network) != first || history(8, network) == first {
			t.Errorf("on a network: %t; the packets do not follow from the seed", network)
		}
	}
}

// A program that keeps its queue filled meets the same failure, however its posts
// are batched, whatever its QP numbers and first PSNs, and whatever its other QPs do.
func TestOneSeedFailsTheSameRequest(t *testing.T) {
	succeeded := func(faultSeed, timing uint64) int {
		s := newSim(t, timing)
		s.inject(faultSeed, "drop=35%")
		first := roce.PSN(s.random.Uint32()) & roce.MaxPSN
		a, b := s.pair(ib.RC, 1024, func(_ *end, attr *ib.Attributes) { attr.SendPSN, attr.ReceivePSN = first, first })
		other, sink := s.pair(ib.UC, 1024, nil)
		for a.State() == ib.RTS {
			for depth := 16 + s.random.IntN(16); len(a.sends)-len(a.sent) < depth; {
				a.post(a.request(ib.Write, b, 0, 1024))
			}
			other.post(other.request(ib.Write, sink, 0, s.random.IntN(1024)))
			s.engine.Work()
			if !s.engine.Work() {
				s.clock.Advance(min(s.clock.Next(), s.clock.Now().Add(time.Second)))
			}
		}
		return slices.IndexFunc(a.sent, func(c ib.Completion) bool { return c.Status != ib.Success })
	}
	places := map[int]bool{}
	for faultSeed := range uint64(8) {
		want := succeeded(faultSeed, 0)
		places[want] = true
		for timing := range uint64(2) {
			if got := succeeded(faultSeed, 1+timing); got != want {
				t.Errorf("seed %d failed request %d, and then request %d", faultSeed, want, got)
			}
		}
	}
	if len(places) < 4 {
		t.Errorf("eight seeds failed only the requests %v", places)
	}
}
