package transport

import (
	"fmt"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// A receive posted on a failed QP rings no doorbell, so such QPs are polled, ever more slowly.
	firstFailedPoll = time.Millisecond
	lastFailedPoll  = 128 * time.Millisecond
	failedPerPoll   = 256
)

// failedQPs is the QPs in the error state.
type failedQPs struct {
	qps      fifo[*QP]
	timer    *clock.Timer
	interval time.Duration
}

func (e *Engine) pollFailed() {
	f := &e.failed
	for range min(f.qps.len(), failedPerPoll) {
		qp := f.qps.pop()
		if qp.polled = qp.attr.State == ib.Error; qp.polled {
			f.qps.push(qp)
			qp.Ring()
		}
	}
	if f.qps.len() > 0 {
		f.interval = min(2*f.interval, lastFailedPoll)
		f.timer.Set(f.interval)
	}
}

// Fail moves the QP to the error state for a reason outside the transport, and raises the fatal event.
func (qp *QP) Fail(reason ib.Reason) {
	if qp.attr.State == ib.Error || qp.attr.State == ib.Reset {
		return
	}
	qp.responder.forgetAnswers()
	qp.Raise(ib.EventQPFatal)
	qp.failWith(ib.SeverityError, within(reason, "the QP failed"))
}

// Abort moves the QP to the error state without an event or a finding of its own, because its device has failed.
func (qp *QP) Abort(reason ib.Reason) {
	qp.responder.forgetAnswers()
	qp.failWith(ib.SeverityLog, reason)
}

// failSend fails the QP because of the request at the head of its queue.
func (qp *QP) failSend() {
	w := qp.requester.takeHead()
	reason := within(*w.reason, "%s failed with %v", qp.name(w), w.status)
	reason.Text += qp.SendCQ.substitution(&ib.Completion{Status: w.status, Violation: w.violation})
	qp.completeSend(w)
	qp.Sends.ReleaseSends(1)
	qp.failWith(ib.SeverityError, reason)
}

// reject fails the QP because of a request from its peer. from is the request's path, if known.
func (qp *QP) reject(refused *refusal, from *link.Path) {
	r := &qp.responder
	r.refused = refused
	// A kernel destroys a process's QPs before its pages are freed, so their peers only time out.
	if qp.Type.Reliable() && !qp.Owner.Vanished && refused.nak != roce.Ack {
		qp.nak(refused.nak)
	}
	if qp.attr.State == ib.Error {
		return
	}
	severity := ib.SeverityError
	if refused.status != ib.Success && refused.status != ib.Flushed && r.receive.held {
		qp.failWith(severity, qp.failReceive(refused))
		return
	}
	switch refused.nak {
	case roce.NakRemoteAccess:
		qp.Raise(ib.EventQPAccessError)
	case roce.NakInvalidRequest:
		qp.Raise(ib.EventQPRequestError)
	default:
		qp.Raise(ib.EventQPFatal)
	}
	if from != nil && sameAudience(from.Sender, qp.Owner) {
		severity = ib.SeverityLog // the requester will tell, and name its request
	}
	qp.failWith(severity, within(refused.reason, "a request from QP %#x was refused", qp.attr.DestQPN))
}

// failReceive completes the held receive with an error, and says so in words.
func (qp *QP) failReceive(refused *refusal) ib.Reason {
	h, c := &qp.responder.receive, &qp.engine.completion
	*c = ib.Completion{Status: refused.status, Violation: refused.violation}
	reason := within(refused.reason, "receive %s failed with %v", qp.identify(h.ID), refused.status)
	// An XRC SRQ may have been destroyed, with its CQ, while a target held one of its receives.
	if cq := qp.releaseReceive(c); h.srq == nil || !h.srq.closed {
		qp.completeReceive(cq, c)
		reason.Text += cq.substitution(&ib.Completion{Status: refused.status, Violation: refused.violation, Receive: true})
	}
	return reason
}

// substitution returns a remark for an explanation, if the program will see another status than the true one.
func (cq *CQ) substitution(c *ib.Completion) string {
	if ring, ok := cq.Ring.(Substituter); ok && ring.Substitute(c) != c.Status {
		return fmt.Sprintf(" (this device reports it as %v)", ring.Substitute(c))
	}
	return ""
}

func (qp *QP) failWith(severity ib.Severity, reason ib.Reason) {
	qp.lastError = reason
	switch flushed := qp.enterError(); {
	case flushed == 1:
		reason.Text += ". 1 later request was flushed"
	case flushed > 1:
		reason.Text += fmt.Sprintf(". %d later requests were flushed", flushed)
	}
	qp.tell(severity, reason)
}

// enterError moves the QP to the error state, and returns how many requests that flushed.
func (qp *QP) enterError() (flushed int) {
	e, r := qp.engine, &qp.requester
	// The rings of a QP in RESET may hold anything: mlx4's look full until INIT.
	if qp.attr.State == ib.Error || qp.attr.State == ib.Reset {
		return 0
	}
	qp.attr.State = ib.Error
	qp.stopRequester()
	qp.Changed(ib.Error)
	for ; r.head != nil; flushed++ {
		qp.flushSend(r.takeHead())
	}
	if flushed > 0 {
		qp.Sends.ReleaseSends(uint32(flushed))
	}
	if qp.responder.receive.held {
		qp.failReceive(&refusal{status: ib.Flushed})
		flushed++
	}
	flushed += qp.flushPosted(int(qp.Capacities.SendDepth + qp.Capacities.ReceiveDepth))
	if qp.SRQ != nil {
		qp.Raise(ib.EventLastWQE)
	}
	if !qp.polled {
		qp.polled = true
		e.failed.qps.push(qp)
	}
	e.failed.interval = firstFailedPoll
	e.failed.timer.Set(firstFailedPoll)
	return flushed
}

func (qp *QP) flushSend(w *work) {
	w.status, w.violation = ib.Flushed, ib.NoViolation
	qp.completeSend(w)
}

// flushPosted flushes at most limit entries of the QP's rings, and returns how many.
func (qp *QP) flushPosted(limit int) (flushed int) {
	for qp.Sends != nil && flushed < limit {
		w := qp.nextPosted()
		if w == nil {
			break
		}
		qp.flushSend(w)
		flushed++
	}
	if flushed > 0 {
		qp.Sends.ReleaseSends(uint32(flushed))
	}
	c := &qp.engine.completion
	for ; qp.Receives != nil && flushed < limit && qp.claimReceive(nil) != noReceive; flushed++ {
		*c = ib.Completion{Status: ib.Flushed}
		qp.completeReceive(qp.releaseReceive(c), c)
	}
	return flushed
}
