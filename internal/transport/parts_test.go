package transport

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/transport/congestion"
	"github.com/rxed-project/rxed/wire/roce"
)

const benchMTU = 256

// bench is the context of an RC QP in RTS, with rings and memory, for one part to be tested alone.
type bench struct {
	qpContext
	NopObserver
	clock     clock.Clock
	memory    nictest.Memory
	key       roce.Key
	sends     outstanding
	posted    []ib.SendRequest
	receives  int
	completed []ib.Completion
	incidents []IncidentKind
}

func newBench() *bench {
	b := &bench{memory: nictest.Memory{Bytes: make([]byte, 4096)}, sends: outstanding{readChunk: 2}}
	s := &shared{
		config: Config{Clock: &b.clock, Observer: b, TimeScale: func(*ib.Owner) float64 { return 1 }},
		keys:   newKeyTable(rand.New(rand.NewPCG(1, 1))),
	}
	owner, port := &ib.Owner{}, link.NewPort("rxe0", nil, ib.MTU4096)
	domain, cq := &Domain{owner, &b.memory}, s.NewCQ(CQConfig{Owner: owner, Port: port, Ring: b})
	const all = ib.LocalWrite | ib.RemoteRead | ib.RemoteWrite | ib.RemoteAtomic
	region, _ := s.NewRegion(Extent{domain, 0, nictest.Base, 4096, all}, 0)
	b.key = region.Key()
	b.qpContext = newContext(QPConfig{
		Type: ib.RC, Owner: owner, Port: port, Domain: domain, Sends: b, Receives: b, SendCQ: cq, ReceiveCQ: cq,
	}, s, watch{observer: b})
	b.attr = ib.Attributes{State: ib.RTS, Access: all, MaxReads: 2, MaxDestReads: 2, Timeout: 10, RetryCount: 2,
		RNRRetry: 1}
	b.mtu = benchMTU
	return b
}

func (b *bench) NextSend(r *ib.SendRequest) bool {
	if len(b.posted) == 0 {
		return false
	}
	*r, b.posted = b.posted[0], b.posted[1:]
	return true
}

func (b *bench) NextReceive(r *ib.ReceiveRequest) bool {
	if b.receives == 0 {
		return false
	}
	b.receives--
	r.SGEs = append(r.SGEs, ib.SGE{Length: 4096, Key: b.key})
	return true
}

func (b *bench) Push(c *ib.Completion) bool {
	b.completed = append(b.completed, *c)
	return true
}

func (*bench) ReleaseSends(uint32)          {}
func (*bench) Publish() bool                { return false }
func (b *bench) Noticed(_ *QP, in Incident) { b.incidents = append(b.incidents, in.Kind) }

func (b *bench) request(opcode ib.Opcode, length uint32) ib.SendRequest {
	return ib.SendRequest{Opcode: opcode, Signaled: true, SGEs: []ib.SGE{{Length: length, Key: b.key}}}
}

// sent makes a request outstanding, as if a requester had sent it.
func (b *bench) sent(opcode ib.Opcode, length uint32) *WQE {
	w := &WQE{SendRequest: b.request(opcode, length), wqeState: wqeState{length: length, started: true}}
	b.sends.add(w, b.packetsIn(length))
	b.sends.next, b.sends.high, b.sends.cursor = w.end, w.end, nil
	return w
}

func packet(operation roce.Operation, psn roce.PSN, payload int) roce.Packet {
	return roce.Packet{Opcode: roce.RC.Opcode(operation), PSN: psn, Syndrome: roce.Ack, Payload: make([]byte, payload)}
}

func nak(psn roce.PSN, syndrome roce.Syndrome) roce.Packet {
	return roce.Packet{Opcode: roce.RC.Opcode(roce.Acknowledge), PSN: psn, Syndrome: syndrome}
}

func mustHold(t *testing.T, b *burst, want ...roce.Packet) {
	t.Helper()
	if !slices.EqualFunc(b.packets, want, func(a, b roce.Packet) bool {
		return a.Opcode == b.Opcode && a.PSN == b.PSN && len(a.Payload) == len(b.Payload) &&
			(!a.Opcode.IsResponse() || a.Syndrome == b.Syndrome)
	}) {
		var got []string
		for _, p := range b.packets {
			got = append(got, fmt.Sprintf("%v %d (%d bytes, %v)", p.Opcode, p.PSN, len(p.Payload), p.Syndrome))
		}
		t.Errorf("the burst holds %q", got)
	}
	b.reset(burstPackets)
}

