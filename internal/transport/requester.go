package transport

import (
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// maxOutstanding bounds the requests that a QP has taken from its ring and not finished.
const maxOutstanding = 4096

// sequence counts a requester's PSNs from its first, without wrapping.
type sequence int64

// requester is the sending half of a QP.
type requester struct {
	// head to tail are the unfinished requests, and cursor is the first with packets left to send.
	head, tail, cursor *work
	count              int
	// early holds the requests that were posted before RTS, until doorbell says that another has followed.
	early    fifo[*work]
	doorbell bool
	// unacked remembers, within one run of responses, the oldest request that they have not finished.
	unacked *work

	firstPSN roce.PSN
	// acked <= next <= high <= assigned: the first unacknowledged packet, the
	// next to send, the first never sent, and the first of the next request.
	acked, next, high, assigned sequence
	// reads counts the requests between acked and next that await a response.
	reads int

	// blocked says that an acknowledgement will let more be sent, and unblocked that one has.
	blocked, unblocked bool
	draining           bool
	timer              *clock.Timer
	recovery
	pacing
	metering
	// unsignalled counts the requests since the last signalled one.
	unsignalled uint32
}

func (r *requester) psn(s sequence) roce.PSN { return (r.firstPSN + roce.PSN(s)) & roce.MaxPSN }

func (r *requester) takeHead() *work {
	w := r.head
	if r.head = w.following; r.head == nil {
		r.tail = nil
	}
	if r.cursor == w {
		r.cursor = r.head
	}
	r.count--
	return w
}

// seek makes the first unacknowledged packet the next to send.
func (r *requester) seek() {
	r.next, r.reads = r.acked, 0
	for r.cursor = r.head; r.cursor != nil && r.cursor.finished(r.acked); {
		r.cursor = r.cursor.following
	}
}

func (qp *QP) startRequester() {
	qp.requester.firstPSN = qp.attr.SendPSN
	qp.startPacing()
	qp.renewRetries()
	for early := &qp.requester.early; qp.Sends != nil && early.len() < int(qp.Capacities.SendDepth); {
		w := qp.takeFromRing()
		if w == nil {
			break
		}
		early.push(w)
	}
}

func (qp *QP) stopRequester() {
	r := &qp.requester
	r.timer.Stop()
	r.draining, r.blocked, r.stalled = false, false, true
	qp.charge()
}

// progress says why a burst stopped growing.
type progress uint8

const (
	advancing progress = iota
	idle
	blocked
	full
)

// transmit sends one burst, and reports whether more is ready.
func (qp *QP) transmit() (more bool) {
	r, b := &qp.requester, &qp.engine.burst
	if r.awaitingReceiver {
		return false
	}
	b.reset()
	start, allowed := r.next, qp.allowance()
	state := advancing
	for steps := 0; state == advancing; steps++ {
		if state = full; steps < burstPackets {
			state = qp.extend(b, allowed-int(r.next-start))
		}
	}
	if len(b.spans) > 0 {
		if n, err := qp.Domain.Space.Read(b.spans); err != nil {
			at := b.sources[n]
			at.work.fail(ib.LocalProtectionError, ib.NoViolation, memoryFailure(err))
			b.packets, r.next, r.cursor, state = b.packets[:at.packet], at.seq, at.work, blocked
		}
	}
	r.blocked = state == blocked
	if len(b.packets) > 0 {
		qp.dispatch(b, start)
	}
	qp.retire()
	return state == full
}

func (qp *QP) dispatch(b *burst, start sequence) {
	r := &qp.requester
	qp.Port.Counters.Retransmitted += uint64(min(max(r.high-start, 0), sequence(len(b.packets))))
	r.high = max(r.high, r.next)
	switch qp.Type {
	case ib.UD:
		r.acked = r.next
		qp.pay(b)
		qp.sendDatagrams(b)
		return
	case ib.UC:
		r.acked = r.next
		qp.pay(b)
	default:
		if last := &b.packets[len(b.packets)-1]; last.Opcode.IsSend() || last.Opcode.IsWrite() {
			last.AckReq = true
		}
		if !r.timer.Pending() {
			qp.armTimer()
		}
		qp.charge()
	}
	qp.send(&qp.path, b.packets)
}

// extend adds at most allowed packets of one request to the burst.
func (qp *QP) extend(b *burst, allowed int) progress {
	r := &qp.requester
	room := b.room(qp.payloadLimit())
	if room <= 0 {
		return full
	}
	w := r.cursor
	if w == nil {
		switch {
		case qp.attr.State != ib.RTS:
			return idle
		case r.count >= maxOutstanding:
			return blocked
		}
		if w = qp.fetch(); w == nil {
			return idle
		}
	}
	switch {
	case w.status != ib.Success:
		return blocked
	case !w.started && qp.attr.State != ib.RTS:
		return idle
	case !w.started && w.Fence && (r.reads > 0 || w.local() && w != r.head):
		return blocked
	case w.local():
		return qp.runLocal(b, w)
	case allowed <= 0:
		qp.awaitBudget()
		return blocked
	case w.awaitsResponse():
		if r.reads >= max(int(qp.attr.MaxReads), 1) {
			return blocked
		}
		qp.addQuery(b, w)
	case qp.Type == ib.UD:
		qp.addDatagram(b, w)
	default:
		qp.addPayload(b, w, min(room, allowed))
	}
	if w.status != ib.Success {
		return blocked
	}
	w.started = true
	if r.next == w.end {
		r.cursor = w.following
	}
	return advancing
}

// runLocal carries out a request that sends nothing, once.
func (qp *QP) runLocal(b *burst, w *work) progress {
	if !w.started {
		if len(b.packets) > 0 {
			return full // the requests before it may yet fail
		}
		w.started = true
		if w.Opcode == ib.BindWindow {
			if reason, ok := qp.bind(&w.More().Bind); !ok {
				w.fail(ib.BindError, ib.NoViolation, reason)
				return blocked
			}
		} else if reason, ok := qp.invalidate(qp.Domain, w.Invalidate); !ok {
			w.fail(ib.LocalQPError, ib.BadKey, reason)
			return blocked
		}
	}
	qp.requester.cursor = w.following
	return advancing
}

// payload returns length bytes of a request from offset on, which the burst's read will fill.
func (qp *QP) payload(b *burst, w *work, offset, length int) []byte {
	if len(w.SGEs) == 0 || length == 0 {
		return w.Inline[offset : offset+length]
	}
	data := b.reserve(length)
	spans, denied := qp.spread(b.spans, qp.bufferOf(w), uint64(offset), data)
	if denied != nil {
		w.fail(ib.LocalProtectionError, denied.violation, denied.reason)
		return nil
	}
	return b.adopt(qp.Domain.Space, spans, data, source{w, len(b.packets), qp.requester.next})
}

// addPayload adds at most limit packets of a send or a write.
func (qp *QP) addPayload(b *burst, w *work, limit int) {
	r := &qp.requester
	count, offset := min(limit, int(w.end-r.next)), int(r.next-w.first)*qp.mtu
	data := qp.payload(b, w, offset, min(count*qp.mtu, int(w.length)-offset))
	if w.status != ib.Success {
		return
	}
	operations := &segments[w.Opcode]
	for range count {
		first, last, size := r.next == w.first, r.next+1 == w.end, min(qp.mtu, len(data))
		p := b.add(qp.service.Opcode(operations.pick(first, last)), qp.attr.DestQPN, r.psn(r.next), data[:size])
		data, p.SRQ = data[size:], w.SRQ
		if first {
			p.VA, p.RKey, p.Length = w.RemoteAddr, w.RKey, w.length
		}
		if last {
			p.Immediate, p.Invalidate = w.Immediate, w.Invalidate
			p.Solicited, p.AckReq = w.Solicited && w.Opcode != ib.Write, qp.Type != ib.UC
		}
		r.next++
	}
}

// segmentation is the operations of a message's packets.
type segmentation struct{ first, middle, last, only roce.Operation }

var segments = [...]segmentation{
	ib.Send:           {roce.SendFirst, roce.SendMiddle, roce.SendLast, roce.SendOnly},
	ib.SendImmediate:  {roce.SendFirst, roce.SendMiddle, roce.SendLastImmediate, roce.SendOnlyImmediate},
	ib.SendInvalidate: {roce.SendFirst, roce.SendMiddle, roce.SendLastInvalidate, roce.SendOnlyInvalidate},
	ib.Write:          {roce.WriteFirst, roce.WriteMiddle, roce.WriteLast, roce.WriteOnly},
	ib.WriteImmediate: {roce.WriteFirst, roce.WriteMiddle, roce.WriteLastImmediate, roce.WriteOnlyImmediate},
	ib.Read:           {roce.ReadResponseFirst, roce.ReadResponseMiddle, roce.ReadResponseLast, roce.ReadResponseOnly},
}

func (s *segmentation) pick(first, last bool) roce.Operation {
	switch {
	case first && last:
		return s.only
	case first:
		return s.first
	case last:
		return s.last
	}
	return s.middle
}

// addQuery adds one request that awaits a response: an atomic, a flush, or a chunk of a read.
func (qp *QP) addQuery(b *burst, w *work) {
	r := &qp.requester
	p := b.add(0, qp.attr.DestQPN, r.psn(r.next), nil)
	p.VA, p.RKey, p.SRQ, p.AckReq = w.RemoteAddr, w.RKey, w.SRQ, true
	end := r.chunkEnd(w, r.next)
	var operation roce.Operation
	switch w.Opcode {
	case ib.Read:
		offset := int(r.next-w.first) * qp.mtu
		operation, p.VA = roce.ReadRequest, p.VA+uint64(offset)
		p.Length = uint32(min(int(end-r.next)*qp.mtu, int(w.length)-offset))
	case ib.CompareSwap:
		operation, p.SwapAdd, p.Compare = roce.CompareSwap, w.SwapAdd, w.Compare
	case ib.FetchAdd:
		operation, p.SwapAdd = roce.FetchAdd, w.SwapAdd
	case ib.AtomicWrite:
		operation, p.Length, p.Payload = roce.AtomicWrite, atomicSize, w.Inline
	default:
		detail := w.More()
		operation, p.Length, p.Placement, p.Selectivity = roce.Flush, detail.FlushLength, detail.Placement, detail.Selectivity
	}
	p.Opcode = qp.service.Opcode(operation)
	r.next = end
	r.reads++
}

// chunkEnd returns the end of the read request that covers s. The boundaries are
// fixed, so that a retry never reaches beyond the request that the responder saw.
func (r *requester) chunkEnd(w *work, s sequence) sequence {
	return min(w.end, s+r.readChunk-(s-w.first)%r.readChunk)
}
