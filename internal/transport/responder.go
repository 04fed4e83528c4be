package transport

import (
	"cmp"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	equalMTUs = "Give both QPs the same path_mtu."
	// ackInterval is how often a message that trickles in from a network is acknowledged
	// unasked, so that its requester can tell a slow path from a broken one.
	ackInterval = time.Millisecond
)

// responder carries out the requests of a QP's peer, and keeps what it owes in answer.
type responder struct {
	*qpContext
	receiver receiver
	replies  replyQueue

	// expected is the PSN of the next request, and msn counts the finished messages.
	expected roce.PSN
	msn      uint32
	// nakSent keeps the responder quiet until the expected packet comes.
	nakSent     bool
	established bool
	message     message
	results     atomicResults
	postponed   postponedWrites
	// refused is why the responder failed, or nil.
	refused *refusal
}

// message is the send or write whose first packet has come and whose last has not.
type message struct {
	kind   messageKind
	offset uint32
	// target is where a write goes.
	target access
	// ackedAt is when it began, or was last acknowledged unasked.
	ackedAt clock.Time
}

type messageKind uint8

const (
	noMessage messageKind = iota
	sendMessage
	writeMessage
)

func newResponder(c *qpContext) responder {
	return responder{qpContext: c, receiver: receiver{qpContext: c}, replies: replyQueue{qpContext: c}}
}

// take serves a run of RC, UC or XRC requests. It stops at a refusal that is to fail the QP, and returns that.
func (r *responder) take(from *link.Path, packets []roce.Packet) *refusal {
	if !r.established && r.attr.State == ib.RTR {
		r.Raise(ib.EventEstablished)
	}
	r.established = true
	// A completion that overruns its CQ fails the QP at once.
	for i := 0; i < len(packets) && r.attr.State != ib.Error; i++ {
		p := &packets[i]
		if !r.inSequence(from, p) {
			continue
		}
		refused := r.execute(p)
		switch {
		case r.attr.State == ib.Error:
		case refused == nil:
			r.accept(p)
		case r.Type == ib.UC && refused.status == ib.Success:
			r.dropMessage(from, p, refused)
		case refused == noReceive:
			r.Port.Counters.Drops[link.DropNoReceive]++
			r.nak(roce.NakRNR(r.attr.MinRNRTimer))
		default:
			return cmp.Or(r.storePostponed(), refused)
		}
	}
	m := &r.message
	trickling := m.kind != noMessage && from.Sender == nil && r.Type != ib.UC && !r.nakSent
	if trickling && r.now().Sub(m.ackedAt) >= ackInterval {
		r.replies.ackDue, m.ackedAt = true, r.now()
	}
	return r.commit()
}

// commit stores the payloads taken so far.
func (r *responder) commit() *refusal {
	refused, psn := r.receiver.commit()
	if refused != nil {
		r.expected = psn
	}
	return refused
}

// busy reports whether the responder has a request whose answer must wait.
func (r *responder) busy() bool { return r.replies.pending() || r.postponed.holds() }

func (r *responder) nak(syndrome roce.Syndrome) { r.replies.nakDue, r.nakSent = syndrome, true }

// refuse notes the refusal that fails the QP, and tells the requester if that is to hear of it.
func (r *responder) refuse(refused *refusal) {
	r.refused = refused
	// A kernel destroys a process's QPs before its pages are freed, so their peers only time out.
	if refused.nak != 0 && r.Type.Reliable() && !r.Owner.Vanished {
		r.nak(refused.nak)
	}
}

// inSequence reports whether a packet is to be carried out, and otherwise does what its PSN calls for.
func (r *responder) inSequence(from *link.Path, p *roce.Packet) bool {
	counters := &r.Port.Counters
	switch distance := p.PSN.Sub(r.expected); {
	case r.Type == ib.UC:
		// A gap loses the message under way, and the next first packet starts afresh.
		if distance != 0 || p.Opcode.First() {
			r.message.kind = noMessage
		}
		r.expected = p.PSN
		if !p.Opcode.First() && r.message.kind == noMessage {
			counters.Drops[link.DropSequence]++
			return false
		}
	case distance > 0:
		counters.OutOfSequence++
		if !r.nakSent {
			r.nak(roce.NakSequence)
		}
		return false
	case distance < 0:
		counters.Duplicates++
		// The sender of the PSN just before the first is acknowledged, and sees no error.
		// One that is further behind gets no usable answer, and times out.
		if distance == -1 && r.msn == 0 && r.expected == r.attr.ReceivePSN && kindOf(p) != noMessage {
			r.watch.notice(Incident{Kind: FalseDuplicate, From: from, Packet: p})
		}
		r.takeDuplicate(p)
		return false
	}
	return true
}

