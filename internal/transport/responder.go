package transport

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

const equalMTUs = "Give both QPs the same path_mtu."

// responder is the receiving half of a QP.
type responder struct {
	expected roce.PSN
	// msn counts the finished messages.
	msn         uint32
	established bool
	message     message
	receive     heldReceive
	answers
	// refused is why the responder failed, for a peer in this daemon to tell.
	refused *refusal
}

// message is the send or write whose first packet has come and whose last has not.
type message struct {
	kind   messageKind
	offset uint32
	// target is where a write goes.
	target use
}

type messageKind uint8

const (
	noMessage messageKind = iota
	sendMessage
	writeMessage
)

// heldReceive is a receive request that has been taken from its ring and not completed.
type heldReceive struct {
	ib.ReceiveRequest
	held bool
	// ever says that the QP has taken a receive since it was reset.
	ever     bool
	capacity uint64
	// srq is where it came from, or nil.
	srq *SRQ
}

// refusal is why a responder does not carry a request out.
type refusal struct {
	nak roce.Syndrome
	// status is what a held receive completes with; Success means that the receive is not at fault.
	status    ib.Status
	violation ib.Violation
	reason    ib.Reason
}

// noReceive is the one refusal that is not fatal.
var noReceive = &refusal{}

func invalidRequest(reason ib.Reason) *refusal {
	return &refusal{nak: roce.NakInvalidRequest, reason: reason}
}

func (d *denial) remote() *refusal {
	return &refusal{nak: roce.NakRemoteAccess, violation: d.violation, reason: d.reason}
}

// takeRequests serves a run of requests for one RC, UC or XRC responder.
func (qp *QP) takeRequests(path *link.Path, packets []roce.Packet) {
	r := &qp.responder
	if !r.established {
		qp.establish()
	}
	for i := 0; i < len(packets) && qp.attr.State != ib.Error; i++ {
		p := &packets[i]
		if !qp.inSequence(path, p) {
			continue
		}
		refused := qp.execute(p)
		switch {
		case qp.attr.State == ib.Error:
		case refused == nil:
			qp.accepted(p)
		case qp.Type == ib.UC && refused.status == ib.Success:
			qp.dropMessage(path, p, refused)
		case refused == noReceive:
			qp.Port.Counters.Drops[link.DropNoReceive]++
			qp.nak(roce.NakRNR(qp.attr.MinRNRTimer))
		case qp.land():
			qp.reject(refused, path)
		}
	}
	qp.land()
}

func (qp *QP) establish() {
	qp.responder.established = true
	if qp.attr.State == ib.RTR {
		qp.Raise(ib.EventEstablished)
	}
	if qp.OnEstablished != nil {
		qp.OnEstablished()
	}
}

// inSequence reports whether a packet is to be carried out, and otherwise does what its PSN calls for.
func (qp *QP) inSequence(path *link.Path, p *roce.Packet) bool {
	r, counters := &qp.responder, &qp.Port.Counters
	distance := p.PSN.Sub(r.expected)
	switch {
	case qp.Type == ib.UC:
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
			qp.nak(roce.NakSequence)
		}
		return false
	case distance < 0:
		counters.Duplicates++
		qp.explainFalseDuplicate(path, p)
		qp.repeatAnswer(p)
		return false
	}
	return true
}

func (qp *QP) accepted(p *roce.Packet) {
	r := &qp.responder
	r.expected = r.expected.Add(1)
	if p.Opcode.Operation() == roce.ReadRequest {
		r.expected = p.PSN.Add(qp.packetsIn(p.Length))
	}
	if p.Opcode.Last() {
		r.msn++
		r.message.kind = noMessage
	}
	r.nakSent = false
	if r.nakDue != 0 {
		// Packets were dropped before this one came, so they must be asked for all the same.
		r.nakDue = roce.NakSequence
	}
	if p.AckReq && qp.Type != ib.UC && (p.Opcode.IsSend() || p.Opcode.IsWrite()) {
		r.ackDue = true
		qp.scheduleAnswers()
	}
}

func (qp *QP) packetsIn(length uint32) int { return max(1, (int(length)+qp.mtu-1)/qp.mtu) }