func emptyBurst() *burst {
	b := new(burst)
	b.reset(burstPackets)
	return b
}

func TestTheRequesterSegmentsWithinItsAllowance(t *testing.T) {
	b, out := newBench(), emptyBurst()
	r := requester{qpContext: &b.qpContext, sends: &b.sends}
	b.posted = []ib.SendRequest{b.request(ib.Write, 600), b.request(ib.Send, 0)}
	if state := r.fill(out, 2); state != throttled || !out.packets[1].AckReq {
		t.Errorf("a burst that ends within a message stopped with %d, and must ask for an ACK", state)
	}
	mustHold(t, out, packet(roce.WriteFirst, 0, benchMTU), packet(roce.WriteMiddle, 1, benchMTU))
	if state := r.fill(out, 9); state != idle {
		t.Errorf("an empty ring stopped the burst with %d", state)
	}
	mustHold(t, out, packet(roce.WriteLast, 2, 88), packet(roce.SendOnly, 3, 0))

	b.sends.acked = 1
	b.sends.rewind()
	r.fill(out, 1)
	mustHold(t, out, packet(roce.WriteMiddle, 1, benchMTU))
}

func TestTheRequesterKeepsReadsWithinTheirDepth(t *testing.T) {
	b, out := newBench(), emptyBurst()
	r := requester{qpContext: &b.qpContext, sends: &b.sends}
	b.posted = []ib.SendRequest{b.request(ib.Read, 5*benchMTU)}
	if state := r.fill(out, 99); state != blocked {
		t.Errorf("the third chunk of a read stopped the burst with %d", state)
	}
	mustHold(t, out, packet(roce.ReadRequest, 0, 0), packet(roce.ReadRequest, 2, 0))
}

func TestTheCompleterReadsResponses(t *testing.T) {
	type packets = []roce.Packet
	for name, c := range map[string]struct {
		responses packets
		want      feedback
		completed int
	}{
		"part of a message":    {packets{packet(roce.Acknowledge, 0, 0)}, feedback{acknowledged: 1}, 0},
		"an implied ACK":       {packets{packet(roce.ReadResponseOnly, 2, 8)}, feedback{acknowledged: 3}, 2},
		"an ACK beyond a read": {packets{packet(roce.Acknowledge, 3, 0)}, feedback{acknowledged: 2, lost: true}, 1},
		"all": {packets{packet(roce.ReadResponseOnly, 2, 8), nak(3, roce.Ack)},
			feedback{acknowledged: 4}, 3},
		"a sequence NAK":      {packets{nak(1, roce.NakSequence)}, feedback{acknowledged: 1, lost: true}, 0},
		"an RNR NAK":          {packets{nak(0, roce.NakRNR(3))}, feedback{notReady: roce.NakRNR(3)}, 0},
		"what was never sent": {packets{nak(4, roce.Ack), nak(roce.MaxPSN, roce.NakRemoteAccess)}, feedback{}, 0},
	} {
		b := newBench()
		b.sent(ib.Send, 300)
		b.sent(ib.Read, 8)
		b.sent(ib.Write, 8)
		completer := completer{qpContext: &b.qpContext, sends: &b.sends}
		got := completer.take(c.responses)
		completer.retire()
		if got != c.want || len(b.completed) != c.completed || b.sends.head != nil && b.sends.head.Failed() {
			t.Errorf("%s gave %+v and %d completions", name, got, len(b.completed))
		}
	}
}

func TestTheCompleterFailsTheRequestThatANAKNames(t *testing.T) {
	b := newBench()
	first, second := b.sent(ib.Write, 8), b.sent(ib.Write, 8)
	completer := completer{qpContext: &b.qpContext, sends: &b.sends}
	completer.take([]roce.Packet{nak(1, roce.NakRemoteAccess)})
	if first.Failed() || second.status != ib.RemoteAccessError ||
		!slices.Equal(b.incidents, []IncidentKind{RequestRefused}) {
		t.Errorf("the requests have %v and %v, after the incidents %v", first.status, second.status, b.incidents)
	}
}

func (b *bench) retransmitter() *retransmitter {
	r := &retransmitter{qpContext: &b.qpContext, sends: &b.sends, timer: b.clock.NewTimer(nil)}
	r.start(congestion.NewLocal(), congestion.RoundTrip{})
	return r
}

