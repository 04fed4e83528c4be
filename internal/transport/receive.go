package transport

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// Receive implements [link.Receiver]. It splits a burst into runs for the completer or the responder of one QP.
func (e *Engine) Receive(via *link.Port, path *link.Path, packets []roce.Packet) {
	if path.Raw {
		e.receiveFrames(via, path, packets)
		return
	}
	for len(packets) > 0 {
		first, n := &packets[0], 1
		for n < len(packets) && sameRun(first, &packets[n]) {
			n++
		}
		e.receiveRun(via, path, packets[:n])
		packets = packets[n:]
	}
}

func sameRun(a, b *roce.Packet) bool {
	if a.Opcode.Service() == roce.DC &&
		(a.Connection != b.Connection || isDCMessage(a.Opcode) || isDCMessage(b.Opcode)) {
		return false
	}
	return a.DestQP == b.DestQP && a.PKey == b.PKey && (a.Opcode == b.Opcode ||
		a.Opcode.Valid() == b.Opcode.Valid() && a.Opcode.Service() == b.Opcode.Service() &&
			a.Opcode.IsResponse() == b.Opcode.IsResponse())
}

func (e *Engine) receiveRun(via *link.Port, path *link.Path, run []roce.Packet) {
	const fullMember = 0x8000
	first := &run[0]
	drop := func(port *link.Port, cause link.Drop) { port.Counters.Drops[cause] += uint64(len(run)) }
	qp := e.qps[first.DestQP]
	switch multicast := path.Dst.IsMulticast(); {
	case !first.Opcode.Valid():
		drop(via, link.DropOpcode)
	case first.PKey|fullMember != roce.DefaultPKey:
		drop(via, link.DropPKey)
	case first.Opcode == roce.CNP:
		receiveCNPs(via, path, qp, run)
	case multicast && first.Opcode.Service() == roce.UD && first.DestQP == roce.MulticastQPN:
		e.receiveMulticast(via, path, run)
	case multicast:
		drop(via, link.DropUnknownQP)
	case first.DestQP == roce.ManagementQPN && first.Opcode == roce.UD.Opcode(roce.SendOnly):
		for i := range run {
			e.config.Management(via, path, &run[i])
		}
	case qp == nil || !qp.Port.Accepts(via, path):
		drop(via, link.DropUnknownQP)
		e.noticeUndelivered(via, path, first)
	case !qp.Port.Up():
		drop(qp.Port, link.DropPortDown)
		qp.Port.Counters.ArrivedWhileDown++
	default:
		qp.Port.Counters.Received.Count(path, run)
		if cause, ok := qp.take(path, run); !ok {
			drop(qp.Port, cause)
			e.noticeUndelivered(via, path, first)
		}
	}
}

func (e *Engine) noticeUndelivered(via *link.Port, path *link.Path, p *roce.Packet) {
	if p.Opcode == roce.DC.Opcode(roce.DCConnect) {
		e.rejectStray(via, path, p)
	}
	if sender := e.qps[path.SenderQP]; sender != nil && !sender.Type.Reliable() {
		sender.watch.notice(Incident{Kind: MessageUndelivered, From: path, Packet: p})
	}
}

// take hands a run to the part of the QP that it is for, or says why the QP cannot have it.
func (qp *QP) take(path *link.Path, run []roce.Packet) (link.Drop, bool) {
	opcode, state := run[0].Opcode, qp.attr.State
	switch {
	case opcode.Service() != qp.service, qp.Type == ib.RawPacket,
		qp.Type == ib.XRCTarget && opcode.IsResponse(), qp.Type == ib.XRCInitiator && !opcode.IsResponse():
		return link.DropOpcode, false
	case state < ib.RTR || state == ib.Error || state == ib.RTR && opcode.IsResponse():
		return link.DropQPState, false
	case qp.initiator != nil:
		return qp.initiator.take(path, run)
	case qp.target != nil:
		return qp.target.take(path, run)
	case qp.Type != ib.UD && !qp.isPeer(path):
		return link.DropWrongSource, false
	}
	qp.deliver(path, run)
	return 0, true
}

// deliver serves a run that is known to come from the QP's peer.
func (qp *QP) deliver(path *link.Path, run []roce.Packet) {
	isResponse := run[0].Opcode.IsResponse()
	if path.Marked() {
		qp.answerMarks(path, run)
	}
	if qp.mtu > qp.Port.MTU().Bytes() {
		run = qp.dropOversize(run)
	}
	qp.totals.Received.Count(path, run)
	qp.refresh(qp.shared, qp.Owner)
	if isResponse {
		qp.takeResponses(run)
	} else {
		qp.takeRequests(path, run)
	}
}

func (qp *QP) takeResponses(run []roce.Packet) {
	f := qp.completer.take(run)
	resend := qp.retransmitter.hear(f)
	qp.blocked = qp.blocked || resend
	if resend || f.acknowledged > 0 {
		qp.unblock()
	}
	qp.retire()
}

func (qp *QP) takeRequests(from *link.Path, run []roce.Packet) {
	r := &qp.responder
	var refused *refusal
	if !qp.Type.Connected() {
		refused = r.receiver.takeDatagrams(from, run)
	} else {
		refused = r.take(from, run)
	}
	qp.afterRequests(refused, from)
}

// storePostponed serves the timer of the responder's postponed writes.
func (qp *QP) storePostponed() { qp.afterRequests(qp.responder.storePostponed(), nil) }

func (qp *QP) afterRequests(refused *refusal, from *link.Path) {
	r := &qp.responder
	if refused != nil {
		qp.reject(refused, from)
	}
	if r.postponed.holds() && !qp.storeTimer.Pending() {
		qp.storeTimer.Set(r.postponed.delay)
	}
	// Responses wait until the sender has returned, and then one ACK serves for the whole burst.
	if r.replies.due() && !qp.responding {
		qp.responding = true
		qp.engine.responding.Push(qp)
	}
}

// isPeer reports whether a path leads from the address that the QP is connected to.
func (qp *QP) isPeer(path *link.Path) bool { return qp.comesFrom(path, &qp.path) }

// comesFrom reports whether an inbound path leads from where an outbound one of the QP leads to.
func (qp *QP) comesFrom(in, out *link.Path) bool {
	if qp.Port.LID != 0 {
		return in.SLID == out.DLID
	}
	return in.Src == out.Dst && in.GIDType == out.GIDType
}

// localPeer returns the QP of this daemon that the QP's packets reach, or nil.
func (qp *QP) localPeer() *QP {
	peer := qp.engine.qps[qp.attr.DestQPN]
	switch {
	case peer == nil || !peer.Port.Accepts(qp.Port, &qp.path):
		return nil
	case peer.target != nil && qp.initiator != nil:
		return peer.target.responderOf(qp)
	}
	return peer
}
