package transport

import (
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/transport/congestion"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// A read is asked for in chunks: on a network, of a size that socket buffers hold; else, within the PSN space.
	networkChunkBytes = 64 << 10
	localChunk        = 1 << 18
)

// QP is a queue pair: the state machine, and the joints between its parts.
type QP struct {
	qpContext
	engine *Engine

	outstanding   outstanding
	requester     requester
	completer     completer
	retransmitter retransmitter
	congestion    congestion.Controller
	responder     responder
	throttles     [link.NumDirections]congestion.Throttle
	// nextCNP is when the QP may answer a mark again.
	nextCNP clock.Time
	// A DC QP has one of these. hidden marks the responders that a target makes.
	initiator *dcInitiator
	target    *dcTarget
	hidden    bool

	schedule
	// serial is the QP's place among those of its run, and resets counts its moves to RESET.
	serial, resets uint32
	draining       bool
	groups         []group
	lastError      ib.Reason
	totals         Totals
	calls          calls
}

// Totals are the payload bytes and packets that a QP has sent and taken.
type Totals struct {
	Sent, Received link.Traffic
}

func (t *Totals) add(more Totals) {
	t.Sent.Add(more.Sent)
	t.Received.Add(more.Received)
}

// NewQP returns a QP in the RESET state. Its number must come from FreeNumber.
func (e *Engine) NewQP(config QPConfig) *QP {
	qp := e.newQP(config)
	if qp.Type == ib.DCTarget {
		qp.target = newDCTarget(qp)
	}
	qp.serial, _ = e.created.Get(config.Owner.Run)
	e.created.Put(config.Owner.Run, qp.serial+1)
	e.qps[qp.QPN] = qp
	e.numbers.take(uint32(qp.QPN))
	return qp
}

// newQP returns a QP that the engine does not list.
func (e *Engine) newQP(config QPConfig) *QP {
	qp := &QP{engine: e}
	qp.qpContext = newContext(config, &e.shared, watch{e.config.Observer, qp})
	qp.resumeTimer = e.config.Clock.NewTimer(qp.Ring)
	qp.storeTimer = e.config.Clock.NewTimer(qp.storePostponed)
	if qp.Type == ib.DCInitiator {
		qp.initiator = newDCInitiator(qp)
	}
	qp.assemble(e.config.Clock.NewTimer(qp.expire))
	return qp
}

// assemble gives the QP the parts of one in RESET.
func (qp *QP) assemble(ackTimer *clock.Timer) {
	c, sends := &qp.qpContext, &qp.outstanding
	*sends = outstanding{}
	qp.requester = requester{qpContext: c, sends: sends, initiator: qp.initiator}
	qp.completer = completer{qpContext: c, sends: sends}
	qp.congestion = congestion.Unlimited{}
	qp.retransmitter = retransmitter{qpContext: c, sends: sends, timer: ackTimer, congestion: qp.congestion}
	qp.responder = newResponder(c)
	clear(qp.throttles[:])
}

// State returns the QP's state.
func (qp *QP) State() ib.QPState { return qp.attr.State }

// Attributes returns the attributes as they were last set.
func (qp *QP) Attributes() ib.Attributes { return qp.attr }

// Query returns the attributes with the present PSNs: that of the next new packet, and the one expected.
func (qp *QP) Query() ib.Attributes {
	attr := qp.attr
	attr.SendPSN, attr.ReceivePSN = qp.outstanding.psn(qp.outstanding.high), qp.responder.expected
	return attr
}

// Identity tells the QP from the others of its run, and from itself before a reset.
// Unlike its number, it is the same whenever a program creates its QPs in the same order.
func (qp *QP) Identity() uint64 { return uint64(qp.serial)<<32 | uint64(qp.resets) }

// Draining reports whether the QP is in SQD with requests still under way.
func (qp *QP) Draining() bool { return qp.draining }

// LastError says why the QP last failed, or dropped a datagram.
func (qp *QP) LastError() ib.Reason { return qp.lastError }

// Unsignalled returns how many requests have been fetched since the last signalled one.
func (qp *QP) Unsignalled() uint32 { return qp.requester.unsignalled }

