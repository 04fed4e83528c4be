package transport

import (
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	firstFailedPoll = time.Millisecond
	lastFailedPoll  = 128 * time.Millisecond
	failedPerPoll   = 256
)

// failedQPs polls the QPs in the error state, ever more slowly, since a receive that is posted rings no doorbell.
type failedQPs struct {
	qps      fifo.Queue[*QP]
	timer    *clock.Timer
	interval time.Duration
}

func (f *failedQPs) add(qp *QP) {
	if !qp.polled {
		qp.polled = true
		f.qps.Push(qp)
	}
	f.interval = firstFailedPoll
	f.timer.Set(f.interval)
}

func (f *failedQPs) poll() {
	for range min(f.qps.Len(), failedPerPoll) {
		qp := f.qps.Pop()
		qp.polled = qp.attr.State == ib.Error
		if qp.polled {
			f.qps.Push(qp)
			qp.Ring()
		}
	}
	if f.qps.Len() > 0 {
		f.interval = min(2*f.interval, lastFailedPoll)
		f.timer.Set(f.interval)
	}
}

// Fail moves the QP to the error state for a reason outside the transport, and raises the fatal event.
func (qp *QP) Fail(reason ib.Reason) {
	if qp.attr.State == ib.Error || qp.attr.State == ib.Reset {
		return
	}
	qp.responder.replies.clear()
	qp.Raise(ib.EventQPFatal)
	qp.failWith(ib.SeverityError, within(reason, "the QP failed"))
}

// Abort moves the QP to the error state without an event or a finding of its own, because its device has failed.
func (qp *QP) Abort(reason ib.Reason) {
	qp.responder.replies.clear()
	qp.failWith(ib.SeverityLog, reason)
}

// reject fails the QP because of a request from its peer. from is the request's path, if known.
func (qp *QP) reject(refused *refusal, from *link.Path) {
	r := &qp.responder
	r.refuse(refused)
	if qp.attr.State == ib.Error {
		return
	}
	// An error that a receive reports raises no event.
	if refused.status != ib.Success && refused.status != ib.Flushed && r.receiver.held {
		qp.failWith(ib.SeverityError, r.receiver.fail(refused))
		return
	}
	severity := ib.SeverityError
	// A QP that is connected to itself flushes its request before the NAK comes.
	if from != nil && sameAudience(from.Sender, qp.Owner) && from.SenderQP != qp.QPN && refused.status == ib.Success {
		severity = ib.SeverityLog // the requester will tell, and name its request
	}
	switch precise := !qp.Quirks.OnlyFatalEvents; {
	case precise && refused.nak == roce.NakRemoteAccess:
		qp.Raise(ib.EventQPAccessError)
	case precise && refused.nak == roce.NakInvalidRequest:
		qp.Raise(ib.EventQPRequestError)
	default:
		qp.Raise(ib.EventQPFatal)
	}
	qp.failWith(severity, within(refused.reason, "a request from QP %#x was refused", qp.attr.DestQPN))
}

func (qp *QP) failWith(severity ib.Severity, reason ib.Reason) {
	qp.lastError = reason
	flushed := qp.enterError()
	qp.watch.notice(Incident{Kind: QPFailed, Reason: reason, Severity: severity, Flushed: flushed})
}

// failSend follows the completion of a send that has failed.
func (qp *QP) failSend(reason ib.Reason) {
	if !qp.Quirks.HasSQE || qp.Type != ib.UC && qp.Type != ib.UD {
		qp.failWith(ib.SeverityError, reason)
		return
	}
	qp.attr.State, qp.lastError, qp.draining, qp.blocked = ib.SQE, reason, false, false
	qp.Changed(ib.SQE)
	flushed := qp.flushSends(int(qp.Capacities.SendDepth))
	// The PSNs of the packets that were never sent go to the requests after the recovery.
	qp.outstanding.assigned = qp.outstanding.next
	qp.requester.unsignalled = 0 // the failure's completion frees their slots
	qp.watch.notice(Incident{Kind: QPFailed, Reason: reason, Severity: ib.SeverityError, Flushed: flushed})
}

// enterError moves the QP to the error state, and returns how many requests that flushed.
func (qp *QP) enterError() (flushed int) {
	// The rings of a QP in RESET may hold anything, since providers set them up on the move to INIT.
	if qp.attr.State == ib.Error || qp.attr.State == ib.Reset {
		return 0
	}
	qp.attr.State = ib.Error
	qp.stopSending()
	qp.responder.dropPostponed()
	if qp.hidden {
		qp.abortReceive()
		return 0
	}
	qp.Changed(ib.Error)
	flushed = qp.flushPosted(int(qp.Capacities.SendDepth + qp.Capacities.ReceiveDepth))
	if qp.SRQ != nil {
		qp.Raise(ib.EventLastWQE)
	}
	qp.engine.failed.add(qp)
	return flushed
}

// flushPosted flushes what has been taken from the QP's rings, and at most limit more entries of each.
// It returns how many that made.
func (qp *QP) flushPosted(limit int) int {
	return qp.flushSends(limit) + qp.responder.receiver.flush(limit)
}

func (qp *QP) flushSends(limit int) int {
	if qp.Sends == nil {
		return 0
	}
	return qp.completer.flush(qp.requester.nextPosted, limit)
}
