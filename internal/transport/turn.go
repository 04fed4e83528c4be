package transport

import (
	"slices"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// serveTurns bounds the work done for one QP ahead of a command.
const serveTurns = 16

// schedule is what a QP waits for before its next turn.
type schedule struct {
	// queued, responding and polled say which of the engine's queues the QP is in.
	queued, responding, polled bool
	// blocked says that an acknowledgement will let more be sent, and unblocked that one has.
	blocked, unblocked      bool
	resumeTimer, storeTimer *clock.Timer
	resumeDue               clock.Time
	// backlogged says that requests wait for room on a network.
	backlogged bool
}

// Ring makes the transport look at the QP's queues soon, as a doorbell does.
func (qp *QP) Ring() { qp.enqueue(&qp.engine.fresh) }

func (qp *QP) enqueue(line *fifo.Queue[*QP]) {
	if !qp.queued {
		qp.queued = true
		line.Push(qp)
	}
}

// unblock gives a requester that waited for an acknowledgement another turn.
func (qp *QP) unblock() {
	if qp.blocked {
		qp.blocked, qp.unblocked = false, true
		qp.enqueue(&qp.engine.backlog)
	}
}

// resumeAt arranges a turn for a time, unless that has come, which it reports.
func (qp *QP) resumeAt(due clock.Time) (now bool) {
	if due <= qp.now() {
		return true
	}
	if due != clock.Never && (!qp.resumeTimer.Pending() || due < qp.resumeDue) {
		qp.resumeDue = due
		qp.resumeTimer.Set(due.Sub(qp.now()))
	}
	return false
}

// Serve gives the QP a bounded number of turns at once.
func (qp *QP) Serve() {
	for range serveTurns {
		more := qp.turn()
		qp.engine.Settle()
		if !more && !qp.unblocked {
			return
		}
	}
	qp.enqueue(&qp.engine.backlog)
}

// turn does a slice of the QP's work, and reports whether more is ready.
func (qp *QP) turn() (more bool) {
	qp.unblocked = false
	if qp.attr.State < ib.SQE && !qp.resumeAt(qp.rateLimit.Due()) {
		return false
	}
	if qp.responder.replies.pending() {
		more = qp.respond()
	}
	switch qp.attr.State {
	case ib.RTS, ib.SQD:
		return qp.Sends != nil && qp.transmit() || more
	case ib.SQE:
		return qp.flushSends(burstPackets) >= burstPackets || more
	case ib.Error:
		return qp.flushPosted(burstPackets) >= burstPackets || more
	}
	return more
}

// transmit sends one burst of requests, and reports whether more is ready.
func (qp *QP) transmit() (more bool) {
	if qp.retransmitter.awaitingReceiver {
		return false
	}
	b := &qp.engine.burst
	b.reset(burstPackets)
	allowance := qp.congestion.Allowance()
	room, _ := qp.requestRoom()
	qp.refresh(qp.shared, qp.Owner)
	start := qp.outstanding.next
	state := qp.requester.fill(b, min(allowance, room))
	qp.blocked = state == blocked || state == throttled || state == misdirected
	if state != full {
		qp.setBacklogged(state == throttled && qp.onNetwork())
	}
	if len(b.packets) > 0 {
		qp.sendRequests(b, start)
	}
	qp.retire()
	switch {
	case state == misdirected && qp.attr.State == ib.RTS:
		return qp.initiator.redirect()
	case state != throttled && state != delayed || qp.attr.State >= ib.SQE:
		return state == full
	case state == delayed:
		return qp.resumeAt(qp.outstanding.cursor.notBefore)
	case room < allowance:
		_, resume := qp.requestRoom()
		return qp.resumeAt(resume)
	}
	return qp.resumeAt(qp.congestion.Throttled())
}

func (qp *QP) setBacklogged(backlogged bool) {
	if backlogged != qp.backlogged && qp.attr.State == ib.RTS && qp.Backlogged != nil {
		qp.Backlogged(backlogged)
	}
	qp.backlogged = backlogged
}

func (qp *QP) sendRequests(b *burst, start sequence) {
	sends := &qp.outstanding
	repeated := min(max(sends.high-start, 0), sequence(len(b.packets)))
	qp.Port.Counters.Retransmitted += uint64(repeated)
	sends.high = max(sends.high, sends.next)
	qp.congestion.Sent(len(b.packets), b.bytes)
	qp.charge(link.Requests, b)
	if qp.Type.Reliable() {
		qp.retransmitter.sent(start, repeated > 0)
	} else {
		sends.acked = sends.next
		if qp.watched {
			qp.completer.showFinished()
		}
	}
	if qp.Type != ib.UD {
		qp.send(&qp.path, b.packets)
		return
	}
	// Datagrams go as runs that share a path.
	for first, end := 0, 1; first < len(b.packets); end++ {
		if end == len(b.packets) || b.paths[end] != b.paths[first] {
			qp.send(&b.paths[first], b.packets[first:end])
			first = end
		}
	}
}

// respond sends one burst of what the responder owes, and reports whether more is ready.
func (qp *QP) respond() (more bool) {
	r, b := &qp.responder, &qp.engine.burst
	if r.postponed.holds() {
		return false // nothing is acknowledged before it is stored
	}
	if r.replies.pending() && !qp.resumeAt(qp.rateLimit.Due()) {
		return false
	}
	room := burstPackets
	if r.replies.pending() {
		var resume clock.Time
		room, resume = qp.replyRoom()
		if room == 0 {
			return qp.resumeAt(resume)
		}
	}
	b.reset(min(room, burstPackets))
	if refused := r.addReplies(b); refused != nil {
		qp.reject(refused, nil)
	}
	qp.charge(link.Responses, b)
	r.addAcknowledgement(b)
	if len(b.packets) > 0 {
		qp.send(&qp.path, b.packets)
	}
	return r.replies.pending()
}

func (qp *QP) send(path *link.Path, packets []roce.Packet) {
	if qp.mtu > qp.Port.MTU().Bytes() {
		packets = qp.dropOversize(packets)
	}
	for i := 0; qp.service == roce.DC && i < len(packets); i++ {
		packets[i].Connection = qp.connection
	}
	if len(packets) > 0 {
		qp.meter(qp.attr.Address.Rate, packets)
		qp.totals.Sent.Count(path, packets)
		qp.shared.config.Fabric.Send(qp.Port, path, packets)
	}
}

// dropOversize returns the packets that fit the port's MTU, which a path MTU may exceed.
func (qp *QP) dropOversize(packets []roce.Packet) []roce.Packet {
	oversize := func(p roce.Packet) bool { return len(p.Payload) > qp.Port.MTU().Bytes() }
	first := slices.IndexFunc(packets, oversize)
	if first < 0 {
		return packets
	}
	qp.watch.notice(Incident{Kind: PacketOversize, Packet: &packets[first]})
	fitting := slices.DeleteFunc(slices.Clone(packets), oversize)
	qp.Port.Counters.Drops[link.DropLength] += uint64(len(packets) - len(fitting))
	return fitting
}

// expire serves the retransmitter's timer.
func (qp *QP) expire() {
	held := qp.shared.config.Backpressure.HeldUntil(qp.QPN)
	if peer := qp.localPeer(); peer != nil && peer.responder.busy() {
		// The peer has the request and waits for its turn. The daemon's own load is no reason to give up.
		held = qp.now()
	}
	if qp.retransmitter.expire(held) {
		qp.blocked = true
		qp.unblock()
	}
	qp.retire()
}

// retire completes the finished requests, and acts on what is then first in the queue.
func (qp *QP) retire() {
	if qp.completer.retire() {
		qp.unblock()
	}
	switch w := qp.outstanding.head; {
	case w != nil && w.status != ib.Success:
		qp.failSend(qp.completer.failOldest())
	case qp.draining && (w == nil || !w.started):
		qp.draining = false
		if qp.attr.NotifyDrained {
			qp.Raise(ib.EventSQDrained)
		}
	}
}
