package transport

import (
	"encoding/binary"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// takeResponses serves a run of acknowledgements and responses for one requester.
func (qp *QP) takeResponses(packets []roce.Packet) {
	r := &qp.requester
	before, resend := r.acked, false
	qp.engine.landing.space = qp.Domain.Space
	for i := range packets {
		p := &packets[i]
		s := r.acked + sequence(p.PSN.Sub(r.psn(r.acked)))
		if p.Opcode.Operation() == roce.Acknowledge {
			countNak(&qp.Port.Counters.NaksReceived, p.Syndrome)
		}
		if s < r.acked || s >= r.high {
			continue
		}
		if p.Opcode.Operation() == roce.Acknowledge && p.Syndrome.IsAck() {
			resend = qp.acknowledge(s+1) != nil && r.acked <= s || resend
			continue
		}
		// Whatever else arrives acknowledges the requests before its own.
		switch w := qp.acknowledge(s); {
		case r.acked < s:
			resend = true
		case p.Opcode.Operation() == roce.Acknowledge:
			resend = qp.takeNak(w, p.Syndrome) || resend
		default:
			qp.takeResult(w, p)
		}
	}
	if !qp.land() {
		return
	}
	qp.afterResponses(int(r.acked-before), resend)
	qp.retire()
}

// acknowledge moves acked towards limit, but not over a request whose response
// is missing. It returns the request at which it stopped, or nil if there is none.
func (qp *QP) acknowledge(limit sequence) *work {
	r := &qp.requester
	for w := r.oldestUnacked(); w != nil; w = w.following {
		r.unacked = w
		if w.end <= r.acked && w.status == ib.Success {
			continue
		}
		if w.awaitsResponse() || w.status != ib.Success {
			return w
		}
		if r.acked = min(w.end, limit); w.end > limit {
			return w
		}
	}
	return nil
}

func (r *requester) oldestUnacked() *work {
	if r.unacked != nil {
		return r.unacked
	}
	return r.head
}

// takeResult serves the response that the request w awaits next.
func (qp *QP) takeResult(w *work, p *roce.Packet) {
	r, l := &qp.requester, &qp.engine.landing
	offset := int(r.acked-w.first) * qp.mtu
	data, due := p.Payload, min(qp.mtu, int(w.length)-offset)
	if !w.fetchesData() {
		due = 0
	}
	isAtomic := p.Opcode.Operation() == roce.AtomicAcknowledge
	if isAtomic {
		data = binary.NativeEndian.AppendUint64(w.Inline[:0], p.Original)
		w.Inline = data[:0]
	}
	switch {
	case w.status != ib.Success:
		return
	case !w.awaitsResponse() || w.atomic() != isAtomic:
		w.fail(ib.BadResponse, ib.NoViolation, ib.Because("the peer answered it with a packet of the kind %v", p.Opcode))
		return
	case len(data) != due:
		w.fail(ib.BadResponse, ib.NoViolation, ib.Because("a response has %d bytes where a path MTU of %d calls for %d", len(data), qp.mtu, due).
			Hint(equalMTUs))
		return
	}
	spans, denied := qp.spread(l.spans, qp.bufferOf(w), uint64(offset), data)
	if denied != nil {
		w.fail(ib.LocalProtectionError, denied.violation, denied.reason)
		return
	}
	l.adopt(spans, origin{work: w}, r.acked+1 == w.end)
	if r.acked+1 == r.chunkEnd(w, r.acked) && r.acked < r.next {
		r.reads--
	}
	r.acked++
}

// takeNak serves a NAK of the oldest unacknowledged packet, and reports whether to send again at once.
func (qp *QP) takeNak(w *work, syndrome roce.Syndrome) (resend bool) {
	status := ib.RemoteOperationError
	switch {
	case syndrome == roce.NakSequence:
		return true
	case syndrome.IsRNR():
		qp.requester.notReady = syndrome
		return false
	case syndrome == roce.NakInvalidRequest:
		status = ib.RemoteInvalidRequest
	case syndrome == roce.NakRemoteAccess:
		status = ib.RemoteAccessError
	}
	violation, reason := qp.explainNak(w, syndrome)
	w.fail(status, violation, reason)
	return false
}

func countNak(naks *link.Naks, syndrome roce.Syndrome) {
	switch {
	case syndrome.IsAck():
	case syndrome.IsRNR():
		naks.RNR++
	case syndrome == roce.NakSequence:
		naks.Sequence++
	case syndrome == roce.NakInvalidRequest:
		naks.InvalidRequest++
	case syndrome == roce.NakRemoteAccess:
		naks.RemoteAccess++
	default:
		naks.RemoteOperation++
	}
}

// retire completes the finished requests at the head of the queue.
func (qp *QP) retire() {
	r := &qp.requester
	r.unacked = nil
	var released uint32
	for r.head != nil && r.head.finished(r.acked) {
		qp.completeSend(r.takeHead())
		released++
	}
	if released > 0 {
		qp.Sends.ReleaseSends(released)
		qp.unblock()
	}
	switch w := r.head; {
	case w != nil && w.status != ib.Success:
		qp.failSend()
	case r.draining && (w == nil || !w.started):
		r.draining = false
		if qp.attr.NotifyDrained {
			qp.Raise(ib.EventSQDrained)
		}
	}
}

// unblock gives a requester that waited for an acknowledgement another turn.
func (qp *QP) unblock() {
	if r := &qp.requester; r.blocked {
		r.blocked, r.unblocked = false, true
		qp.enqueue(&qp.engine.backlog)
	}
}

func (qp *QP) completeSend(w *work) {
	e := qp.engine
	qp.Port.Counters.Sends[w.status]++
	if w.seal != nil && w.status == ib.Success {
		e.auditOf(qp.Owner).holdSeal(w.seal)
	}
	if w.Signaled || w.status != ib.Success {
		e.completion = ib.Completion{ID: w.ID, QPN: qp.QPN, Status: w.status, Opcode: w.Opcode, Violation: w.violation, Length: w.length}
		qp.SendCQ.add(&e.completion)
	}
	e.recycle(w)
}
