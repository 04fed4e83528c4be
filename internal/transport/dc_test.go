package transport_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

const dcKey = 0x1122334455667788

// newTarget returns a DC target in RTR, on the second port. Its end is also its SRQ.
func (s *sim) newTarget(size int) *end {
	srq := &transport.SRQ{}
	e := s.newEnd(1, ib.DCTarget, size, nil, func(c *transport.QPConfig) {
		c.Sends, c.Receives, c.SRQ, c.DCKey = nil, nil, srq, dcKey
	})
	srq.Domain, srq.Ring = e.Domain, e
	for _, state := range []ib.QPState{ib.Init, ib.RTR} {
		e.Modify(ib.Attributes{State: state, Access: allAccess, PathMTU: ib.MTU256, MinRNRTimer: 12}, nil)
	}
	return e
}

// newInitiator returns a DC initiator in RTS, on the first port.
func (s *sim) newInitiator(size int) *end {
	e := s.newEnd(0, ib.DCInitiator, size, nil, func(c *transport.QPConfig) { c.Receives = nil })
	e.restart()
	return e
}

// restart takes an initiator through RESET to RTS.
func (e *end) restart() {
	e.sends, e.sent, e.taken, e.released = nil, nil, 0, 0
	attr := ib.Attributes{
		PathMTU: ib.MTU256, SendPSN: roce.MaxPSN - 20, Timeout: 12, RetryCount: 7, RNRRetry: 7, MaxReads: 4,
	}
	for ; attr.State <= ib.RTS; attr.State++ {
		e.Modify(attr, nil)
	}
}

// aim addresses a request to a target.
func aim(r *ib.SendRequest, target *end) *ib.SendDetail {
	detail := r.More()
	detail.DestQP, detail.DCKey = target.QPN, dcKey
	detail.Address = ib.Address{Port: 1, LID: target.Port.LID}
	if target.Port.LID == 0 {
		detail.Address.Global, detail.Address.GID = true, target.Port.GIDs()[0].Addr
	}
	return detail
}

// postTo posts a request for a target, and returns its address, which can still be changed.
func (e *end) postTo(target *end, opcode ib.Opcode, length int) *ib.SendDetail {
	e.post(e.request(opcode, target, 0, length))
	return aim(&e.sends[len(e.sends)-1], target)
}

func (s *sim) pause(d time.Duration) {
	s.clock.NewTimer(func() {}).Set(d)
	s.runUntil(d, func() bool { return false })
}

func (s *sim) lose(chosen func(*roce.Packet) bool) {
	s.keep = func(_ link.Hop, p *roce.Packet) bool { return !chosen(p) }
}

func is(operation roce.Operation) func(*roce.Packet) bool {
	return func(p *roce.Packet) bool { return p.Opcode.Operation() == operation }
}

func (s *sim) noise(e *end) []byte {
	for i := range e.memory.Bytes {
		e.memory.Bytes[i] = byte(s.random.Uint32())
	}
	return bytes.Clone(e.memory.Bytes)
}

func TestDCDeliversEachMessageOnceInOrderIntact(t *testing.T) {
	const requests, targets, share = 45, 3, 1 << 18
	for seed := range uint64(24) {
		rate, way := []float64{0, 0.01, 0.05, 0.1}[seed%4], []string{"local", "infiniband", "network"}[seed%3]
		t.Run(fmt.Sprintf("seed=%d,rate=%v,%s", seed, rate, way), func(t *testing.T) {
			s := newSim(t, seed)
			far := s
			switch way {
			case "infiniband":
				s.fabric.Ports[0].AssignLID(1, 0)
				s.fabric.Ports[1].AssignLID(2, 0)
			case "network":
				far = s.addNeighbour(64 << 10)
			}
			s.impair(rate)
			far.impair(rate)
			if seed%5 == 4 {
				s.inject(seed, "unlucky")
			}
			from := s.newInitiator(targets * share)
			want := map[*end][]byte{from: s.noise(from)}
			var models []*model
			for i := range targets {
				to := far.newTarget(targets * share)
				want[to] = s.noise(to)
				models = append(models, &model{from: from, to: to, want: want, counter: i * share, next: i*share + 8})
			}
			for range requests {
				m := models[s.random.IntN(targets)]
				m.add(s)
				aim(&from.sends[len(from.sends)-1], m.to)
				if s.random.IntN(8) == 0 {
					from.post(ib.SendRequest{Opcode: ib.Nop})
				}
			}
			for _, m := range models {
				m.postReceivesLate(s)
			}
			for _, m := range models {
				m.check(t)
			}
			for e, bytesWanted := range want {
				if !bytes.Equal(e.memory.Bytes, bytesWanted) {
					t.Errorf("the memory of the %v differs", e.Type)
				}
			}
		})
	}
}

