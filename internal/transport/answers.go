package transport

import (
	"encoding/binary"
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// maxReplies bounds the replies that duplicates can queue.
const maxReplies = 512

// The placement types of a flush.
const (
	flushGlobal     = 1
	flushPersistent = 2
	// flushWholeRegion is the selectivity that ignores the range.
	flushWholeRegion = 1
)

// answers is what a responder owes its peer. Replies go out in order, and then one ACK or NAK for all the rest.
type answers struct {
	replies []reply
	ackDue  bool
	nakDue  roce.Syndrome
	// nakSent keeps the responder quiet until the expected packet comes.
	nakSent   bool
	answering bool
	// results keeps the latest atomics' outcomes, so that a duplicate is not carried out twice.
	results    []result
	nextResult int
}

// reply is the response to a read, an atomic or a flush.
type reply struct {
	psn roce.PSN
	msn uint32
	// source is what is left to read; its length is 0 for other replies.
	source   use
	started  bool
	repeated bool
	atomic   bool
	original uint64
}

type result struct {
	psn      roce.PSN
	original uint64
}

func (a *answers) forgetAnswers() { a.replies, a.ackDue, a.nakDue = a.replies[:0], false, 0 }

func (qp *QP) scheduleAnswers() {
	if r := &qp.responder; !r.answering {
		r.answering = true
		qp.engine.answering.push(qp)
	}
}

func (qp *QP) nak(syndrome roce.Syndrome) {
	qp.responder.nakDue, qp.responder.nakSent = syndrome, true
	qp.scheduleAnswers()
}

// takeQuery carries out a request that needs a reply.
func (qp *QP) takeQuery(p *roce.Packet, domain *Domain) *refusal {
	r, operation := &qp.responder, p.Opcode.Operation()
	answer := reply{psn: p.PSN, msn: r.msn + 1}
	refused := qp.checkDepth(operation)
	switch {
	case refused != nil:
	case operation == roce.ReadRequest:
		answer.source, refused = qp.checkRead(p, domain)
	case operation == roce.Flush:
		refused = qp.checkFlush(p, domain)
	case operation == roce.AtomicWrite:
		refused = qp.writeAtomically(p, domain)
	default:
		answer.atomic = true
		answer.original, refused = qp.runAtomic(p, domain)
	}
	if refused == nil && qp.attr.State != ib.Error {
		r.replies, r.ackDue = append(r.replies, answer), false
		qp.scheduleAnswers()
	}
	return refused
}

func (qp *QP) checkDepth(operation roce.Operation) *refusal {
	r, limit := &qp.responder, int(qp.attr.MaxDestReads)
	if operation == roce.Flush || operation == roce.AtomicWrite {
		limit = maxReplies
	}
	pending := len(r.replies)
	for i := 0; i < len(r.replies) && pending >= limit; i++ {
		if r.replies[i].repeated {
			pending--
		}
	}
	if pending < limit {
		return nil
	}
	return invalidRequest(ib.Because("more reads and atomics are outstanding than the max_dest_rd_atomic of QP %#x, which is %d", qp.QPN, limit).
		Hint("Keep each end's max_rd_atomic within the other's max_dest_rd_atomic; rdma_cm calls them initiator_depth and responder_resources."))
}

func (qp *QP) checkRead(p *roce.Packet, domain *Domain) (use, *refusal) {
	source := use{domain, p.RKey, p.VA, uint64(p.Length), ib.RemoteRead, "read"}
	if refused := qp.permit(ib.RemoteRead); refused != nil || p.Length == 0 {
		return source, refused
	}
	if p.Length > qp.MaxMessage {
		return source, invalidRequest(qp.tooLong(uint64(p.Length)))
	}
	if _, denied := qp.locate(&source); denied != nil {
		return source, denied.remote()
	}
	return source, nil
}

// checkFlush has nothing to do beyond its checks: every earlier write lands before any reply is sent.
func (qp *QP) checkFlush(p *roce.Packet, domain *Domain) *refusal {
	var need ib.Access
	if p.Placement&flushGlobal != 0 {
		need |= ib.FlushGlobal
	}
	if p.Placement&flushPersistent != 0 {
		need |= ib.FlushPersistent
	}
	if need == 0 {
		return invalidRequest(ib.Because("a flush names no placement type"))
	}
	if refused := qp.permit(need); refused != nil {
		return refused
	}
	target := use{domain, p.RKey, p.VA, uint64(p.Length), need, "flush"}
	if _, denied := qp.locate(&target); denied != nil && (denied.violation != ib.BadBounds && denied.violation != ib.BadWrap || p.Selectivity != flushWholeRegion) {
		return denied.remote()
	}
	return nil
}

// locateWord checks the eight bytes of an atomic operation.
func (qp *QP) locateWord(p *roce.Packet, domain *Domain, need ib.Access) (uint64, *refusal) {
	if refused := qp.permit(need); refused != nil {
		return 0, refused
	}
	addr, denied := qp.locate(&use{domain, p.RKey, p.VA, atomicSize, need, "atomic"})
	switch {
	case denied != nil:
		return 0, denied.remote()
	case p.VA%atomicSize != 0:
		return 0, invalidRequest(ib.Because("the atomic's address %#x is misaligned", p.VA).Hint("Use an address that is a multiple of 8."))
	}
	return addr, nil
}

func (qp *QP) writeAtomically(p *roce.Packet, domain *Domain) *refusal {
	if len(p.Payload) != atomicSize {
		return invalidRequest(ib.Because("an atomic write carries %d bytes instead of 8", len(p.Payload)))
	}
	addr, refused := qp.locateWord(p, domain, ib.RemoteWrite)
	if l := &qp.engine.landing; refused == nil {
		l.adopt(append(l.spans, memory.Span{Addr: addr, Data: p.Payload}), origin{psn: p.PSN, status: ib.Flushed}, true)
		qp.land()
	}
	return refused
}

// runAtomic is atomic among all QPs of the daemon, because one loop runs them.
func (qp *QP) runAtomic(p *roce.Packet, domain *Domain) (original uint64, refused *refusal) {
	addr, refused := qp.locateWord(p, domain, ib.RemoteAtomic)
	if refused != nil || !qp.land() {
		return 0, refused
	}
	e := qp.engine
	span := append(e.landing.spans[:0], memory.Span{Addr: addr, Data: e.word[:], Last: true}) //nolint:gocritic // It borrows the empty list's room.
	_, err := domain.Space.Read(span)
	original = binary.NativeEndian.Uint64(e.word[:])
	value := original + p.SwapAdd
	if p.Opcode.Operation() == roce.CompareSwap {
		if value = original; original == p.Compare {
			value = p.SwapAdd
		}
	}
	if err == nil && value != original {
		binary.NativeEndian.PutUint64(e.word[:], value)
		_, err = domain.Space.Write(span)
	}
	e.landing.spans = span[:0]
	if err != nil {
		return 0, &refusal{nak: roce.NakRemoteOperation, reason: memoryFailure(err)}
	}
	r := &qp.responder
	if len(r.results) < int(qp.attr.MaxDestReads) {
		r.results = append(r.results, result{p.PSN, original})
	} else {
		r.results[r.nextResult] = result{p.PSN, original}
		r.nextResult = (r.nextResult + 1) % len(r.results)
	}
	return original, nil
}

// repeatAnswer answers a duplicate request without changing memory again.
func (qp *QP) repeatAnswer(p *roce.Packet) {
	r := &qp.responder
	answer := reply{psn: p.PSN, msn: r.msn, repeated: true}
	switch p.Opcode.Operation() {
	case roce.ReadRequest:
		domain, _, refused := qp.resources(p)
		if refused == nil {
			answer.source, refused = qp.checkRead(p, domain)
		}
		if refused != nil || r.expected.Sub(p.PSN) < qp.packetsIn(p.Length) {
			return
		}
	case roce.CompareSwap, roce.FetchAdd:
		i := slices.IndexFunc(r.results, func(kept result) bool { return kept.psn == p.PSN })
		if i < 0 {
			return
		}
		answer.atomic, answer.original = true, r.results[i].original
	case roce.Flush, roce.AtomicWrite:
	default:
		r.ackDue = true
		qp.scheduleAnswers()
		return
	}
	// A reply to the same request ends at the same PSN, and gives way unless it covers more.
	end := qp.replyEnd(&answer)
	i, found := slices.BinarySearchFunc(r.replies, end, func(queued reply, end roce.PSN) int { return qp.replyEnd(&queued).Sub(end) })
	switch {
	case found && r.replies[i].psn.Sub(p.PSN) > 0:
		r.replies[i] = answer
	case !found && len(r.replies) < maxReplies:
		r.replies = slices.Insert(r.replies, i, answer)
	}
	qp.scheduleAnswers()
}

func (qp *QP) replyEnd(r *reply) roce.PSN { return r.psn.Add(qp.packetsIn(uint32(r.source.length))) }

// respond sends one burst of what the responder owes, and reports whether more is left.
func (qp *QP) respond() (more bool) {
	r, b := &qp.responder, &qp.engine.burst
	b.reset()
	var space memory.Space
	var refused *refusal
	done := 0
	for done < len(r.replies) && b.room(qp.mtu) > 0 && refused == nil {
		next := &r.replies[done]
		if next.source.length > 0 {
			if space != nil && space != next.source.domain.Space {
				break
			}
			space = next.source.domain.Space
		}
		var finished bool
		if finished, refused = qp.addReply(b, next); finished {
			done++
		} else if refused != nil {
			r.expected = next.psn
		}
	}
	r.replies = slices.Delete(r.replies, 0, done)
	if len(b.spans) > 0 {
		if n, err := space.Read(b.spans); err != nil {
			cut := b.sources[n].packet
			r.expected, b.packets = b.packets[cut].PSN, b.packets[:cut]
			refused = &refusal{nak: roce.NakRemoteOperation, reason: memoryFailure(err)}
		}
	}
	if refused != nil {
		r.replies = r.replies[:0]
		qp.reject(refused, nil)
	}
	if len(r.replies) == 0 {
		qp.addAcknowledgement(b)
	}
	if len(b.packets) > 0 {
		qp.send(&qp.path, b.packets)
	}
	return len(r.replies) > 0
}

func (qp *QP) addAcknowledgement(b *burst) {
	r := &qp.responder
	psn, syndrome := r.expected, r.nakDue
	if syndrome == 0 {
		if !r.ackDue {
			return
		}
		psn, syndrome = psn.Add(-1), roce.Ack
	}
	r.ackDue, r.nakDue = false, 0
	countNak(&qp.Port.Counters.NaksSent, syndrome)
	p := b.add(qp.service.Opcode(roce.Acknowledge), qp.attr.DestQPN, psn, nil)
	p.Syndrome, p.MSN = syndrome, r.msn&uint32(roce.MaxPSN)
}

// addReply adds as much of a reply as fits the burst.
func (qp *QP) addReply(b *burst, r *reply) (finished bool, refused *refusal) {
	var data []byte
	if r.source.length > 0 {
		addr, denied := qp.locate(&r.source)
		if denied != nil {
			return false, denied.remote()
		}
		data = b.reserve(min(b.room(qp.mtu)*qp.mtu, int(r.source.length)))
		data = b.adopt(r.source.domain.Space, append(b.spans, memory.Span{Addr: addr, Data: data}), data, source{packet: len(b.packets)})
	}
	for {
		size := min(len(data), qp.mtu)
		r.source.addr, r.source.length = r.source.addr+uint64(size), r.source.length-uint64(size)
		operation := segments[ib.Read].pick(!r.started, r.source.length == 0)
		if r.atomic {
			operation = roce.AtomicAcknowledge
		}
		p := b.add(qp.service.Opcode(operation), qp.attr.DestQPN, r.psn, data[:size])
		p.Syndrome, p.MSN, p.Original = roce.Ack, r.msn&uint32(roce.MaxPSN), r.original
		r.psn, r.started = r.psn.Add(1), true
		if data = data[size:]; len(data) == 0 {
			return r.source.length == 0, nil
		}
	}
}