// execute carries out a packet that is in sequence.
func (qp *QP) execute(p *roce.Packet) *refusal {
	domain, srq, refused := qp.resources(p)
	if refused != nil {
		return refused
	}
	kind := noMessage
	if p.Opcode.IsSend() {
		kind = sendMessage
	} else if p.Opcode.IsWrite() {
		kind = writeMessage
	}
	under := qp.responder.message.kind
	switch size := len(p.Payload); {
	case p.Opcode.First() != (under == noMessage) || under != noMessage && under != kind:
		return invalidRequest(ib.Because("a packet of the kind %v cannot follow the one before it", p.Opcode))
	case size > qp.mtu || size < qp.mtu && !p.Opcode.Last():
		return invalidRequest(ib.Because("QP %#x has a path MTU of %d, and got a packet of %d bytes that was cut for another", qp.QPN, qp.mtu, size).Hint(equalMTUs))
	}
	if l := &qp.engine.landing; l.space != domain.Space {
		if !qp.land() {
			return nil
		}
		l.space = domain.Space
	}
	switch kind {
	case sendMessage:
		return qp.takeSend(p, domain, srq)
	case writeMessage:
		return qp.takeWrite(p, domain, srq)
	}
	return qp.takeQuery(p, domain)
}

// resources returns the PD and the SRQ, if any, that a request uses.
func (qp *QP) resources(p *roce.Packet) (*Domain, *SRQ, *refusal) {
	if qp.Type != ib.XRCTarget {
		return qp.Domain, qp.SRQ, nil
	}
	srq, held := qp.engine.srqs[p.SRQ], &qp.responder.receive
	if srq == nil || srq.XRC != qp.XRC || held.held && held.srq != srq {
		return nil, nil, invalidRequest(ib.Because("%#x is not the number of an SRQ in the XRC domain of the target", p.SRQ).
			Hint("Set qp_type.xrc.remote_srqn to what ibv_get_srq_num gave the receiver."))
	}
	return srq.Domain, srq, nil
}

// permit checks the QP's own access flags.
func (qp *QP) permit(need ib.Access) *refusal {
	granted := qp.attr.Access
	if qp.AtomicsImplied && granted&(ib.RemoteRead|ib.RemoteWrite) != 0 {
		granted |= ib.RemoteAtomic
	}
	if granted&need == need {
		return nil
	}
	return invalidRequest(ib.Because("the qp_access_flags of QP %#x lack %v", qp.QPN, need&^granted).
		Hint("Add the flag on that QP's move to INIT; with rdma_cm, reads and atomics need responder_resources."))
}

// claimReceive makes sure that a receive request is held.
func (qp *QP) claimReceive(srq *SRQ) *refusal {
	h := &qp.responder.receive
	if h.held {
		return nil
	}
	h.SGEs, h.Malformed = h.SGEs[:0], nil
	if srq != nil {
		h.held = srq.take(&h.ReceiveRequest)
	} else {
		h.held = qp.Receives.NextReceive(&h.ReceiveRequest)
	}
	if !h.held {
		return noReceive
	}
	h.srq, h.ever, h.capacity = srq, true, lengthOf(h.SGEs)
	if h.Malformed != nil {
		return &refusal{nak: roce.NakRemoteOperation, status: ib.LocalQPError, reason: *h.Malformed}
	}
	return nil
}

// fill lands data in the held receive.
func (qp *QP) fill(domain *Domain, psn roce.PSN, offset uint32, data []byte, last bool) *refusal {
	l, h := &qp.engine.landing, &qp.responder.receive
	into := buffer{domain, h.SGEs, ib.LocalWrite, "receive buffer"}
	if h.srq != nil {
		into.domain, into.what = h.srq.Domain, sharedBuffer
	}
	spans, denied := qp.spread(l.spans, into, uint64(offset), data)
	if denied != nil {
		return &refusal{roce.NakRemoteOperation, ib.LocalProtectionError, denied.violation, denied.reason}
	}
	l.adopt(spans, origin{psn: psn, status: ib.LocalProtectionError}, last)
	return nil
}

// finishReceive queues the held receive's completion, for the caller to add to.
func (qp *QP) finishReceive(p *roce.Packet, opcode ib.Opcode, length uint32) *ib.Completion {
	l := &qp.engine.landing
	l.receives = append(l.receives, landedReceive{})
	landed := &l.receives[len(l.receives)-1]
	landed.cq = qp.releaseReceive(&landed.Completion)
	c := &landed.Completion
	c.Opcode, c.Length, c.Solicited = opcode, length, p.Solicited
	c.SrcQP, c.SLID, c.SL = qp.attr.DestQPN, qp.path.DLID, qp.path.SL
	if headers := p.Opcode.Headers(); headers&roce.ImmDt != 0 {
		c.Immediate = p.Immediate
	} else if headers&roce.IETH != 0 {
		c.Invalidated = p.Invalidate
	}
	return c
}