func TestDCKeepsConnectionsToAFewTargets(t *testing.T) {
	for targets, connects := range map[int]uint64{32: 32, 33: 99} {
		s := newSim(t, 1)
		from := s.newInitiator(8)
		var all []*end
		for range targets {
			all = append(all, s.newTarget(8))
		}
		for _, to := range slices.Repeat(all, 3) {
			from.postTo(to, ib.Write, 8)
		}
		from.finish()
		if got := all[0].Port.Counters.DCConnects; got != connects || all[0].Snapshot().Received.Bytes != 24 {
			t.Errorf("%d targets: %d connects, want %d; the first has %+v", targets, got, connects, all[0].Snapshot())
		}
	}
}

func TestDCAllocatesNothingBetweenOpenTargets(t *testing.T) {
	s := newSim(t, 1)
	from, a, b := s.newInitiator(8), s.newTarget(8), s.newTarget(8)
	from.postTo(a, ib.Write, 8)
	from.postTo(b, ib.Write, 8)
	from.finish()
	posted := slices.Clone(from.sends)
	allocations := testing.AllocsPerRun(20, func() {
		from.sends, from.sent, from.taken = append(from.sends[:0], posted...), from.sent[:0], 0
		from.Serve()
	})
	if allocations != 0 || len(from.sent) != 2 {
		t.Errorf("%v allocations, and %d completions", allocations, len(from.sent))
	}
}

func TestDCMistakesAreExplainedBetweenDaemonsToo(t *testing.T) {
	for _, c := range []struct {
		spoil         func(*ib.SendDetail)
		status        ib.Status
		local, remote string
	}{
		{func(d *ib.SendDetail) { d.DCKey = 7 }, ib.RemoteAccessError, "DC key 0x7 is not", "DC key 0x7 is not"},
		{func(d *ib.SendDetail) { d.DestQP += 9 }, ib.RetryExceeded, "has no QP", "has no DC target"},
		{func(d *ib.SendDetail) { d.DestQP = 0 }, ib.RetryExceeded, "only from RTR on", "only from RTR on"},
		{func(d *ib.SendDetail) { d.Address.GIDIndex = 9 }, ib.LocalQPError, "GID index 9", "GID index 9"},
	} {
		for i, words := range []string{c.local, c.remote} {
			s := newSim(t, 1)
			far := s
			if i == 1 {
				far = s.addNeighbour(64 << 10)
			}
			from, to := s.newInitiator(8), far.newTarget(8)
			from.postTo(to, ib.Write, 8)
			c.spoil(from.postTo(to, ib.Write, 8))
			from.postTo(to, ib.Write, 8)
			from.finish(c.status, ib.Flushed)
			s.mustExplain(words)
		}
	}
}

func TestDCTargetThatHasGoneIsExplainedBetweenDaemons(t *testing.T) {
	s := newSim(t, 1)
	from, to := s.newInitiator(8), s.addNeighbour(64<<10).newTarget(8)
	from.postTo(to, ib.Write, 8)
	from.finish()
	to.Close(false)
	from.postTo(to, ib.Write, 8)
	from.finish(ib.RetryExceeded)
	s.mustExplain("has it no longer")
}

