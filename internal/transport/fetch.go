package transport

import (
	"github.com/rxed-project/rxed/internal/ib"
)

const atomicSize = 8

// work is a send request between its ring and its completion.
type work struct {
	ib.SendRequest
	following *work
	// first and end bound its PSNs. A request that sends nothing has none.
	first, end sequence
	length     uint32
	started    bool

	status    ib.Status
	violation ib.Violation
	reason    *ib.Reason
	// seal is the payload's fingerprint under --strict.
	seal *seal
}

func (w *work) local() bool { return w.Opcode == ib.BindWindow || w.Opcode == ib.LocalInvalidate }

func (w *work) atomic() bool { return w.Opcode == ib.CompareSwap || w.Opcode == ib.FetchAdd }

// fetchesData reports whether the response fills the request's buffer.
func (w *work) fetchesData() bool { return w.Opcode == ib.Read || w.atomic() }

// awaitsResponse reports whether a plain acknowledgement cannot finish the request.
func (w *work) awaitsResponse() bool {
	return w.fetchesData() || w.Opcode == ib.Flush || w.Opcode == ib.AtomicWrite
}

func (w *work) finished(acked sequence) bool {
	return w.started && w.end <= acked && w.status == ib.Success
}

// fail makes the request complete with an error in its turn. The first error stands.
func (w *work) fail(status ib.Status, violation ib.Violation, reason ib.Reason) {
	if w.status == ib.Success {
		w.status, w.violation, w.reason = status, violation, &reason
	}
}

func (qp *QP) bufferOf(w *work) buffer {
	if w.fetchesData() {
		return buffer{qp.Domain, w.SGEs, ib.LocalWrite, "result buffer"}
	}
	return buffer{qp.Domain, w.SGEs, 0, "send buffer"}
}

// nextPosted returns the next request, or nil. A device looks at its ring only when the doorbell
// rings, so requests that were posted before RTS wait for a later one.
func (qp *QP) nextPosted() *work {
	r := &qp.requester
	if r.early.len() == 0 {
		return qp.takeFromRing()
	}
	if !r.doorbell && qp.attr.State != ib.Error {
		w := qp.takeFromRing()
		if w == nil {
			return nil
		}
		r.early.push(w)
		r.doorbell = true
	}
	return r.early.pop()
}

func (qp *QP) takeFromRing() *work {
	e := qp.engine
	if e.spareWork == nil {
		e.spareWork = new(work)
	}
	w := e.spareWork
	if !qp.Sends.NextSend(&w.SendRequest) {
		return nil
	}
	e.spareWork, w.following = w.following, nil
	return w
}

// recycle keeps a finished request's storage for the next.
func (e *Engine) recycle(w *work) {
	w.Clear()
	request := w.SendRequest
	*w = work{}
	w.SendRequest = request
	w.following, e.spareWork = e.spareWork, w
}

// fetch takes a request from the ring, checks it and gives it its PSNs.
func (qp *QP) fetch() *work {
	w := qp.nextPosted()
	if w == nil {
		return nil
	}
	r := &qp.requester
	w.Signaled = w.Signaled || qp.SignalAll
	qp.validate(w)
	if intercept := qp.engine.Intercept; intercept != nil && w.status == ib.Success {
		if status := intercept(qp, &w.SendRequest); status != ib.Success {
			w.fail(status, ib.NoViolation, ib.Because("a fault rule asked for this status"))
		}
	}
	if qp.Owner.Strict() && w.status == ib.Success {
		qp.auditPost(w)
	}
	if r.unsignalled++; w.Signaled {
		r.unsignalled = 0
	}
	w.first = r.assigned
	switch {
	case w.status != ib.Success || w.local():
	case qp.Type == ib.UD || w.awaitsResponse() && w.Opcode != ib.Read:
		r.assigned++
	default:
		r.assigned += sequence(max(1, (int(w.length)+qp.mtu-1)/qp.mtu))
	}
	w.end = r.assigned
	if r.tail == nil {
		r.head = w
	} else {
		r.tail.following = w
	}
	r.tail, r.cursor = w, w
	r.count++
	return w
}

func (qp *QP) validate(w *work) {
	if reason, rejected := w.Rejection(); rejected {
		w.fail(w.More().Status, ib.NoViolation, reason)
		return
	}
	if !qp.supports(w.Opcode) {
		w.fail(ib.LocalQPError, ib.NoViolation, ib.Because("a %v QP cannot carry a %v", qp.Type, w.Opcode))
		return
	}
	if w.local() || w.Opcode == ib.Flush {
		w.SGEs, w.Inline = w.SGEs[:0], w.Inline[:0]
		return
	}
	length := lengthOf(w.SGEs) + uint64(len(w.Inline))
	w.length = uint32(length)
	switch {
	case len(w.Inline) > 0 && (len(w.SGEs) > 0 || w.fetchesData()):
		w.fail(ib.LocalQPError, ib.NoViolation, ib.Because("this %v cannot have inline data", w.Opcode))
	case length > uint64(qp.MaxMessage):
		w.fail(ib.LocalLengthError, ib.NoViolation, qp.tooLong(length))
	case qp.Type == ib.UD && length > uint64(qp.payloadLimit()):
		w.fail(ib.LocalLengthError, ib.NoViolation, ib.Because("the datagram has %d bytes, and the port's MTU is %d", length, qp.payloadLimit()).
			Hint("UD does not split messages; send smaller ones, or use RC."))
	case w.atomic() && length < atomicSize || w.Opcode == ib.AtomicWrite && len(w.Inline) != atomicSize:
		w.fail(ib.LocalLengthError, ib.NoViolation, ib.Because("an atomic needs a buffer of 8 bytes, and this one has %d", length))
	case w.fetchesData() && qp.attr.MaxReads == 0:
		w.fail(ib.LocalQPError, ib.NoReadsAllowed, ib.Because("the QP's max_rd_atomic is 0, so it may start no read or atomic").
			Hint("Set max_rd_atomic on the move to RTS, or initiator_depth in rdma_conn_param."))
	case w.fetchesData():
		// The buffer is looked at when the response comes, by which time the responder has acted.
	default:
		if denied := qp.check(qp.bufferOf(w)); denied != nil {
			w.fail(ib.LocalProtectionError, denied.violation, denied.reason)
		}
	}
	if w.atomic() {
		w.length = atomicSize
	}
}

func (qp *QP) tooLong(length uint64) ib.Reason {
	return ib.Because("the message has %d bytes or more, and the limit on %s is %d", length, qp.Port.Name, qp.MaxMessage).
		Hint("Take max_msg_sz from ibv_query_port, and split longer messages.")
}

func (qp *QP) supports(opcode ib.Opcode) bool {
	switch opcode {
	case ib.Send, ib.SendImmediate:
		return true
	case ib.Write, ib.WriteImmediate, ib.BindWindow, ib.LocalInvalidate:
		return qp.Type != ib.UD
	case ib.Read, ib.CompareSwap, ib.FetchAdd, ib.SendInvalidate, ib.Flush, ib.AtomicWrite:
		return qp.Type.Reliable()
	}
	return false
}

// payloadLimit returns the most bytes that one packet carries.
func (qp *QP) payloadLimit() int {
	if qp.Type == ib.UD {
		return qp.Port.MTU().Bytes()
	}
	return qp.mtu
}
