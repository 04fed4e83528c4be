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
		e.noticeUndelivered(path, first)
	case !qp.Port.Up():
		drop(qp.Port, link.DropPortDown)
		qp.Port.Counters.ArrivedWhileDown++
	default:
		qp.Port.Counters.Received.Count(path, run)
		if cause, ok := qp.take(path, run); !ok {
			drop(qp.Port, cause)
			e.noticeUndelivered(path, first)
		}
	}
}

func (e *Engine) noticeUndelivered(path *link.Path, p *roce.Packet) {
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
	case qp.Type != ib.UD && !qp.isPeer(path):
		return link.DropWrongSource, false
	}
	if qp.mtu > qp.Port.MTU().Bytes() {
		run = qp.dropOversize(run)
	}
	qp.totals.Received.Count(path, run)
	qp.refresh(qp.shared, qp.Owner)
	if opcode.IsResponse() {
		qp.takeResponses(run)
	} else {
		qp.takeRequests(path, run)
	}
	return 0, true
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
func (qp *QP) isPeer(path *link.Path) bool {
	if qp.Port.LID != 0 {
		return path.SLID == qp.path.DLID
	}
	return path.Src == qp.path.Dst && path.GIDType == qp.path.GIDType
}

// localPeer returns the QP of this daemon that the QP's packets reach, or nil.
func (qp *QP) localPeer() *QP {
	if peer := qp.engine.qps[qp.attr.DestQPN]; peer != nil && peer.Port.Accepts(qp.Port, &qp.path) {
		return peer
	}
	return nil
}