func TestDCTargetSurvivesItsInitiatorsErrors(t *testing.T) {
	s := newSim(t, 1)
	from, other, to := s.newInitiator(1024), s.newInitiator(8), s.newTarget(1024)
	other.postTo(to, ib.Write, 8)
	from.postTo(to, ib.Write, 8)
	from.sends[0].RKey++
	from.finish(ib.RemoteAccessError)
	s.mustExplain("rkey")

	from.restart()
	to.expect(to.sge(0, 4))
	from.postTo(to, ib.Send, 8)
	from.finish(ib.RemoteInvalidRequest)

	from.restart()
	to.expect(to.sge(0, 1024))
	s.lose(is(roce.SendLast))
	from.postTo(to, ib.Send, 1024)
	from.finish(ib.RetryExceeded)

	from.restart()
	to.expect(to.sge(0, 8))
	from.postTo(to, ib.Send, 8)
	from.finish()
	other.postTo(to, ib.Read, 8)
	other.finish()
	want := []ib.Status{ib.LocalLengthError, ib.RemoteAborted, ib.Success}
	same := slices.EqualFunc(to.received, want, func(c ib.Completion, status ib.Status) bool {
		return c.Status == status && c.QPN == to.QPN
	})
	if !same || to.received[2].SrcQP != from.QPN || to.State() != ib.RTR || len(to.events) > 0 {
		t.Errorf("the target is in %v, with the events %v and the receives %+v", to.State(), to.events, to.received)
	}
}

func TestDCIgnoresAReplayOfAnEndedConnection(t *testing.T) {
	s := newSim(t, 1)
	from, to := s.newInitiator(8), s.newTarget(8)
	var replay []func()
	s.keep = func(hop link.Hop, p *roce.Packet) bool {
		path, packet := *hop.Path, *p
		hop.Path, packet.Payload = &path, bytes.Clone(p.Payload)
		replay = append(replay, func() { s.fabric.Forward(hop, []roce.Packet{packet}) })
		return true
	}
	for sends := range 3 {
		to.expect(to.sge(0, 8))
		to.expect(to.sge(0, 8))
		from.restart() // so the PSNs are the same each time
		from.postTo(to, ib.Send, 8)
		from.finish()
		for _, again := range slices.Clone(replay) {
			again()
			s.engine.Settle()
		}
		from.postTo(to, ib.Write, 8)
		from.finish()
		if len(to.received) != sends+1 {
			t.Fatalf("%d sends made %d receives", sends+1, len(to.received))
		}
	}
}

func TestDCConnectionServesOnlyItsInitiatorsAddress(t *testing.T) {
	s := newSim(t, 1)
	from, to := s.newInitiator(8), s.newTarget(8)
	var write roce.Packet
	s.keep = func(_ link.Hop, p *roce.Packet) bool {
		if is(roce.WriteOnly)(p) {
			write = *p
		}
		return true
	}
	from.postTo(to, ib.Write, 8)
	from.finish()
	write.PSN, write.Payload = write.PSN+1, []byte("stranger")
	path := link.Path{Src: peerAddr.Next().Next().Next(), Dst: to.Port.GIDs()[0].Addr}
	s.fabric.Arrive(to.Port, &path, []roce.Packet{write})
	s.engine.Settle()
	drops := to.Port.Counters.Drops[link.DropWrongSource]
	if drops != 1 || bytes.Contains(to.memory.Bytes, write.Payload) {
		t.Errorf("%d drops, and the target's memory has %q", drops, to.memory.Bytes)
	}
}

func TestDCConnectionsEndWhenIdleOrAbandoned(t *testing.T) {
	s := newSim(t, 1)
	from, to := s.newInitiator(1024), s.newTarget(1024)
	for range 2 {
		from.postTo(to, ib.Write, 8)
		from.finish()
		s.pause(time.Hour)
	}
	if got := to.Port.Counters.DCConnects; got != 2 {
		t.Errorf("%d connects, want 2", got)
	}
	to.expect(to.sge(0, 1024))
	s.lose(func(p *roce.Packet) bool { return is(roce.SendLast)(p) || is(roce.DCDisconnect)(p) })
	from.postTo(to, ib.Send, 1024)
	from.finish(ib.RetryExceeded)
	s.pause(25 * time.Second)
	if len(to.received) > 0 {
		t.Fatal("the connection ended before its lease")
	}
	s.await(func() bool { return len(to.received) > 0 })
	if got := to.received[0].Status; got != ib.RemoteAborted {
		t.Errorf("the receive has %v", got)
	}
}

