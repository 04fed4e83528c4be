package transport

import (
	"fmt"

	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const equalPSNs = "Each end's rq_psn must equal the other's sq_psn."

// Explainer is the observer that turns incidents into findings.
// Unlike a device, it looks at both ends of a connection if they are in this daemon.
type Explainer struct {
	NopObserver
	report    ib.Reporter
	destroyed fifo.History[roce.QPN, destroyedQP]
	// oversize holds the length of the last packet that a QP dropped for its port's MTU.
	oversize map[*QP]int
	// undelivered holds the last destination that a QP's unreliable message failed to reach.
	undelivered map[*QP]roce.QPN
	// parted is the QP that is about to fail as part of an orderly shutdown, or nil.
	parted *QP
}

type destroyedQP struct {
	process string
	exited  bool
}

// NewExplainer returns an explainer that hands its findings to report.
func NewExplainer(report ib.Reporter) *Explainer {
	return &Explainer{report: report, oversize: map[*QP]int{}, undelivered: map[*QP]roce.QPN{}}
}

// within puts a headline before a cause.
func within(cause ib.Reason, format string, args ...any) ib.Reason {
	headline := ib.Because(format, args...)
	cause.Cause, cause.Text = headline.Cause+cause.Cause, headline.Text+": "+cause.Text
	return cause
}

// because formats a reason of a kind.
func because(id ib.FindingID, format string, args ...any) ib.Reason {
	return ib.Because(format, args...).WithID(id)
}

func findingAbout(qp *QP, severity ib.Severity, reason ib.Reason) ib.Finding {
	return ib.Finding{
		Severity: qp.Owner.Severity(severity), Owner: qp.Owner, Device: qp.Port.Name, QPN: qp.QPN, Reason: reason,
	}
}

// sameAudience reports whether one person sees the findings of both owners.
func sameAudience(a, b *ib.Owner) bool { return a == b || a != nil && a.Run != nil && a.Run == b.Run }

func (x *Explainer) tell(qp *QP, reason ib.Reason) {
	x.report(findingAbout(qp, ib.SeverityError, reason))
}

func (x *Explainer) tellBothEnds(qp *QP, from *link.Path, reason ib.Reason) {
	qp.lastError = reason
	x.tell(qp, reason)
	if sender := qp.engine.qps[from.SenderQP]; sender != nil && !sameAudience(sender.Owner, qp.Owner) {
		x.tell(sender, reason)
	}
}

// Noticed implements [Observer].
func (x *Explainer) Noticed(qp *QP, in Incident) {
	switch w := in.WQE; in.Kind {
	case RequestRefused:
		if peer := qp.localPeer(); peer != nil && peer.responder.refused != nil {
			w.violation, w.reason = peer.responder.refused.violation, &peer.responder.refused.reason
		}
	case RetriesExceeded:
		w.reason = new(x.explainSilence(qp))
		if x.partedInOrder(qp) {
			x.parted = qp
		}
	case EndlessAckWait:
		x.tell(qp, within(x.explainSilence(qp), "%s is stuck, and timeout=0 waits for ever", qp.name(w)).At(w.call))
	case EndlessRNRWait:
		x.tell(qp, because(ib.IDNoReceive,
			"%s is stuck: QP %#x has had no receive posted for %v, and rnr_retry=7 waits for ever",
			qp.name(w), qp.attr.DestQPN, patience).Hint("Post a receive at the peer.").At(w.call))
	case MessageDropped:
		x.tellBothEnds(qp, in.From, within(in.Reason, "a %v message for QP %#x was dropped", qp.Type, qp.QPN))
	case MessageUndelivered:
		x.tellUndelivered(qp, in.From, in.Packet.DestQP)
	case FalseDuplicate:
		x.tellBothEnds(qp, in.From,
			because(ib.IDPSNMismatch, "a request from QP %#x was acknowledged but not carried out: "+
				"its PSN, %#x, comes before the rq_psn of QP %#x, %#x, so it passes for a duplicate",
				qp.attr.DestQPN, in.Packet.PSN, qp.QPN, qp.attr.ReceivePSN).Hint(equalPSNs))
	case PacketOversize:
		first := x.oversize[qp] == 0
		x.oversize[qp] = len(in.Packet.Payload)
		// A reliable requester in this daemon gives the reason when it runs out of retries.
		if first && (!qp.Type.Reliable() || qp.localPeer() == nil) {
			x.tell(qp, x.explainOversize(qp))
		}
	case ReceiveFailed:
		qp.lastError = in.Reason
		x.tell(qp, in.Reason)
	case QPFailed:
		switch {
		case in.Flushed == 1:
			in.Reason.Text += ". 1 later request was flushed"
		case in.Flushed > 1:
			in.Reason.Text += fmt.Sprintf(". %d later requests were flushed", in.Flushed)
		}
		if qp.attr.State == ib.SQE {
			in.Reason.Text += ". The QP is in SQE, and flushes its sends until it is moved to RTS"
		}
		if x.parted == qp {
			x.parted, in.Severity = nil, ib.SeverityLog
		}
		finding := findingAbout(qp, in.Severity, in.Reason)
		x.report(finding)
		// The receive that an XRC target has failed may be that of another process.
		if srq := qp.responder.receiver.from; srq != nil && !srq.closed && qp.responder.refused != nil &&
			qp.responder.refused.status != ib.Success && !sameAudience(srq.Domain.Owner, qp.Owner) {
			finding.Owner, finding.Severity = srq.Domain.Owner, srq.Domain.Owner.Severity(in.Severity)
			x.report(finding)
		}
	case QPReset, ConnectionClosed:
		delete(x.oversize, qp)
		delete(x.undelivered, qp)
	case QPDestroyed:
		x.destroyed.Put(qp.QPN, destroyedQP{qp.Owner.Process(), in.Exited})
	}
}

// partedInOrder reports whether all that a QP has lost is empty writes, with which middleware flushes or probes a
// connection, to a peer whose program has closed its end. Such failures are expected.
func (x *Explainer) partedInOrder(qp *QP) bool {
	for w := qp.outstanding.head; w != nil; w = w.following {
		if w.Opcode != ib.Write || w.length > 0 {
			return false
		}
	}
	if peer := qp.localPeer(); peer != nil {
		return peer.attr.State == ib.Error && peer.lastError.Text == ""
	}
	ended, existed := x.destroyed.Get(qp.attr.DestQPN)
	return existed && !ended.exited && !qp.onNetwork()
}

// explainSilence says why nothing is acknowledged.
func (x *Explainer) explainSilence(qp *QP) ib.Reason {
	dest := qp.attr.DestQPN
	if qp.initiator != nil && dest == 0 {
		return because(ib.IDWrongPeer, "it names DC target 0").
			Hint("A DC target has its number only from RTR on; read qp_num after that move.")
	}
	if reason, found := x.explainUnreachable(qp, &qp.path, dest); found {
		return reason
	}
	switch peer := qp.localPeer(); {
	case x.oversize[qp] > 0:
		return x.explainOversize(qp)
	case qp.initiator != nil && x.oversize[peer] == 0:
		return qp.initiator.explainSilence()
	case peer == nil:
		return because(ib.IDNoAnswer, "QP %#x at %v did not answer", dest, qp.path.Dst).
			Hint("Check that the peer is running and in RTR, that the QPN and PSN are its own, " +
				"and that UDP port 4791 is open.")
	case x.oversize[peer] > 0:
		return x.explainOversize(peer)
	case peer.path.GIDType != qp.path.GIDType:
		return explainMixedTypes(qp, peer)
	case !peer.isPeer(&qp.path):
		remedy := "Send the peer the GID of the index that this end uses."
		if qp.Port.LID != 0 {
			remedy = "Send the peer this port's LID, with the src_path_bits that this end uses."
		}
		return because(ib.IDWrongPeer, "QP %#x is connected to %s, and these packets come from %s", dest,
			place(peer.path.Dst, peer.path.DLID), place(qp.path.Src, qp.path.SLID)).Hint(remedy)
	case peer.attr.DestQPN != qp.QPN:
		return because(ib.IDWrongPeer, "QP %#x is connected to QP %#x, not to this one", dest, peer.attr.DestQPN).
			Hint("Check the dest_qp_num of both ends.")
	case peer.attr.ReceivePSN != qp.attr.SendPSN &&
		(peer.responder.expected == peer.attr.ReceivePSN || qp.outstanding.acked == 0):
		return because(ib.IDPSNMismatch, "QP %#x has rq_psn %#x, and this QP's sq_psn is %#x",
			dest, peer.attr.ReceivePSN, qp.attr.SendPSN).Hint(equalPSNs)
	}
	return because(ib.IDNoAnswer,
		"QP %#x is connected and ready, so packets or their acknowledgements were lost %d times in a row",
		dest, qp.attr.RetryCount+1).Hint("Look at the fault rules, or raise timeout and retry_cnt.")
}

func (x *Explainer) explainOversize(qp *QP) ib.Reason {
	return because(ib.IDMTUMismatch,
		"a packet of %d bytes was dropped: QP %#x has a path MTU of %d, and the active MTU of %s is %d",
		x.oversize[qp], qp.QPN, qp.mtu, qp.Port.Name, qp.Port.MTU().Bytes()).
		Hint("Take path_mtu from the active_mtu of both ports.")
}

func place(addr fmt.Stringer, lid uint16) string {
	if lid != 0 {
		return fmt.Sprintf("LID %d", lid)
	}
	return addr.String()
}

// explainUnreachable says why packets on a path reach no QP that can take them, if this daemon can know.
func (x *Explainer) explainUnreachable(from *QP, path *link.Path, dest roce.QPN) (ib.Reason, bool) {
	to := place(path.Dst, path.DLID)
	reached := from.shared.config.Fabric.Reached(from.Port, path)
	local := reached != nil
	peer := from.engine.qps[dest]
	ended, existed := x.destroyed.Get(dest)
	ofGID, badGID := explainSourceGID(from.Port, path, peer)
	switch {
	case !from.Port.Up():
		return explainPortDown(from.Port), true
	case badGID:
		return ofGID, true
	case !local && from.Port.Link != nil:
		return ib.Reason{}, false
	case peer != nil && peer.Port.IndexOf(path.Dst) >= 0 && peer.Port.VLANOf(path.Dst) != path.VLAN:
		return because(ib.IDWrongPeer, "the packets are on %v, and %s of QP %#x is on %v",
			path.VLAN, to, dest, peer.Port.VLANOf(path.Dst)).Hint("Use GIDs of one VLAN at both ends."), true
	case !local && peer == nil:
		return because(ib.IDWrongPeer,
			"%s is not an address of this daemon, and the local link reaches no other machine", to).
			Hint("For a peer elsewhere, give both ends a device with link=udp; " +
				"else check the destination GID or LID."), true
	case local && from.Type.Reliable() && reached.PartedFrom(from.Port):
		return because(ib.IDInjected, "a fault rule has cut the way between %s and %s, or crashed one of them",
			from.Port.Host, reached.Host), true
	case peer == nil && existed && ended.exited:
		return because(ib.IDPeerGone, "QP %#x is gone: its process, %s, has ended", dest, ended.process), true
	case peer == nil && existed:
		return because(ib.IDPeerGone, "QP %#x is gone: %s destroyed it", dest, ended.process), true
	case peer == nil:
		return explainUnknownQP(from.Owner, dest), true
	case !peer.Port.Accepts(from.Port, path):
		return because(ib.IDWrongPeer, "QP %#x is on %s, which packets for %s do not reach", dest, peer.Port, to).
			Hint("Check the destination GID or LID."), true
	case !peer.Port.Up():
		return explainPortDown(peer.Port), true
	case peer.service != from.service || peer.Type == ib.XRCInitiator || peer.Type == ib.DCInitiator ||
		peer.Type == ib.RawPacket:
		return because(ib.IDWrongPeer, "QP %#x is of the type %v, and this one is %v", dest, peer.Type, from.Type).
			Hint("Check the destination QPN."), true
	case peer.attr.State < ib.RTR:
		return because(ib.IDPeerNotReady, "QP %#x is still in %v, not yet in RTR", dest, peer.attr.State).
			Hint("Send only after the peer has said that its QP is in RTR."), true
	case peer.attr.State == ib.Error && peer.lastError.Text != "":
		cause := peer.lastError
		cause.Sites = ib.Sites{} // they are in the peer's program
		return within(cause, "QP %#x is in the error state", dest), true
	case peer.attr.State == ib.Error:
		return because(ib.IDPeerGone, "QP %#x was moved to the error state, as by a disconnect", dest), true
	}
	return ib.Reason{}, false
}

func explainPortDown(port *link.Port) ib.Reason {
	if port.DownFor(link.Faulted) {
		return because(ib.IDInjected, "%v is down, by a fault rule", port)
	}
	return because(ib.IDPortDown, "%v is down", port).Hint("Bring its network interface up.")
}

func explainUnknownQP(owner *ib.Owner, dest roce.QPN) ib.Reason {
	const check = "Check the destination QPN. If the peer runs under another daemon, "
	reason := because(ib.IDWrongPeer, "this daemon has no QP %#x", dest)
	if owner.Run != nil && owner.Run.Private {
		return reason.Hint(check + "start it inside this run, which has a daemon of its own.")
	}
	return reason.Hint(check + "give both the same --device options, and neither --private.")
}

// tellUndelivered tells the sender of an unreliable message that it reached no QP, since no completion will.
func (x *Explainer) tellUndelivered(from *QP, path *link.Path, dest roce.QPN) {
	if last, told := x.undelivered[from]; told && last == dest {
		return
	}
	x.undelivered[from] = dest
	reason, found := x.explainUnreachable(from, path, dest)
	if peer := from.localPeer(); !found && peer != nil && peer.path.GIDType != path.GIDType {
		reason = explainMixedTypes(from, peer)
	} else if !found {
		reason = because(ib.IDWrongPeer, "QP %#x is connected to another address", dest).
			Hint("Check the GIDs of both ends.")
	}
	// Programs that shut down send to peers that have gone.
	severity := ib.SeverityError
	_, existed := x.destroyed.Get(dest)
	if peer := from.engine.qps[dest]; peer == nil && existed || peer != nil && peer.attr.State == ib.Error {
		severity = ib.SeverityLog
	}
	reason = within(reason, "a %v message was dropped", from.Type).At(from.calls.fetched)
	x.report(findingAbout(from, severity, reason))
}