func kindOf(p *roce.Packet) messageKind {
	switch {
	case p.Opcode.IsSend():
		return sendMessage
	case p.Opcode.IsWrite():
		return writeMessage
	}
	return noMessage
}

// accept moves past a packet that has been carried out.
func (r *responder) accept(p *roce.Packet) {
	r.expected = r.expected.Add(1)
	if p.Opcode.Operation() == roce.ReadRequest {
		r.expected = p.PSN.Add(r.packetsIn(p.Length))
	}
	if p.Opcode.Last() {
		r.msn++
		r.message.kind = noMessage
	}
	r.nakSent = false
	if r.replies.nakDue != 0 {
		// Packets were dropped before this one came, so they must be asked for all the same.
		r.replies.nakDue = roce.NakSequence
	}
	if p.AckReq && r.Type != ib.UC && kindOf(p) != noMessage {
		r.replies.ackDue = true
	}
}

// execute carries out a packet that is in sequence.
func (r *responder) execute(p *roce.Packet) *refusal {
	domain, srq, refused := r.resources(p)
	if refused != nil {
		return refused
	}
	kind, underWay := kindOf(p), r.message.kind
	switch size := len(p.Payload); {
	case p.Opcode.First() != (underWay == noMessage) || underWay != noMessage && underWay != kind:
		return invalidRequest(because(ib.IDBadPacket, "a packet of the kind %v cannot follow the one before it",
			p.Opcode))
	case size > r.mtu || size < r.mtu && !p.Opcode.Last():
		return invalidRequest(because(ib.IDMTUMismatch,
			"QP %#x has a path MTU of %d, and got a packet of %d bytes that was cut for another",
			r.QPN, r.mtu, size).Hint(equalMTUs))
	case underWay == noMessage:
		r.message.offset, r.message.ackedAt = 0, r.now()
	}
	if stores := &r.shared.stores; stores.domain != domain {
		// The SRQs of an XRC target may be in several processes.
		if refused := r.commit(); refused != nil || r.attr.State == ib.Error {
			return refused
		}
		stores.domain = domain
	}
	if r.postponed.holds() && !r.mayPassPostponed(p) {
		if refused := r.queuePostponed(); refused != nil {
			return refused
		}
	}
	switch kind {
	case sendMessage:
		return r.takeSend(p, domain, srq)
	case writeMessage:
		return r.takeWrite(p, domain, srq)
	}
	return r.takeReadOrAtomic(p, domain)
}

// resources returns the PD that governs a request's keys, and the SRQ, if any, that it uses.
func (r *responder) resources(p *roce.Packet) (*Domain, *SRQ, *refusal) {
	if r.Type != ib.XRCTarget {
		return r.Domain, r.SRQ, nil
	}
	srq := r.shared.srqs[p.SRQ]
	if srq == nil || srq.XRC != r.XRC || r.receiver.held && r.receiver.from != srq {
		reason := because(ib.IDWrongPeer, "%#x is not the number of an SRQ in the XRC domain of the target", p.SRQ)
		return nil, nil,
			invalidRequest(reason.Hint("Set qp_type.xrc.remote_srqn to what ibv_get_srq_num gave the receiver."))
	}
	return srq.Domain, srq, nil
}

// permit checks the QP's own access flags.
func (r *responder) permit(need ib.Access) *refusal {
	granted := r.attr.Access
	if r.Quirks.AtomicsImplied && granted&(ib.RemoteRead|ib.RemoteWrite) != 0 {
		granted |= ib.RemoteAtomic
	}
	if granted&need == need {
		return nil
	}
	return invalidRequest(because(ib.IDNoAccess, "the qp_access_flags of QP %#x lack %v", r.QPN, need&^granted).
		Hint("Add the flag on that QP's move to INIT; with rdma_cm, reads and atomics need responder_resources."))
}

