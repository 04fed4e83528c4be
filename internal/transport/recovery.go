package transport

import (
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	timeoutUnit = 4096 * time.Nanosecond
	// minNetworkTimeout allows for a peer that is a process, and waits for a processor.
	minNetworkTimeout = 16 * time.Millisecond
	// firstProbe is how soon, at the earliest, a requester on a network resends a few packets, in
	// case the end of a burst was lost. Probes back off, and do not count as retries.
	firstProbe = 2 * time.Millisecond
	// patience is how long an endless wait lasts before it is explained.
	patience = 3 * time.Second
	// endlessRetries is the rnr_retry that never runs out.
	endlessRetries = 7
)

// recovery is a requester's state for going back after a loss.
type recovery struct {
	retries, rnrRetries uint8
	probe               time.Duration
	// rewound says that nothing has been acknowledged since the requester last went back.
	rewound bool
	// notReady is the RNR NAK in the current run of responses, if any.
	notReady         roce.Syndrome
	awaitingReceiver bool
	refusedSince     clock.Time
	explained        bool
}

func (qp *QP) renewRetries() {
	r := &qp.requester
	r.recovery = recovery{retries: qp.attr.RetryCount, rnrRetries: qp.attr.RNRRetry, refusedSince: clock.Never}
	if r.pacer != nil && qp.attr.RetryCount > 0 {
		r.probe = max(firstProbe, 3*r.answerTime)
	}
}

func (qp *QP) timeout() time.Duration {
	d := qp.engine.Scale(qp.Owner, timeoutUnit<<qp.attr.Timeout)
	if qp.requester.pacer != nil {
		return max(d, minNetworkTimeout)
	}
	return d
}

func (qp *QP) probing() bool {
	probe := qp.requester.probe
	return probe > 0 && probe < qp.timeout()
}

func (qp *QP) armTimer() {
	r := &qp.requester
	if !r.rewound {
		r.waitingSince = qp.engine.clock.Now()
	}
	switch {
	case qp.attr.Timeout == 0:
		r.timer.Set(qp.engine.Scale(qp.Owner, patience))
	case qp.probing():
		r.timer.Set(r.probe)
	default:
		r.timer.Set(qp.timeout())
	}
}

// afterResponses acts on a run of responses that acknowledged some packets.
func (qp *QP) afterResponses(acknowledged int, resend bool) {
	r := &qp.requester
	notReady := r.notReady
	r.notReady = 0
	if acknowledged > 0 {
		if r.awaitingReceiver {
			r.blocked = true
		} else if !r.rewound || !r.lossy {
			r.noteAnswer(qp.engine.clock.Now())
		}
		qp.renewRetries()
		r.widen(acknowledged)
		if r.acked > r.next {
			r.seek()
		}
		if r.timer.Clear(); r.acked < r.next {
			qp.armTimer()
		}
		qp.unblock()
	}
	switch {
	case r.awaitingReceiver || r.acked == r.high:
	case notReady != 0:
		qp.awaitReceiver(notReady)
	case resend && !r.rewound:
		r.narrow()
		qp.rewind()
	}
	qp.charge()
}

// rewind goes back to the first unacknowledged packet.
func (qp *QP) rewind() {
	r := &qp.requester
	r.seek()
	r.rewound, r.unblocked = true, true
	r.timer.Clear()
	qp.charge()
	qp.enqueue(&qp.engine.backlog)
}

// awaitReceiver waits as an RNR NAK asks.
func (qp *QP) awaitReceiver(nak roce.Syndrome) {
	r, e := &qp.requester, qp.engine
	r.seek()
	w, now := r.cursor, e.clock.Now()
	r.refusedSince = min(r.refusedSince, now)
	switch {
	case r.rnrRetries == 0:
		w.fail(ib.RNRRetryExceeded, ib.NoViolation, ib.Because("QP %#x had no receive posted, and rnr_retry is %d", qp.attr.DestQPN, qp.attr.RNRRetry).
			Hint("Post receives before the peer may send, or raise rnr_retry."))
		return
	case r.rnrRetries != endlessRetries:
		r.rnrRetries--
	case !r.explained && now.Sub(r.refusedSince) >= e.Scale(qp.Owner, patience):
		r.explained = true
		qp.tell(ib.SeverityError, ib.Because("%s is stuck: QP %#x has had no receive posted for %v, and rnr_retry=7 waits for ever",
			qp.name(w), qp.attr.DestQPN, patience).Hint("Post a receive at the peer."))
	}
	// The peer is alive, and little is worth sending until it has a receive.
	r.retries, r.awaitingReceiver, r.rewound, r.window = qp.attr.RetryCount, true, false, minWindow
	r.timer.Set(e.Scale(qp.Owner, nak.RNRDelay()))
}

// expire serves the requester's timer.
func (qp *QP) expire() {
	r := &qp.requester
	switch peer := qp.localPeer(); {
	case r.awaitingReceiver, r.meter != nil:
		r.awaitingReceiver = false
		qp.Ring()
	case r.head == nil:
	case peer != nil && len(peer.responder.replies) > 0:
		// The peer has the request and waits for its turn; our own load is no reason to give up.
		qp.armTimer()
	case qp.attr.Timeout == 0:
		cause := qp.explainSilence()
		qp.tell(ib.SeverityError, within(cause, "%s is stuck, and timeout=0 waits for ever", qp.name(r.head)))
	case qp.probing() && r.reads > 0 && !r.lossy:
		// A repeated read costs its whole length again, and fails the QP on
		// Linux's Soft-RoCE if it follows an empty request. It takes more than a guess.
		r.probe = 0
		qp.armTimer()
	case qp.probing():
		r.probe *= 2
		r.stall()
		qp.rewind()
	case r.retries == 0:
		qp.Port.Counters.Timeouts++
		r.head.fail(ib.RetryExceeded, ib.NoViolation, qp.explainSilence())
		qp.retire()
	default:
		qp.Port.Counters.Timeouts++
		r.retries--
		r.narrow()
		r.stall()
		qp.rewind()
	}
}
