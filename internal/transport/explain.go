package transport

import (
	"fmt"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const equalPSNs = "Each end's rq_psn must equal the other's sq_psn."

// within puts a headline before a cause.
func within(cause ib.Reason, format string, args ...any) ib.Reason {
	headline := ib.Because(format, args...)
	return ib.Reason{Cause: headline.Cause + cause.Cause, Text: headline.Text + ": " + cause.Text, Remedy: cause.Remedy}
}

type byteCount uint64

func (n byteCount) String() string {
	if n == 1 {
		return "1 byte"
	}
	return fmt.Sprintf("%d bytes", uint64(n))
}

func (qp *QP) tell(severity ib.Severity, reason ib.Reason) {
	qp.engine.report(ib.Finding{Severity: qp.Owner.Severity(severity), Owner: qp.Owner, Device: qp.Port.Name, QPN: qp.QPN, Reason: reason})
}

// sameAudience reports whether one person sees the findings of both owners.
func sameAudience(a, b *ib.Owner) bool { return a == b || a != nil && a.Run != nil && a.Run == b.Run }

func (qp *QP) identify(id uint64) string {
	if qp.IndexedWork {
		return fmt.Sprintf("WQE %d", id)
	}
	return fmt.Sprintf("wr_id %d", id)
}

func (qp *QP) name(w *work) string { return w.Opcode.String() + " " + qp.identify(w.ID) }

// explainNak says why the peer refused a request.
func (qp *QP) explainNak(w *work, syndrome roce.Syndrome) (ib.Violation, ib.Reason) {
	if peer := qp.localPeer(); peer != nil && peer.responder.refused != nil {
		return peer.responder.refused.violation, peer.responder.refused.reason
	}
	reason := ib.Because("QP %#x at %v answered with a %v", qp.attr.DestQPN, qp.path.Dst, syndrome)
	switch syndrome {
	case roce.NakRemoteAccess:
		reason.Text += fmt.Sprintf(" for %d bytes at %#x with rkey %#x", w.length, w.RemoteAddr, w.RKey)
		reason.Remedy = "Check the key, the range and the access flags of the peer's registration."
	case roce.NakInvalidRequest:
		reason.Remedy = "Check the peer's receive sizes, qp_access_flags, path_mtu and max_dest_rd_atomic."
	}
	return ib.NoViolation, reason
}

// explainSilence says why nothing is acknowledged.
func (qp *QP) explainSilence() ib.Reason {
	dest := qp.attr.DestQPN
	if reason, found := qp.engine.explainUnreachable(qp, &qp.path, dest); found {
		return reason
	}
	peer := qp.localPeer()
	switch {
	case qp.oversize > 0:
		return qp.explainOversize()
	case peer != nil && peer.oversize > 0:
		return peer.explainOversize()
	case peer == nil:
		return ib.Because("QP %#x at %v did not answer", dest, qp.path.Dst).
			Hint("Check that the peer is running and in RTR, that the QPN and PSN are its own, and that UDP port 4791 is open.")
	}
	r := &qp.requester
	switch expected := peer.responder.expected; {
	case !peer.isPeer(&qp.path):
		return ib.Because("QP %#x is connected to %s, and these packets come from %s", dest,
			place(peer.path.Dst, peer.path.DLID), place(qp.path.Src, qp.path.SLID)).Hint("Send the peer the GID of the index that this end uses.")
	case peer.attr.DestQPN != qp.QPN:
		return ib.Because("QP %#x is connected to QP %#x, not to this one", dest, peer.attr.DestQPN).
			Hint("Check the dest_qp_num of both ends.")
	case peer.attr.ReceivePSN != qp.attr.SendPSN && (expected == peer.attr.ReceivePSN || r.acked == 0):
		return ib.Because("QP %#x has rq_psn %#x, and this QP's sq_psn is %#x", dest, peer.attr.ReceivePSN, qp.attr.SendPSN).Hint(equalPSNs)
	}
	return ib.Because("QP %#x is connected and ready, so packets or their acknowledgements were lost %d times in a row", dest, qp.attr.RetryCount+1).
		Hint("Look at the fault rules, or raise timeout and retry_cnt.")
}

func (qp *QP) explainOversize() ib.Reason {
	return ib.Because("a packet of %d bytes was dropped: QP %#x has a path MTU of %d, and the active MTU of %s is %d",
		qp.oversize, qp.QPN, qp.mtu, qp.Port.Name, qp.Port.MTU().Bytes()).Hint("Take path_mtu from the active_mtu of both ports.")
}

func place(addr fmt.Stringer, lid uint16) string {
	if lid != 0 {
		return fmt.Sprintf("LID %d", lid)
	}
	return addr.String()
}

// explainUnreachable says why packets on a path reach no QP that can take them, if this daemon can know.
func (e *Engine) explainUnreachable(from *QP, path *link.Path, dest roce.QPN) (ib.Reason, bool) {
	to := place(path.Dst, path.DLID)
	local := false
	for _, port := range e.fabric.Ports {
		local = local || port.Accepts(from.Port, path)
	}
	peer := e.qps[dest]
	ended, existed := e.numbers.retired.entries[dest]
	switch {
	case !from.Port.Up():
		return ib.Because("the port of %s is down", from.Port.Name), true
	case !local && from.Port.Link != nil:
		return ib.Reason{}, false
	case !local && peer == nil:
		return ib.Because("%s is not an address of this daemon, and the local link reaches no other machine", to).
			Hint("For a peer elsewhere, give both ends a device with link=udp; else check the destination GID or LID."), true
	case peer == nil && existed && ended.exited:
		return ib.Because("QP %#x is gone: its process, pid %d, has ended", dest, ended.pid), true
	case peer == nil && existed:
		return ib.Because("QP %#x is gone: pid %d destroyed it", dest, ended.pid), true
	case peer == nil:
		return ib.Because("this daemon has no QP %#x", dest).
			Hint("Check the destination QPN. If the peer runs under another daemon, start both with the same --device options and without --private."), true
	case !peer.Port.Accepts(from.Port, path):
		return ib.Because("QP %#x is on %s, which packets for %s do not reach", dest, peer.Port.Name, to).
			Hint("Check the destination GID or LID."), true
	case !peer.Port.Up():
		return ib.Because("the port of %s is down", peer.Port.Name), true
	case peer.service != from.service || peer.Type == ib.XRCInitiator:
		return ib.Because("QP %#x is of the type %v, and this one is %v", dest, peer.Type, from.Type).Hint("Check the destination QPN."), true
	case peer.attr.State < ib.RTR:
		return ib.Because("QP %#x is still in %v, not yet in RTR", dest, peer.attr.State).
			Hint("Send only after the peer has said that its QP is in RTR."), true
	case peer.attr.State == ib.Error && peer.lastError.Text != "":
		return within(peer.lastError, "QP %#x is in the error state", dest), true
	case peer.attr.State == ib.Error:
		return ib.Because("QP %#x was moved to the error state, as by a disconnect", dest), true
	}
	return ib.Reason{}, false
}

// explainUndelivered tells the sender of an unreliable message that reached no QP, since no completion will.
func (e *Engine) explainUndelivered(path *link.Path, p *roce.Packet) {
	from := e.qps[path.SenderQP]
	if from == nil || from.Type.Reliable() || from.undelivered == p.DestQP {
		return
	}
	from.undelivered = p.DestQP
	reason, found := e.explainUnreachable(from, path, p.DestQP)
	if !found {
		reason = ib.Because("QP %#x is connected to another address", p.DestQP).Hint("Check the GIDs of both ends.")
	}
	// Programs that shut down send to peers that have gone.
	severity := ib.SeverityError
	_, existed := e.numbers.retired.entries[p.DestQP]
	if peer := e.qps[p.DestQP]; peer == nil && existed || peer != nil && peer.attr.State == ib.Error {
		severity = ib.SeverityLog
	}
	from.tell(severity, within(reason, "a %v message was dropped", from.Type))
}

// explainDrop tells both ends why the QP dropped an unreliable message.
func (qp *QP) explainDrop(path *link.Path, cause ib.Reason) {
	qp.tellBothEnds(path, within(cause, "a %v message for QP %#x was dropped", qp.Type, qp.QPN))
}

// explainFalseDuplicate speaks up when the PSN just before the first one arrives. Its sender is
// acknowledged and sees no error; one that is further behind gets no usable answer, and times out.
func (qp *QP) explainFalseDuplicate(path *link.Path, p *roce.Packet) {
	r := &qp.responder
	if r.msn == 0 && r.expected == qp.attr.ReceivePSN && p.PSN.Add(1) == r.expected && (p.Opcode.IsSend() || p.Opcode.IsWrite()) {
		qp.tellBothEnds(path, ib.Because("a request from QP %#x was acknowledged but not carried out: its PSN, %#x, comes before the rq_psn of QP %#x, %#x, so it passes for a duplicate",
			qp.attr.DestQPN, p.PSN, qp.QPN, r.expected).Hint(equalPSNs))
	}
}

func (qp *QP) tellBothEnds(path *link.Path, reason ib.Reason) {
	qp.lastError = reason
	qp.tell(ib.SeverityError, reason)
	if from := qp.engine.qps[path.SenderQP]; from != nil && !sameAudience(from.Owner, qp.Owner) {
		from.tell(ib.SeverityError, reason)
	}
}
