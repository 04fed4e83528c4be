package transport

import (
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/link"
)

const (
	// The window is how many packets a requester may have unacknowledged.
	minWindow   = 4
	startWindow = 32
	localWindow = 1024

	// A read is asked for in chunks: on a network, of a size that socket buffers hold; else, within the PSN space.
	networkChunkBytes = 64 << 10
	localChunk        = 1 << 18
)

// pacing keeps a requester from overflowing a network: its window doubles up to
// a threshold and then grows slowly, and a loss halves it.
type pacing struct {
	window, threshold, maxWindow int
	// credit counts acknowledged packets towards the window's next step.
	credit    int
	readChunk sequence

	// pacer is nil unless packets leave the daemon.
	pacer   *pacer
	charged int
	// stalled says that the peer is silent, so its packets no longer count against the port.
	stalled           bool
	waiting, admitted bool

	// lossy says that a NAK or a time-out has shown the path to lose packets.
	lossy bool
	// answerTime follows how long the peer takes to acknowledge: quickly up, and slowly down.
	answerTime   time.Duration
	waitingSince clock.Time
}

// pacer shares one port's budget of unacknowledged bytes among its QPs, in turn.
type pacer struct {
	port     *link.Port
	inFlight int
	waiters  fifo[*QP]
	// drainedAt is when peers should have taken all the unreliable packets sent so far.
	drainedAt clock.Time
}

func (qp *QP) startPacing() {
	r := &qp.requester
	r.window, r.threshold, r.maxWindow, r.readChunk = localWindow, localWindow, localWindow, localChunk
	if qp.Port.Link == nil || qp.Port.IndexOf(qp.path.Dst) >= 0 {
		return
	}
	if !qp.Type.Reliable() {
		r.meter = qp.engine.pacerOf(qp.Port)
		return
	}
	r.pacer = qp.engine.pacerOf(qp.Port)
	r.maxWindow = max(qp.Port.Link.Budget()/qp.mtu, minWindow)
	r.window, r.threshold = min(startWindow, r.maxWindow), r.maxWindow
	r.readChunk = sequence(min(networkChunkBytes/qp.mtu, r.maxWindow))
}

func (e *Engine) pacerOf(port *link.Port) *pacer {
	for _, p := range e.pacers {
		if p.port == port {
			return p
		}
	}
	e.pacers = append(e.pacers, &pacer{port: port})
	return e.pacers[len(e.pacers)-1]
}

func (p *pacing) widen(acknowledged int) {
	p.stalled = false
	if p.window < p.threshold {
		p.window = min(p.window+acknowledged, p.threshold)
		return
	}
	if p.credit += acknowledged; p.credit >= p.window {
		p.credit, p.window = 0, min(p.window+1, p.maxWindow)
	}
}

func (p *pacing) noteAnswer(now clock.Time) {
	if excess := now.Sub(p.waitingSince) - p.answerTime; excess > 0 {
		p.answerTime += excess / 2
	} else {
		p.answerTime += excess / 16
	}
}

// narrow answers a loss. Within the daemon, a loss says nothing about load.
func (p *pacing) narrow() {
	if p.lossy = true; p.pacer != nil && !p.stalled {
		p.threshold = max(p.window*2/3, minWindow)
		p.window = p.threshold
	}
}

// stall sends little until the peer is heard again.
func (p *pacing) stall() {
	if p.pacer != nil {
		p.threshold, p.window, p.stalled = max(p.threshold, p.window), minWindow, true
	}
}

// allowance returns how many packets the requester may send now.
func (qp *QP) allowance() int {
	r := &qp.requester
	if !qp.Type.Reliable() {
		return qp.meteredAllowance()
	}
	allowed := r.window - int(r.next-r.acked)
	if r.pacer == nil || r.stalled {
		return allowed
	}
	if r.pacer.waiters.len() > 0 && !r.admitted {
		return 0
	}
	r.admitted = false
	return min(allowed, (r.pacer.spare()+qp.mtu-1)/qp.mtu)
}

func (p *pacer) spare() int { return p.port.Link.Budget() - p.inFlight }

// awaitBudget queues a requester that its own window does not hold back.
func (qp *QP) awaitBudget() {
	if r := &qp.requester; r.pacer != nil && !r.waiting && int(r.next-r.acked) < r.window {
		r.waiting = true
		r.pacer.waiters.push(qp)
	}
}

// admit gives the longest waiter a turn if a fair part of the budget is free.
func (p *pacer) admit() {
	if p.waiters.len() > 0 && p.spare() >= p.port.Link.Budget()/4 {
		qp := p.waiters.pop()
		qp.requester.waiting, qp.requester.admitted = false, true
		qp.Ring()
	}
}

// charge brings the port's account of the QP's unacknowledged bytes up to date.
func (qp *QP) charge() {
	r := &qp.requester
	if r.pacer == nil {
		return
	}
	due := int(r.next-r.acked) * qp.mtu
	if r.stalled {
		due = 0
	}
	r.pacer.inFlight += due - r.charged
	r.charged = due
}
