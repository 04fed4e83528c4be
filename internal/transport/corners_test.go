package transport_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// mustHaveReceived checks the statuses of all the receives that have completed.
func (e *end) mustHaveReceived(want ...ib.Status) {
	e.sim.Helper()
	var got []ib.Status
	for _, c := range e.received {
		got = append(got, c.Status)
	}
	if !slices.Equal(got, want) {
		e.sim.Errorf("the receives ended with %v, want %v; findings: %v", got, want, e.sim.findings)
	}
}

// message returns a send that suits any type of QP.
func (e *end) message(peer *end, length int) ib.SendRequest {
	r := e.request(ib.Send, peer, 0, length)
	r.More().Address, r.More().DestQP = e.Attributes().Address, peer.QPN
	return r
}

func TestAnSRQsBuffersBelongToItsPD(t *testing.T) {
	for _, kind := range []ib.QPType{ib.RC, ib.UC, ib.UD} {
		s := newSim(t, 1)
		srq := &transport.SRQ{}
		a, b := s.newEnd(0, kind, 1024, nil), s.newEnd(1, kind, 1024, nil, func(c *transport.QPConfig) {
			srq.Ring, srq.Domain = c.Receives.(*end), &transport.Domain{Owner: c.Owner, Space: c.Domain.Space}
			c.Receives, c.SRQ = nil, srq
		})
		s.connect(a, b, nil)
		shared := b.sge(0, 100)
		shared[0].Key = s.register(srq.Domain, 0, 1024, allAccess).Key()
		b.expect(shared)
		a.post(a.message(b, 8))
		want := []ib.Status{ib.Success}
		if kind != ib.UD {
			// The rkey of a write stays with the QP's PD.
			b.expect(nil)
			a.post(a.request(ib.WriteImmediate, b, 0, 8))
			want = append(want, ib.Success)
		}
		b.expect(b.sge(0, 100))
		a.post(a.message(b, 8))
		s.rest()
		b.mustHaveReceived(append(want, ib.LocalProtectionError)...)
		s.mustExplain("another PD", "in the PD of the SRQ")
	}
}

func TestARequestPostedBeforeRTSWaitsForTheNext(t *testing.T) {
	for _, ending := range []ib.Status{ib.Success, ib.Flushed} {
		s := newSim(t, 1)
		a, b := s.newEnd(0, ib.RC, 64, nil), s.newEnd(1, ib.RC, 64, nil)
		a.post(a.request(ib.Write, b, 0, 8), a.request(ib.Write, b, 0, 8))
		s.connect(a, b, nil)
		a.Serve()
		s.rest()
		if sent := a.Port.Counters.Sent.Packets; sent > 0 {
			t.Fatalf("%d packets were sent with no doorbell", sent)
		}
		if ending == ib.Flushed {
			a.Modify(ib.Attributes{State: ib.Error}, nil)
		}
		a.post(a.request(ib.Write, b, 0, 8))
		a.finish(ending, ending, ending)
	}
}

func TestAResultBufferIsCheckedWhenTheResponseComes(t *testing.T) {
	for _, c := range []struct {
		opcode  ib.Opcode
		offset  uint64
		keyBits roce.Key
		status  ib.Status
		word    byte
	}{
		{ib.FetchAdd, 0, 0, ib.LocalProtectionError, 42},
		{ib.FetchAdd, 4, 0, ib.RemoteInvalidRequest, 40},
		{ib.Read, 0, 1, ib.RemoteAccessError, 40},
		{ib.Read, 0, 0, ib.LocalProtectionError, 40},
	} {
		a, b := newSim(t, 1).pair(ib.RC, 64, nil)
		b.memory.Bytes[0] = 40
		r := a.request(c.opcode, b, 0, 8)
		r.SGEs[0].Key++
		r.SwapAdd, r.RemoteAddr, r.RKey = 2, r.RemoteAddr+c.offset, r.RKey^c.keyBits
		a.post(r)
		a.finish(c.status)
		if got := b.memory.Bytes[0]; got != c.word {
			t.Errorf("%+v left the word at %d", c, got)
		}
	}
}

func TestAFailedWriteWithImmediateFailsItsReceive(t *testing.T) {
	for name, c := range map[string]struct {
		length           int
		unmapped         bool
		sender, receiver ib.Status
	}{
		"bad key":  {8, false, ib.RemoteAccessError, ib.LocalAccessError},
		"unmapped": {8, true, ib.RemoteOperationError, ib.LocalAccessError},
		// The first packet does not say that immediate data will follow.
		"several packets": {600, false, ib.RemoteAccessError, ib.Flushed},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newSim(t, 1).pair(ib.RC, 1024, nil)
			b.expect(nil)
			b.expect(nil)
			r := a.request(ib.WriteImmediate, b, 0, c.length)
			if c.unmapped {
				b.memory.Bytes = nil
			} else {
				r.RKey++
			}
			a.post(r)
			a.finish(c.sender)
			b.mustHaveReceived(c.receiver, ib.Flushed)
		})
	}
}

func TestUCKeepsTheReceiveOfARefusedWrite(t *testing.T) {
	a, b := newSim(t, 1).pair(ib.UC, 64, nil)
	b.expect(b.sge(0, 8))
	bad := a.request(ib.WriteImmediate, b, 0, 8)
	bad.RKey++
	a.post(bad, a.message(b, 8))
	a.finish()
	b.mustHaveReceived(ib.Success)
}