// stranger sends a target a connect from an address that nothing answers for.
func (s *sim) stranger(to *end, m roce.DCMessage) {
	path := link.Path{Src: peerAddr.Next().Next().Next(), Dst: to.Port.GIDs()[0].Addr}
	s.fabric.Arrive(to.Port, &path, []roce.Packet{{
		Opcode: roce.DC.Opcode(roce.DCConnect), PKey: roce.DefaultPKey, DestQP: to.QPN, Payload: m.Append(nil),
	}})
	s.engine.Settle()
}

func TestDCTargetHoldsLittleForStrangers(t *testing.T) {
	const limit = 2048
	s := newSim(t, 1)
	from, to := s.newInitiator(8), s.newTarget(8)
	s.stranger(to, roce.DCMessage{Version: roce.DCVersion1, Key: dcKey + 1})
	s.stranger(to, roce.DCMessage{Version: roce.DCVersion1 + 1, Key: dcKey})
	if got := to.Port.Counters.DCConnects; got != 0 {
		t.Fatalf("%d connections without the key or the version", got)
	}
	for qpn := range roce.QPN(limit + 10) {
		s.stranger(to, roce.DCMessage{Version: roce.DCVersion1, Key: dcKey, Source: qpn})
	}
	if got := to.Port.Counters.DCConnects; got != limit {
		t.Fatalf("%d connections, want %d", got, limit)
	}
	from.postTo(to, ib.Write, 8)
	from.finish(ib.RetryExceeded)
	s.mustExplain("2048 initiators at once")

	s.pause(15 * time.Second)
	from.restart()
	from.postTo(to, ib.Write, 8)
	from.finish() // it waits for the strangers' leases to end
}

func TestDCUnderStrictAndFaultRules(t *testing.T) {
	s := newSim(t, 1)
	s.run = &ib.Run{Strict: true}
	s.inject(1, "drop,opcode=dc_accept,nth=1")
	from, to := s.newInitiator(8), s.newTarget(8)
	from.postTo(to, ib.Write, 8)
	s.await(func() bool { return to.Snapshot().Received.Packets > 0 })
	from.memory.Bytes[0]++
	from.finish()
	s.mustExplain("changed between the post and its completion")
	if c := &to.Port.Counters; c.DCConnects != 1 || c.Drops[link.DropFault] != 1 {
		t.Errorf("%d connects and %d lost accepts, want 1 and 1", c.DCConnects, c.Drops[link.DropFault])
	}
}

// FuzzDCExchange has a peer damage, repeat and redirect the packets of a conversation. Each four bytes of the script
// are for one packet. Whatever it does, every request completes, the target lives, and all connections end.
func FuzzDCExchange(f *testing.F) {
	f.Add([]byte{})
	for at := range byte(40) {
		f.Add(append(make([]byte, 4*(at%5)), 1, at, 1, at, 2, 0, 0, 0, 1, 0, 3, 0))
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		s := newSim(t, 1)
		from, a, b := s.newInitiator(1024), s.newTarget(1024), s.newTarget(1024)
		s.keep = func(hop link.Hop, p *roce.Packet) bool {
			if len(script) < 4 {
				return true
			}
			fate, at, flip, delay := script[0], script[1], script[2], script[3]
			script = script[4:]
			path, wire := *hop.Path, p.Append(nil)
			hop.Path = &path
			wire[int(at)%len(wire)] ^= flip
			var damaged roce.Packet
			if fate&1 != 0 && damaged.Decode(wire) == nil {
				s.later(time.Duration(delay)*time.Millisecond, damaged,
					func(one []roce.Packet) { s.fabric.Forward(hop, one) })
			}
			return fate&2 == 0
		}
		for i, opcode := range []ib.Opcode{ib.Send, ib.Read, ib.FetchAdd, ib.WriteImmediate, ib.Send} {
			for _, to := range []*end{a, b} {
				to.expect(to.sge(0, 1024))
				to.expect(to.sge(0, 1024))
				from.postTo(to, opcode, 8+128*i)
			}
		}
		s.runUntil(2*time.Hour, func() bool { return false })
		if len(from.sent) != len(from.sends) || a.State() != ib.RTR || b.State() != ib.RTR {
			t.Errorf("%d of %d completed; the targets are in %v and %v", len(from.sent), len(from.sends), a.State(),
				b.State())
		}
		if s.clock.Next() != clock.Never && from.State() == ib.RTS {
			t.Error("a timer still runs")
		}
	})
}
