package transport_test

import (
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
)

// quirkyPair is like pair, for a device with quirks.
func (s *sim) quirkyPair(t ib.QPType, size int, quirks transport.Quirks, rate uint8) (a, b *end) {
	adjust := func(config *transport.QPConfig) { config.Quirks = quirks }
	a, b = s.newEnd(0, t, size, nil, adjust), s.newEnd(1, t, size, nil, adjust)
	s.connect(a, b, func(_ *end, attr *ib.Attributes) {
		if t != ib.UD {
			attr.Address.Rate = rate
		}
	})
	return a, b
}

// sendTo returns a send that serves every type of QP.
func (e *end) sendTo(peer *end, length int) ib.SendRequest {
	r := e.request(ib.Send, peer, 0, length)
	r.More().Address = ib.Address{Global: true, GID: peer.Port.GIDs()[0].Addr, Port: 1}
	r.More().DestQP = peer.QPN
	return r
}

func TestAFailedUnreliableSendStopsOnlyTheSendQueue(t *testing.T) {
	for _, kind := range []ib.QPType{ib.UC, ib.UD} {
		s := newSim(t, 1)
		a, b := s.quirkyPair(kind, 2000, transport.Quirks{HasSQE: true}, 0)
		a.expect(a.sge(0, 2000))
		b.expect(b.sge(0, 2000))
		b.expect(b.sge(0, 2000))
		// The memory ends within the second request, whose PSNs have been given out by then.
		a.memory.Bytes = a.memory.Bytes[:1000]
		a.post(a.sendTo(b, 600), a.sendTo(b, 2000), a.sendTo(b, 600))
		a.finish(ib.LocalProtectionError, ib.Flushed)
		s.mustExplain("in SQE", "1 later request")

		a.post(a.sendTo(b, 600))
		b.post(b.sendTo(a, 600))
		s.rest()
		if a.State() != ib.SQE || len(a.received) != 1 || a.received[0].Status != ib.Success {
			t.Fatalf("the %v QP is in %v, and has received %+v", kind, a.State(), a.received)
		}

		a.post(a.sendTo(b, 600))
		attr := a.Attributes()
		attr.State = ib.RTS
		a.Modify(attr, nil)
		a.post(a.sendTo(b, 700))
		a.finish(ib.LocalProtectionError, ib.Flushed, ib.Flushed, ib.Flushed, ib.Success)
		if len(b.received) != 2 || b.received[1].Length != b.received[0].Length+100 {
			t.Errorf("the peer of the %v QP has received %+v", kind, b.received)
		}
	}
}

func TestAFailureEndsARunOfUnsignalledSends(t *testing.T) {
	s := newSim(t, 1)
	a := s.newEnd(0, ib.UC, 100, nil, func(c *transport.QPConfig) { c.Quirks.HasSQE, c.SignalAll = true, false })
	s.connect(a, a, nil)
	a.post(a.request(ib.Write, a, 0, 1), a.request(ib.Write, a, 0, 101))
	s.rest()
	if a.State() != ib.SQE || a.Unsignalled() != 0 {
		t.Errorf("the QP is in %v after %d unsignalled sends", a.State(), a.Unsignalled())
	}
}

func TestOtherFailedSendsLeadToERR(t *testing.T) {
	for kind, quirks := range map[ib.QPType]transport.Quirks{ib.RC: {HasSQE: true}, ib.UC: {}, ib.UD: {}} {
		a, b := newSim(t, 1).quirkyPair(kind, 100, quirks, 0)
		a.post(a.sendTo(b, 101))
		a.finish(ib.LocalProtectionError)
		if a.State() != ib.Error {
			t.Errorf("the %v QP is in %v", kind, a.State())
		}
	}
}