// bindWindow binds a new type 2 window through the end's QP.
func (e *end) bindWindow() *transport.Region {
	window, err := e.sim.engine.NewRegion(transport.Extent{Domain: e.Domain}, 2)
	if err != nil {
		e.sim.Fatal(err)
	}
	r := ib.SendRequest{Opcode: ib.BindWindow}
	r.More().Bind = ib.Bind{NewKey: window.Key() ^ 1, Region: e.key, Addr: nictest.Base, Length: 8,
		Access: ib.RemoteRead}
	e.post(r)
	e.finish()
	return window
}

func TestOnlyItsOwnQPInvalidatesAWindow(t *testing.T) {
	s := newSim(t, 1)
	a, _ := s.pair(ib.RC, 64, nil)
	other := s.newEnd(0, ib.RC, 64, nil, func(c *transport.QPConfig) { c.Domain = a.Domain })
	s.connect(other, other, nil)
	invalidate := ib.SendRequest{Opcode: ib.LocalInvalidate, Invalidate: a.bindWindow().Key()}
	other.post(invalidate)
	other.finish(ib.LocalQPError)
	s.mustExplain(fmt.Sprintf("only QP %#x", a.QPN))
	a.post(invalidate)
	a.finish()
}

func TestABadKeyToInvalidateFailsTheResponderAlone(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 1024, nil)
	r := a.request(ib.SendInvalidate, b, 0, 600)
	r.Invalidate = b.bindWindow().Key() ^ 1
	b.expect(b.sge(0, 600))
	a.post(r, a.request(ib.Write, b, 0, 8))
	a.finish(ib.Success, ib.RetryExceeded)
	b.mustHaveReceived(ib.RemoteInvalidRequest)
	s.mustExplain("its window now has the key")
}

func TestAFreedWindowIsNamedAsSuch(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 64, nil)
	r, window := a.request(ib.Read, b, 0, 8), b.bindWindow()
	r.RKey = window.Key()
	s.engine.CloseRegion(window)
	a.post(r)
	a.finish(ib.RemoteAccessError)
	s.mustExplain("its memory window was deallocated")
}

func TestQueryGivesThePresentPSNs(t *testing.T) {
	a, b := newSim(t, 1).pair(ib.RC, 1<<14, nil)
	first := a.Attributes().SendPSN
	a.post(a.request(ib.Write, b, 0, 20*256), a.request(ib.Read, b, 0, 3*256))
	a.finish()
	want := first.Add(23)
	if a.Query().SendPSN != want || b.Query().ReceivePSN != want || a.Query().ReceivePSN != first {
		t.Errorf("the requester has %+v and the responder %+v, want the PSN %#x", a.Query(), b.Query(), want)
	}
}

func TestAPathMTUAboveThePortsCarriesOnlySmallMessages(t *testing.T) {
	for _, opcode := range []ib.Opcode{ib.Write, ib.Read} {
		for narrow := range 2 {
			s := newSim(t, 1)
			port := s.fabric.Ports[narrow]
			port.SetMTU(ib.MTU1024)
			a, b := s.pair(ib.RC, 1<<14, func(_ *end, attr *ib.Attributes) { attr.PathMTU = ib.MTU4096 })
			a.post(a.request(opcode, b, 0, 1024), a.request(opcode, b, 0, 4100))
			a.finish(ib.Success, ib.RetryExceeded)
			s.mustExplain("a packet of 4096 bytes was dropped", "the active MTU of "+port.Name+" is 1024")
			if port.Counters.Drops[link.DropLength] == 0 {
				t.Error("no drop was counted")
			}
		}
	}
	s := newSim(t, 1)
	s.fabric.Ports[0].SetMTU(ib.MTU1024)
	a, b := s.pair(ib.UC, 1<<14, func(_ *end, attr *ib.Attributes) { attr.PathMTU = ib.MTU4096 })
	a.post(a.request(ib.Write, b, 0, 1025))
	a.finish()
	s.mustExplain("a packet of 1025 bytes was dropped")
}

func TestEachDeviceHasItsOwnLongestMessage(t *testing.T) {
	const limit = 1000
	limited := func(c *transport.QPConfig) { c.MaxMessage = limit }
	for _, opcode := range []ib.Opcode{ib.Send, ib.Write, ib.Read} {
		for _, atRequester := range []bool{true, false} {
			s := newSim(t, 1)
			a, b := s.newEnd(0, ib.RC, 4096, nil, limited), s.newEnd(1, ib.RC, 4096, nil)
			status := ib.LocalLengthError
			if !atRequester {
				a, b, status = b, a, ib.RemoteInvalidRequest
			}
			s.connect(a, b, nil)
			b.expect(b.sge(0, 4096))
			b.expect(b.sge(0, 4096))
			a.post(a.request(opcode, b, 0, limit), a.request(opcode, b, 0, limit+1))
			a.finish(ib.Success, status)
			s.mustExplain("1001 bytes", "is 1000")
			if opcode == ib.Send && !atRequester {
				b.mustHaveReceived(ib.Success, ib.LocalLengthError)
			}
		}
	}
}

func TestEmptyRegionsCarryEmptyMessages(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 64, nil)
	a.key, b.key = s.register(a.Domain, 16, 0, allAccess).Key(), s.register(b.Domain, 16, 0, allAccess).Key()
	b.expect(b.sge(16, 0))
	a.post(a.request(ib.Send, b, 16, 0), a.request(ib.Write, b, 16, 0), a.request(ib.Read, b, 16, 0))
	a.post(a.request(ib.Read, b, 16, 1))
	a.finish(ib.RemoteAccessError)
	b.mustHaveReceived(ib.Success)
}
