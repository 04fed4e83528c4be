package transport

import "github.com/rxed-project/rxed/wire/roce"

// sequence counts a requester's PSNs from its first, without wrapping.
type sequence int64

// outstanding is the unfinished requests of a QP and their PSNs.
// The requester adds to it, the completer takes from it, and the retransmitter rewinds it.
type outstanding struct {
	// head to tail are the requests, and cursor is the first with packets left to send.
	head, tail, cursor *WQE
	count              int

	firstPSN roce.PSN
	// acked <= next <= high <= assigned: the first unacknowledged packet, the
	// next to send, the first never sent, and the first of the next request.
	acked, next, high, assigned sequence
	// reads counts the requests between acked and next that await a response.
	reads int
	// readChunk is how many packets one read request asks for at most.
	readChunk sequence
}

func (o *outstanding) psn(s sequence) roce.PSN { return (o.firstPSN + roce.PSN(s)) & roce.MaxPSN }

// sequenceOf returns the sequence number of a PSN that is within half the PSN space of acked.
func (o *outstanding) sequenceOf(psn roce.PSN) sequence {
	return o.acked + sequence(psn.Sub(o.psn(o.acked)))
}

func (o *outstanding) inFlight() int { return int(o.next - o.acked) }

// add appends a request that takes so many PSNs, when all before it have been sent.
func (o *outstanding) add(w *WQE, packets int) {
	w.first = o.assigned
	o.assigned += sequence(packets)
	w.end = o.assigned
	if o.tail == nil {
		o.head = w
	} else {
		o.tail.following = w
	}
	o.tail, o.cursor = w, w
	o.count++
}

func (o *outstanding) takeHead() *WQE {
	w := o.head
	o.head = w.following
	if o.head == nil {
		o.tail = nil
	}
	if o.cursor == w {
		o.cursor = o.head
	}
	o.count--
	return w
}

// rewind makes the first unacknowledged packet the next to send.
func (o *outstanding) rewind() {
	o.next, o.reads, o.cursor = o.acked, 0, o.head
	for o.cursor != nil && o.cursor.finished(o.acked) {
		o.cursor = o.cursor.following
	}
}

// chunkEnd returns the end of the read request that covers s. The boundaries are
// fixed, so that a retry never reaches beyond the request that the responder saw.
func (o *outstanding) chunkEnd(w *WQE, s sequence) sequence {
	return min(w.end, s+o.readChunk-(s-w.first)%o.readChunk)
}
