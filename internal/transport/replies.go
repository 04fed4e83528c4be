package transport

import (
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// maxReplies bounds the replies that duplicates can queue.
const maxReplies = 512

// replyQueue is what a responder owes its peer. Replies go out in order, and then one ACK or NAK for all the rest.
type replyQueue struct {
	*qpContext
	queued []reply
	ackDue bool
	nakDue roce.Syndrome
}

// reply is the response to a read, an atomic or a flush.
type reply struct {
	psn roce.PSN
	msn uint32
	// source is what is left to read; its length is 0 for other replies.
	source   access
	started  bool
	repeated bool
	atomic   bool
	original uint64
}

// pending reports whether a reply is queued.
func (q *replyQueue) pending() bool { return len(q.queued) > 0 }

// due reports whether there is anything to send.
func (q *replyQueue) due() bool { return q.pending() || q.ackDue || q.nakDue != 0 }

func (q *replyQueue) clear() { q.queued, q.ackDue, q.nakDue = q.queued[:0], false, 0 }

// add queues the reply to a new request. It acknowledges all requests before that.
func (q *replyQueue) add(r reply) { q.queued, q.ackDue = append(q.queued, r), false }

// checkDepth refuses a new request for which the responder has no resources.
func (q *replyQueue) checkDepth(operation roce.Operation) *refusal {
	limit := int(q.attr.MaxDestReads)
	if operation == roce.Flush || operation == roce.AtomicWrite {
		limit = maxReplies
	}
	pending := len(q.queued)
	for i := 0; i < len(q.queued) && pending >= limit; i++ {
		if q.queued[i].repeated {
			pending--
		}
	}
	if pending < limit {
		return nil
	}
	reason := because(ib.IDReadDepth,
		"more reads and atomics are outstanding than the max_dest_rd_atomic of QP %#x, which is %d",
		q.QPN, limit)
	return invalidRequest(reason.Hint("Keep each end's max_rd_atomic within the other's max_dest_rd_atomic; " +
		"rdma_cm calls them initiator_depth and responder_resources."))
}

// repeat queues the reply to a duplicate in its place.
// A reply to the same request ends at the same PSN, and gives way unless it covers more.
func (q *replyQueue) repeat(r reply) {
	end := func(r reply) roce.PSN { return r.psn.Add(q.packetsIn(uint32(r.source.length))) }
	i, found := slices.BinarySearchFunc(q.queued, r, func(a, b reply) int { return end(a).Sub(end(b)) })
	switch {
	case found && q.queued[i].psn.Sub(r.psn) > 0:
		q.queued[i] = r
	case !found && len(q.queued) < maxReplies:
		q.queued = slices.Insert(q.queued, i, r)
	}
}

// fill puts replies into an empty burst. If one cannot be read, it drops the rest, and returns why and at which PSN.
func (q *replyQueue) fill(b *burst) (refused *refusal, at roce.PSN) {
	var space memory.Space
	done := 0
	for done < len(q.queued) && b.room(q.mtu) > 0 && refused == nil {
		r := &q.queued[done]
		if r.source.length > 0 {
			if space != nil && space != r.source.domain.Space {
				break
			}
			space = r.source.domain.Space
		}
		refused = q.addPackets(b, r)
		at = r.psn
		if r.source.length == 0 {
			done++
		}
	}
	q.queued = slices.Delete(q.queued, 0, done)
	packets := b.packets
	if cut, err := b.load(space); err != nil {
		refused, at = refuse(roce.NakRemoteOperation, ib.Success, memoryFailure(err)), packets[cut.packet].PSN
	}
	if refused != nil {
		q.queued = q.queued[:0]
	}
	return refused, at
}

// addPackets adds as much of a reply as fits the burst.
func (q *replyQueue) addPackets(b *burst, r *reply) *refusal {
	var data []byte
	if r.source.length > 0 {
		place, denied := q.protection.translate(&r.source)
		if denied != nil {
			return accessError(denied)
		}
		data = b.reserve(min(b.room(q.mtu)*q.mtu, int(r.source.length)))
		span := place.Span(0, data)
		data = b.gather(r.source.domain.Space, append(b.spans, span), data, source{packet: len(b.packets)})
	}
	for {
		size := min(len(data), q.mtu)
		r.source.addr, r.source.length = r.source.addr+uint64(size), r.source.length-uint64(size)
		operation := segments[ib.Read].pick(!r.started, r.source.length == 0)
		if r.atomic {
			operation = roce.AtomicAcknowledge
		}
		p := b.add(q.service.Opcode(operation), q.attr.DestQPN, r.psn, data[:size])
		p.Syndrome, p.MSN, p.Original = roce.Ack, r.msn&uint32(roce.MaxPSN), r.original
		r.psn, r.started, data = r.psn.Add(1), true, data[size:]
		if len(data) == 0 {
			return nil
		}
	}
}

// acknowledge adds the NAK of the expected packet, or the ACK of those before it, if one is due and no reply is queued.
func (q *replyQueue) acknowledge(b *burst, expected roce.PSN, msn uint32) {
	if q.pending() || !q.due() {
		return
	}
	psn, syndrome := expected, q.nakDue
	if syndrome == 0 {
		psn, syndrome = psn.Add(-1), roce.Ack
	}
	q.clear()
	countNak(&q.Port.Counters.NaksSent, syndrome)
	p := b.add(q.service.Opcode(roce.Acknowledge), q.attr.DestQPN, psn, nil)
	p.Syndrome, p.MSN = syndrome, msn&uint32(roce.MaxPSN)
}