// releaseReceive starts the held receive's completion and returns its CQ.
func (qp *QP) releaseReceive(c *ib.Completion) *CQ {
	h := &qp.responder.receive
	h.held = false
	c.ID, c.QPN, c.Receive = h.ID, qp.QPN, true
	if qp.Type == ib.XRCTarget {
		c.SRQ = h.srq.Number
		return h.srq.CQ
	}
	return qp.ReceiveCQ
}

func (qp *QP) completeReceive(cq *CQ, c *ib.Completion) {
	qp.Port.Counters.Receives[c.Status]++
	cq.add(c)
}

func (qp *QP) takeSend(p *roce.Packet, domain *Domain, srq *SRQ) *refusal {
	m, h := &qp.responder.message, &qp.responder.receive
	if p.Opcode.First() {
		if refused := qp.claimReceive(srq); refused != nil {
			return refused
		}
		m.kind, m.offset = sendMessage, 0
	}
	end := uint64(m.offset) + uint64(len(p.Payload))
	if end > uint64(qp.MaxMessage) {
		return &refusal{nak: roce.NakInvalidRequest, status: ib.LocalLengthError, reason: qp.tooLong(end)}
	}
	if end > h.capacity {
		size := "at least "
		if p.Opcode.Last() {
			size = ""
		}
		return &refusal{nak: roce.NakInvalidRequest, status: ib.LocalLengthError,
			reason: ib.Because("the message has %s%d bytes, and the receive buffer holds %d", size, end, h.capacity).
				Hint("Post receives as large as the largest message.")}
	}
	if refused := qp.fill(domain, p.PSN, m.offset, p.Payload, p.Opcode.Last()); refused != nil {
		return refused
	}
	opcode := ib.Send
	if headers := p.Opcode.Headers(); headers&roce.ImmDt != 0 {
		opcode = ib.SendImmediate
	} else if headers&roce.IETH != 0 {
		opcode = ib.SendInvalidate
		if reason, ok := qp.invalidate(domain, p.Invalidate); !ok {
			// The send itself has been carried out, so the error is the responder's alone.
			qp.accepted(p)
			return &refusal{roce.Ack, ib.RemoteInvalidRequest, ib.BadKey, reason}
		}
	}
	m.offset = uint32(end)
	if p.Opcode.Last() {
		qp.finishReceive(p, opcode, m.offset)
	}
	return nil
}

func (qp *QP) takeWrite(p *roce.Packet, domain *Domain, srq *SRQ) *refusal {
	m, l := &qp.responder.message, &qp.engine.landing
	if p.Opcode.First() {
		if refused := qp.permit(ib.RemoteWrite); refused != nil {
			return refused
		}
		if p.Length > qp.MaxMessage {
			return invalidRequest(qp.tooLong(uint64(p.Length)))
		}
		m.target, m.offset = use{domain, p.RKey, p.VA, uint64(p.Length), ib.RemoteWrite, "write"}, 0
	}
	end := uint64(m.offset) + uint64(len(p.Payload))
	if end > m.target.length || p.Opcode.Last() && end < m.target.length || domain != m.target.domain {
		return invalidRequest(ib.Because("the packets of a write carry %d bytes, and its header announced %d", end, m.target.length))
	}
	// A write with immediate data uses up a receive, which then reports the write's failure.
	immediate, status := p.Opcode.Headers()&roce.ImmDt != 0, ib.Flushed
	if immediate {
		if refused := qp.claimReceive(srq); refused != nil {
			return refused
		}
		status = ib.LocalAccessError
	}
	if m.target.length > 0 {
		// Each packet is checked, since the memory may have been deregistered after the first.
		addr, denied := qp.locate(&m.target)
		if denied != nil {
			refused := denied.remote()
			if immediate && qp.Type.Reliable() {
				refused.status = status
			}
			return refused
		}
		if len(p.Payload) > 0 {
			l.adopt(append(l.spans, memory.Span{Addr: addr + uint64(m.offset), Data: p.Payload}), origin{psn: p.PSN, status: status}, p.Opcode.Last())
		}
	}
	m.kind, m.offset = writeMessage, uint32(end)
	if immediate {
		qp.finishReceive(p, ib.WriteImmediate, m.offset)
	}
	return nil
}

// dropMessage discards a UC message, as the service does instead of failing.
func (qp *QP) dropMessage(path *link.Path, p *roce.Packet, refused *refusal) {
	qp.responder.message.kind = noMessage
	if refused == noReceive {
		qp.dropUnreceived(path, p)
		return
	}
	qp.Port.Counters.Drops[link.DropAccess]++
	qp.explainDrop(path, refused.reason)
}