// Modify takes on attributes that the caller has checked. path is the address vector's, if that is among them.
func (qp *QP) Modify(attr ib.Attributes, path *link.Path) {
	from, to := qp.attr.State, attr.State
	switch to {
	case ib.Reset:
		qp.reset()
		qp.Changed(to)
		return
	case ib.Error:
		qp.responder.replies.clear()
		qp.enterError()
		qp.engine.Quiesce(qp.Owner)
		return
	}
	if from == ib.SQE {
		qp.flushSends(int(qp.Capacities.SendDepth))
	}
	qp.attr = attr
	qp.mtu = attr.PathMTU.Bytes()
	if qp.Type == ib.RawPacket {
		path = &link.Path{Raw: true}
	}
	if path != nil {
		qp.path = *path
		qp.path.Sender, qp.path.SenderQP = qp.Owner, qp.QPN
		qp.path.SrcPort = roce.SourcePort(path.FlowLabel, qp.QPN, attr.DestQPN)
		if qp.Type.Connected() {
			qp.path.EnableECN()
		}
	}
	switch {
	case from == ib.Init && to == ib.RTR:
		qp.responder.expected = attr.ReceivePSN
	case from == ib.RTR && to == ib.RTS:
		qp.startSending()
	case from == ib.RTS && to == ib.SQD:
		qp.draining = true
		qp.retire()
	case from >= ib.SQD && to == ib.RTS:
		qp.draining = false
		qp.Ring()
	}
	qp.Changed(to)
}

// onNetwork reports whether the QP's packets may leave the daemon.
func (qp *QP) onNetwork() bool { return qp.Port.Link != nil && qp.Port.IndexOf(qp.path.Dst) < 0 }

func (qp *QP) startSending() {
	qp.outstanding.firstPSN = qp.attr.SendPSN
	if qp.Sends == nil {
		return
	}
	if qp.Type != ib.DCInitiator { // which has a path for each target
		qp.pace()
	}
	qp.requester.start()
}

// pace gives the requester a congestion controller for its path.
func (qp *QP) pace() {
	sends := &qp.outstanding
	sends.readChunk = localChunk
	var roundTrip congestion.RoundTrip
	switch {
	case qp.onNetwork() && qp.Type.Reliable():
		port := qp.engine.congestionOf(qp.Port)
		qp.congestion, roundTrip = port.NewReliable(qp.mtu, qp.Ring), port.NewRoundTrip(qp.path.Dst)
		sends.readChunk = sequence(min(networkChunkBytes/qp.mtu, port.MaxWindow(qp.mtu)))
	case qp.onNetwork():
		qp.congestion = qp.engine.congestionOf(qp.Port).NewUnreliable(qp.payloadLimit())
	case qp.Type.Reliable():
		qp.congestion = congestion.NewLocal()
	}
	qp.retransmitter.start(qp.congestion, roundTrip)
}

func (qp *QP) stopSending() {
	qp.closeConnections()
	qp.retransmitter.stop()
	qp.congestion.Close()
	qp.draining, qp.blocked, qp.backlogged = false, false, false
}

// reset discards all work without completions.
func (qp *QP) reset() {
	qp.closeConnections() // first, since it may complete receives
	qp.engine.Quiesce(qp.Owner)
	qp.stopSending()
	qp.resumeTimer.Stop()
	qp.storeTimer.Stop()
	qp.completer.discard()
	qp.assemble(qp.retransmitter.timer)
	qp.attr, qp.path, qp.rateLimit = ib.Attributes{}, link.Path{}, congestion.RateLimit{}
	qp.resets++
	qp.watch.notice(Incident{Kind: QPReset})
}

// Close destroys the QP. exited says that its process has ended.
func (qp *QP) Close(exited bool) {
	qp.reset()
	qp.protection.unbindAll()
	for len(qp.groups) > 0 {
		qp.Detach(qp.groups[0].addr)
	}
	delete(qp.engine.qps, qp.QPN)
	qp.engine.numbers.release(uint32(qp.QPN))
	qp.watch.notice(Incident{Kind: QPDestroyed, Exited: exited})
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
	totals := qp.totals
	if qp.target != nil {
		for _, c := range qp.target.connections {
			totals.add(c.totals)
		}
	}
	return Snapshot{qp.attr, qp.path, qp.outstanding.count, qp.lastError.Text, totals}
}
