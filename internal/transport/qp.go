package transport

import (
	"cmp"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// QPConfig describes a queue pair. Only Owner may change afterwards.
type QPConfig struct {
	QPN   roce.QPN
	Type  ib.QPType
	Owner *ib.Owner
	Port  *link.Port
	// Domain is nil, and XRC is set, for an XRC target.
	Domain *Domain
	XRC    *XRCDomain

	// Sends is nil for an XRC target. Receives is nil with an SRQ, and for XRC.
	Sends             SendQueue
	Receives          ReceiveQueue
	SRQ               *SRQ
	SendCQ, ReceiveCQ *CQ
	Capacities        ib.Capacities
	SignalAll         bool
	// MaxMessage is the length of the device's longest message; 0 stands for [MaxMessage].
	MaxMessage uint32

	// DeafToItself keeps the QP's own multicast from it.
	DeafToItself bool
	// AtomicsImplied makes the right to read or write admit atomics too.
	AtomicsImplied bool
	// IndexedWork says that a request's ID is its index in the ring rather than its wr_id.
	IndexedWork bool

	// Raise delivers an asynchronous event, and Changed follows each change of state.
	Raise   func(ib.Event)
	Changed func(ib.QPState)
}

// QP is a queue pair.
type QP struct {
	QPConfig
	// OnEstablished, if set, is called when the first request arrives.
	OnEstablished func()

	engine    *Engine
	attr      ib.Attributes
	path      link.Path
	service   roce.Service
	mtu       int
	requester requester
	responder responder

	queued bool
	// polled says that the QP is among the engine's failed QPs.
	polled    bool
	windows   map[*Region]struct{}
	groups    []group
	lastError ib.Reason
	// undelivered is the last destination that an unreliable message failed to reach.
	undelivered roce.QPN
	totals      Totals
	// oversize is the payload length of the last packet that did not fit the port's MTU, or 0.
	oversize int
}

// Totals are the payload bytes and packets that a QP has sent and taken.
type Totals struct {
	Sent, Received link.Traffic
}

// NewQP returns a QP in the RESET state. Its number must come from FreeNumber.
func (e *Engine) NewQP(config QPConfig) *QP {
	config.MaxMessage = cmp.Or(config.MaxMessage, MaxMessage)
	qp := &QP{QPConfig: config, engine: e, service: roce.XRC}
	switch config.Type {
	case ib.RC:
		qp.service = roce.RC
	case ib.UC:
		qp.service = roce.UC
	case ib.UD:
		qp.service = roce.UD
	}
	qp.requester.timer = e.clock.NewTimer(qp.expire)
	e.qps[qp.QPN] = qp
	e.numbers.take(uint32(qp.QPN))
	return qp
}

// State returns the QP's state.
func (qp *QP) State() ib.QPState { return qp.attr.State }

// Attributes returns the attributes as they were last set.
func (qp *QP) Attributes() ib.Attributes { return qp.attr }

// Query returns the attributes with the present PSNs: that of the next new packet, and the one expected.
func (qp *QP) Query() ib.Attributes {
	attr := qp.attr
	attr.SendPSN, attr.ReceivePSN = qp.requester.psn(qp.requester.high), qp.responder.expected
	return attr
}

// Draining reports whether the QP is in SQD with requests still under way.
func (qp *QP) Draining() bool { return qp.requester.draining }

// LastError says why the QP last failed, or dropped a datagram.
func (qp *QP) LastError() ib.Reason { return qp.lastError }

// Modify takes on attributes that the caller has checked. path is the address vector's, if that is among them.
func (qp *QP) Modify(attr ib.Attributes, path *link.Path) {
	from, to := qp.attr.State, attr.State
	switch to {
	case ib.Reset:
		qp.reset()
		qp.Changed(to)
		return
	case ib.Error:
		qp.responder.forgetAnswers()
		qp.enterError()
		qp.engine.Quiesce(qp.Owner)
		return
	}
	qp.attr = attr
	qp.mtu = attr.PathMTU.Bytes()
	if path != nil {
		qp.path = *path
		qp.path.Sender, qp.path.SenderQP = qp.Owner, qp.QPN
		qp.path.SrcPort = roce.SourcePort(path.FlowLabel, qp.QPN, attr.DestQPN)
	}
	switch {
	case from == ib.Init && to == ib.RTR:
		qp.responder.expected = attr.ReceivePSN
	case from == ib.RTR && to == ib.RTS:
		qp.startRequester()
	case from == ib.RTS && to == ib.SQD:
		qp.requester.draining = true
		qp.retire()
	case to == ib.RTS:
		qp.requester.draining = false
	}
	qp.Changed(to)
	if from == ib.SQD && to == ib.RTS {
		qp.Ring()
	}
}

// reset discards all work without completions.
func (qp *QP) reset() {
	qp.engine.Quiesce(qp.Owner)
	qp.stopRequester()
	for qp.requester.head != nil {
		qp.engine.recycle(qp.requester.takeHead())
	}
	qp.requester = requester{timer: qp.requester.timer, pacing: pacing{waiting: qp.requester.waiting}}
	qp.responder = responder{}
	qp.attr, qp.path, qp.oversize = ib.Attributes{}, link.Path{}, 0
}

// Close destroys the QP. exited says that its process has ended.
func (qp *QP) Close(exited bool) {
	e := qp.engine
	qp.reset()
	for window := range qp.windows {
		window.unbind()
	}
	for len(qp.groups) > 0 {
		qp.Detach(qp.groups[0].addr)
	}
	delete(e.qps, qp.QPN)
	e.numbers.release(uint32(qp.QPN))
	e.numbers.retired.add(qp.QPN, epitaph{qp.Owner.PID, exited})
}

// Ring makes the transport look at the QP's queues soon.
func (qp *QP) Ring() { qp.enqueue(&qp.engine.fresh) }

func (qp *QP) enqueue(line *fifo[*QP]) {
	if !qp.queued {
		qp.queued = true
		line.push(qp)
	}
}

// Serve gives the QP a bounded number of turns at once.
func (qp *QP) Serve() {
	for range serveTurns {
		more := qp.turn()
		qp.engine.Settle()
		if !more && !qp.requester.unblocked {
			return
		}
	}
	qp.enqueue(&qp.engine.backlog)
}

// turn does a slice of the QP's work, and reports whether more is ready.
func (qp *QP) turn() (more bool) {
	qp.requester.unblocked = false
	if len(qp.responder.replies) > 0 {
		more = qp.respond()
	}
	switch qp.attr.State {
	case ib.RTS, ib.SQD:
		return qp.Sends != nil && qp.transmit() || more
	case ib.Error:
		return qp.flushPosted(burstPackets) == burstPackets || more
	}
	return more
}

// Snapshot is a QP as status displays show it.
type Snapshot struct {
	Attributes ib.Attributes
	Path       link.Path
	// Outstanding counts the send requests that have been taken from the ring and are unfinished.
	Outstanding int
	LastError   string
	Totals
}

// Snapshot returns the QP's present condition.
func (qp *QP) Snapshot() Snapshot {
	return Snapshot{qp.attr, qp.path, qp.requester.count, qp.lastError.Text, qp.totals}
}