func (r *responder) takeSend(p *roce.Packet, domain *Domain, srq *SRQ) *refusal {
	m := &r.message
	if refused := r.receiver.claim(srq); refused != nil {
		return refused
	}
	m.kind = sendMessage
	end := uint64(m.offset) + uint64(len(p.Payload))
	switch {
	case end > uint64(r.MaxMessage):
		return refuse(roce.NakInvalidRequest, ib.LocalLengthError, r.tooLong(end))
	case end > r.receiver.capacity:
		size := "at least "
		if p.Opcode.Last() {
			size = ""
		}
		reason := because(ib.IDSmallReceive, "the message has %s%d bytes, and the receive buffer holds %d", size, end,
			r.receiver.capacity).
			Hint("Post receives as large as the largest message.")
		return refuse(roce.NakInvalidRequest, ib.LocalLengthError, reason)
	}
	if refused := r.receiver.scatter(p.PSN, m.offset, p.Payload, p.Opcode.Last()); refused != nil {
		return refused
	}
	if p.Opcode.Headers()&roce.IETH != 0 {
		if denied := r.protection.invalidate(domain, p.Invalidate); denied != nil {
			// The send itself has been carried out, so the error is the responder's alone.
			r.accept(p)
			return &refusal{status: ib.RemoteInvalidRequest, denial: *denied}
		}
	}
	m.offset = uint32(end)
	if p.Opcode.Last() {
		r.receiver.finish(p, m.offset)
	}
	return nil
}

func (r *responder) takeWrite(p *roce.Packet, domain *Domain, srq *SRQ) *refusal {
	m, stores := &r.message, &r.shared.stores
	if p.Opcode.First() {
		if refused := r.permit(ib.RemoteWrite); refused != nil {
			return refused
		}
		if p.Length > r.MaxMessage {
			return invalidRequest(r.tooLong(uint64(p.Length)))
		}
		m.target.domain, m.target.addr, m.target.length, m.target.key = domain, p.VA, uint64(p.Length), p.RKey
		m.target.need, m.target.purpose = ib.RemoteWrite, remoteWrite
		r.Port.Counters.Writes++
	}
	end := uint64(m.offset) + uint64(len(p.Payload))
	if end > m.target.length || p.Opcode.Last() && end < m.target.length || domain != m.target.domain {
		return invalidRequest(because(ib.IDBadPacket,
			"the packets of a write carry %d bytes, and its header announced %d",
			end, m.target.length))
	}
	// A write with immediate data uses up a receive, which then reports the write's failure.
	immediate, status := p.Opcode.Headers()&roce.ImmDt != 0, ib.Flushed
	if immediate {
		if refused := r.receiver.claim(srq); refused != nil {
			return refused
		}
		status = ib.LocalAccessError
	}
	if m.target.length > 0 {
		// Each packet is checked, since the memory may have been deregistered after the first.
		place, denied := r.protection.translate(&m.target)
		switch {
		case denied != nil && immediate && r.Type.Reliable():
			return &refusal{roce.NakRemoteAccess, status, *denied}
		case denied != nil:
			return accessError(denied)
		case len(p.Payload) > 0:
			postponed := r.watched && !immediate && r.postpone(p)
			if !postponed {
				spans := place.AppendSpan(stores.spans, uint64(m.offset), p.Payload)
				stores.add(spans, origin{psn: p.PSN, status: status, purpose: remoteWrite}, p.Opcode.Last())
			}
		}
	}
	m.kind, m.offset = writeMessage, uint32(end)
	if immediate {
		r.receiver.finish(p, m.offset)
	}
	return nil
}

// dropMessage discards a UC message, as the service does instead of failing.
func (r *responder) dropMessage(from *link.Path, p *roce.Packet, refused *refusal) {
	r.message.kind = noMessage
	if refused == noReceive {
		r.receiver.dropUnreceived(from, p)
		return
	}
	r.Port.Counters.Drops[link.DropAccess]++
	r.watch.notice(Incident{Kind: MessageDropped, From: from, Reason: refused.reason})
}

// addReplies adds as many of the queued replies as fit to an empty burst. It returns a refusal that is to fail the QP.
func (r *responder) addReplies(b *burst) *refusal {
	if !r.replies.pending() {
		return nil
	}
	refused, psn := r.replies.fill(b)
	if refused != nil {
		r.expected = psn
	}
	return refused
}

// addAcknowledgement adds the ACK or NAK that is due, if no reply must go before it.
func (r *responder) addAcknowledgement(b *burst) { r.replies.acknowledge(b, r.expected, r.msn) }