func TestTheRetransmitterCountsOnlyTimeoutsWithoutProgress(t *testing.T) {
	const timeout = timeoutUnit << 10
	b := newBench()
	w, r := b.sent(ib.Write, 600), b.retransmitter()
	timeOut := func(held time.Duration) bool {
		b.clock.Set(b.clock.Now().Add(timeout))
		return r.expire(b.clock.Now().Add(held - timeout))
	}
	retriesTwice := func() bool { return !slices.Contains([]bool{timeOut(0), timeOut(0)}, false) }
	if timeOut(1) || !r.timer.Pending() {
		t.Error("the time for which a packet was held has counted")
	}
	if !retriesTwice() || b.sends.next != 0 {
		t.Error("two retries were not made")
	}
	b.sends.acked++
	r.hear(feedback{acknowledged: 1})
	if !retriesTwice() || w.Failed() || timeOut(0) || w.status != ib.RetryExceeded {
		t.Errorf("three time-outs after an ACK left the request with %v", w.status)
	}
}

func TestTheRetransmitterGoesBackOnceForALoss(t *testing.T) {
	b := newBench()
	b.sent(ib.Write, 600)
	r := b.retransmitter()
	if !r.hear(feedback{lost: true}) || b.sends.next != 0 || r.hear(feedback{lost: true}) {
		t.Error("two NAKs of one packet must give one retransmission")
	}
}

func TestTheRetransmitterWaitsOutRNRNAKs(t *testing.T) {
	b := newBench()
	w, r, notReady := b.sent(ib.Send, 8), b.retransmitter(), feedback{notReady: roce.NakRNR(12)}
	if r.hear(notReady) || b.clock.Next() != clock.Time(640*time.Microsecond) || !r.expire(0) {
		t.Errorf("the timer was set for %v, and must then send again", time.Duration(b.clock.Next()))
	}
	r.hear(notReady)
	if w.status != ib.RNRRetryExceeded {
		t.Errorf("a second NAK with an rnr_retry of 1 gave %v", w.status)
	}
}

func TestTheResponderAnswersByPSN(t *testing.T) {
	b, out := newBench(), emptyBurst()
	r := newResponder(&b.qpContext)
	b.receives = 1
	send := func(psn roce.PSN) roce.Packet {
		p := packet(roce.SendOnly, psn, 8)
		p.AckReq = true
		return p
	}
	read, add := packet(roce.ReadRequest, 1, 0), packet(roce.FetchAdd, 3, 0)
	read.RKey, read.Length, add.RKey, add.SwapAdd = b.key, 300, b.key, 1
	for _, step := range []struct{ in, out []roce.Packet }{
		{[]roce.Packet{send(1)}, []roce.Packet{nak(0, roce.NakSequence)}},
		{[]roce.Packet{send(2)}, nil},
		{[]roce.Packet{send(0), send(0)}, []roce.Packet{nak(0, roce.Ack)}},
		{[]roce.Packet{read, add, send(4)}, []roce.Packet{
			packet(roce.ReadResponseFirst, 1, benchMTU), packet(roce.ReadResponseLast, 2, 44),
			packet(roce.AtomicAcknowledge, 3, 0), nak(4, roce.NakRNR(0)),
		}},
		{[]roce.Packet{add}, []roce.Packet{packet(roce.AtomicAcknowledge, 3, 0)}},
	} {
		if refused := cmp.Or(r.take(&link.Path{}, step.in), r.addReplies(out)); refused != nil {
			t.Fatal(refused.reason.Text)
		}
		r.addAcknowledgement(out)
		mustHold(t, out, step.out...)
	}
	if len(b.completed) != 1 || b.memory.Bytes[0] != 1 {
		t.Errorf("duplicates made %d receives, and the word %d", len(b.completed), b.memory.Bytes[0])
	}
}

func TestTheResponderAcknowledgesAMessageThatTricklesIn(t *testing.T) {
	b, out := newBench(), emptyBurst()
	r := newResponder(&b.qpContext)
	b.receives = 1
	r.take(&link.Path{}, []roce.Packet{packet(roce.SendFirst, 0, benchMTU)})
	r.addAcknowledgement(out)
	b.clock.Set(clock.Time(ackInterval))
	r.take(&link.Path{}, []roce.Packet{packet(roce.SendMiddle, 1, benchMTU)})
	r.addAcknowledgement(out)
	mustHold(t, out, nak(1, roce.Ack))
}
