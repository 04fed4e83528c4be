package transport

import (
	"math"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/link"
)

// requestRoom returns how many requests backpressure and the throttle let go now, and if none, when to ask again.
func (qp *QP) requestRoom() (packets int, resume clock.Time) {
	packets, resume = qp.shared.config.Backpressure.Room(qp.QPN, link.Requests)
	return qp.throttle(link.Requests, packets, resume)
}

// replyRoom is requestRoom for the responder's replies, of which one must be queued.
func (qp *QP) replyRoom() (packets int, resume clock.Time) {
	if !qp.onNetwork() {
		packets, resume = qp.shared.config.Backpressure.Room(qp.QPN, link.Responses)
		return qp.throttle(link.Responses, packets, resume)
	}
	// rxed asks for a read in chunks, but NICs and the kernel ask for the whole of it.
	if next := &qp.responder.replies.queued[0]; next.source.length > networkChunkBytes {
		qp.throttles[link.Responses].PaceRead(qp.now(), qp.Port.Link, next.repeated && !next.started)
	}
	// A requester elsewhere would take backpressure's long pauses for a loss.
	return qp.throttle(link.Responses, math.MaxInt, 0)
}

// throttle narrows room to what the throttle of a direction allows.
func (qp *QP) throttle(d link.Direction, room int, resume clock.Time) (int, clock.Time) {
	t := &qp.throttles[d]
	if !t.Engaged() {
		return room, resume
	}
	allowed, due := t.Room(qp.now(), qp.mtu)
	return min(room, allowed), max(resume, due)
}

func (qp *QP) charge(d link.Direction, b *burst) {
	if t := &qp.throttles[d]; t.Engaged() {
		t.Sent(qp.now(), len(b.packets), b.bytes)
	}
}
