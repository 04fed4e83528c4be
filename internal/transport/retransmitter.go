package transport

import (
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport/congestion"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// timeoutUnit, doubled as often as the timeout attribute says, is the local ACK time-out.
	timeoutUnit = 4096 * time.Nanosecond
	// patience is how long an endless wait lasts before it is pointed out.
	patience = 3 * time.Second
	// endlessRetries is the rnr_retry that never runs out.
	endlessRetries = 7
)

// retransmitter holds the timer and the retry counters of a reliable requester. After a loss it goes back
// to the first unacknowledged packet. On a network it also probes: it goes back before the time-out, in
// case the end of a burst was lost. Probes back off, and do not count as retries.
type retransmitter struct {
	*qpContext
	sends      *outstanding
	timer      *clock.Timer
	congestion congestion.Controller
	roundTrip  congestion.RoundTrip
	// lossy says that a NAK or a time-out has shown the path to lose packets.
	lossy bool
	attempt
}

// attempt is the retransmitter's state since a packet was last acknowledged.
type attempt struct {
	retries, rnrRetries uint8
	// probes counts those sent. probing is off once only the time-out can tell.
	probes  uint8
	probing bool
	// rewound says that the requester has gone back, so that NAKs of the packets before that say nothing new.
	rewound bool
	// awaitingReceiver says that the timer runs for an RNR NAK. The first such NAK came at notReadySince.
	awaitingReceiver bool
	notReadySince    clock.Time
	noticed          bool
}

func (r *retransmitter) start(controller congestion.Controller, roundTrip congestion.RoundTrip) {
	r.congestion, r.roundTrip = controller, roundTrip
	r.renew()
}

func (r *retransmitter) stop() {
	r.timer.Stop()
	r.roundTrip.Close()
}

func (r *retransmitter) renew() {
	r.attempt = attempt{
		retries: r.attr.RetryCount, rnrRetries: r.attr.RNRRetry, probing: r.attr.RetryCount > 0,
		notReadySince: clock.Never,
	}
}

// wait returns how long to wait for an acknowledgement, and whether only a probe follows then.
func (r *retransmitter) wait() (d time.Duration, probe bool) {
	if r.attr.Timeout == 0 {
		return r.shared.Scale(r.Owner, patience), false
	}
	timeout := r.roundTrip.Timeout(r.shared.Scale(r.Owner, timeoutUnit<<r.attr.Timeout))
	d = r.roundTrip.Probe() << r.probes
	if r.probing && d > 0 && d < timeout {
		return d, true
	}
	return timeout, false
}

func (r *retransmitter) arm() {
	d, _ := r.wait()
	r.timer.Set(d)
}

// sent reports a burst by its first packet, and says whether that has been sent before.
func (r *retransmitter) sent(first sequence, repeated bool) {
	r.roundTrip.Sent(int64(first), repeated)
	r.congestion.SetInFlight(r.sends.inFlight())
	if !r.timer.Pending() {
		r.arm()
	}
}

// hear acts on a run of responses, and reports whether there are packets to send again.
func (r *retransmitter) hear(f feedback) (resend bool) {
	sends := r.sends
	if f.acknowledged > 0 {
		resend = r.awaitingReceiver
		r.renew()
		r.roundTrip.Acknowledged(int64(sends.acked))
		r.congestion.Acknowledged(f.acknowledged)
		if sends.acked > sends.next {
			sends.rewind()
		}
		r.timer.Clear()
		if sends.acked < sends.next {
			r.arm()
		}
	}
	switch {
	case r.awaitingReceiver || sends.acked == sends.high:
	case f.notReady != 0:
		r.awaitReceiver(f.notReady)
	case f.lost && !r.rewound:
		r.noteLoss()
		r.rewind()
		resend = true
	}
	r.congestion.SetInFlight(sends.inFlight())
	return resend
}

func (r *retransmitter) noteLoss() {
	r.lossy = true
	r.congestion.Signal(congestion.Loss)
}

func (r *retransmitter) rewind() {
	r.sends.rewind()
	r.rewound = true
	r.timer.Clear()
	r.congestion.SetInFlight(0)
	if r.lossy {
		// Until a path has lost a packet, the ACK that follows a probe is taken for that of the original.
		r.roundTrip.Resending()
	}
}

// awaitReceiver waits as an RNR NAK asks.
func (r *retransmitter) awaitReceiver(nak roce.Syndrome) {
	r.sends.rewind()
	r.roundTrip.Refused()
	w := r.sends.cursor
	r.notReadySince = min(r.notReadySince, r.now())
	switch {
	case r.rnrRetries == 0:
		reason := because(ib.IDNoReceive, "QP %#x had no receive posted, and rnr_retry is %d", r.attr.DestQPN,
			r.attr.RNRRetry)
		w.Fail(ib.RNRRetryExceeded, reason.Hint("Post receives before the peer may send, or raise rnr_retry."))
		return
	case r.rnrRetries != endlessRetries:
		r.rnrRetries--
	case !r.noticed && r.now().Sub(r.notReadySince) >= r.shared.Scale(r.Owner, patience):
		r.noticed = true
		r.watch.notice(Incident{Kind: EndlessRNRWait, WQE: w})
	}
	// The peer is alive, and little is worth sending until it has a receive.
	r.retries, r.awaitingReceiver, r.rewound = r.attr.RetryCount, true, false
	r.congestion.Signal(congestion.NotReady)
	r.timer.Set(r.shared.Scale(r.Owner, nak.RNRDelay()))
}

// pause waits for a DC target that is busy, which uses up no retry.
func (r *retransmitter) pause(d time.Duration) {
	r.renew()
	r.awaitingReceiver = true
	r.timer.Set(d)
}

// expire serves the timer, and reports whether there are packets to send again.
// The time up to held does not count, since the packets or their responses were then known to be on their way.
func (r *retransmitter) expire(held clock.Time) (resend bool) {
	if r.awaitingReceiver {
		r.awaitingReceiver = false
		return true
	}
	w := r.sends.head
	wait, probe := r.wait()
	left := max(held, r.roundTrip.QueuedUntil()).Add(wait).Sub(r.now())
	switch {
	case w == nil:
	case left > 0:
		r.timer.Set(left)
	case r.attr.Timeout == 0:
		r.congestion.Signal(congestion.Silence)
		r.congestion.SetInFlight(r.sends.inFlight())
		r.watch.notice(Incident{Kind: EndlessAckWait, WQE: w})
	case probe && r.sends.reads > 0 && !r.lossy:
		// A repeated read costs its whole length again, and some responders fail the QP if it
		// follows an empty request. So reads are probed only on a path that is known to lose packets.
		r.probing = false
		r.arm()
	case probe:
		r.probes++
		resend = true
	case r.retries == 0:
		r.Port.Counters.Timeouts++
		w.Fail(ib.RetryExceeded, because(ib.IDNoAnswer, "QP %#x did not answer", r.attr.DestQPN))
		r.watch.notice(Incident{Kind: RetriesExceeded, WQE: w})
	default:
		r.Port.Counters.Timeouts++
		r.retries--
		r.noteLoss()
		resend = true
	}
	if resend {
		r.congestion.Signal(congestion.Silence)
		r.rewind()
	}
	return resend
}
