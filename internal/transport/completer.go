package transport

import (
	"encoding/binary"
	"fmt"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// completer matches responses with the outstanding requests, stores their data, and completes the requests in order.
type completer struct {
	*qpContext
	sends *outstanding
	// oldest is, within one run of responses, the first request that they have not finished.
	oldest *WQE
}

// feedback is what a run of responses tells the retransmitter.
type feedback struct {
	// acknowledged counts the packets that are newly known to have arrived.
	acknowledged int
	// lost says that the first unacknowledged packet, or the response to it, was lost.
	lost bool
	// notReady is the RNR NAK of that packet, or 0.
	notReady roce.Syndrome
}

// take serves a run of acknowledgements and responses.
func (c *completer) take(packets []roce.Packet) (f feedback) {
	sends, stores := c.sends, &c.shared.stores
	before := sends.acked
	c.oldest, stores.domain = sends.head, c.Domain
	for i := range packets {
		p := &packets[i]
		s, plain := sends.sequenceOf(p.PSN), p.Opcode.Operation() == roce.Acknowledge
		if plain {
			countNak(&c.Port.Counters.NaksReceived, p.Syndrome)
		}
		if s < sends.acked || s >= sends.high {
			continue
		}
		if plain && p.Syndrome.IsAck() {
			// An ACK beyond a read or an atomic implies that its response was lost.
			c.acknowledge(s + 1)
			f.lost = f.lost || sends.acked <= s
			continue
		}
		// Whatever else arrives acknowledges the requests before its own.
		w := c.acknowledge(s)
		switch {
		case sends.acked < s, plain && p.Syndrome == roce.NakSequence:
			f.lost = true
		case plain && p.Syndrome.IsRNR():
			f.notReady = p.Syndrome
		case plain:
			c.takeRefusal(w, p.Syndrome)
		default:
			c.takeResult(w, p)
		}
	}
	if at, err := stores.write(c.qpContext); err != nil {
		at.wqe.Fail(ib.LocalProtectionError, memoryFailure(err))
	}
	f.acknowledged = int(sends.acked - before)
	return f
}

// acknowledge moves acked towards limit, but not over a request whose response
// is missing. It returns the request at which it stopped, or nil if there is none.
func (c *completer) acknowledge(limit sequence) *WQE {
	sends := c.sends
	for w := c.oldest; w != nil; w = w.following {
		c.oldest = w
		if w.end <= sends.acked && !w.Failed() {
			continue
		}
		if w.awaitsResponse() || w.Failed() {
			return w
		}
		sends.acked = min(w.end, limit)
		if w.end > limit {
			return w
		}
	}
	return nil
}

// takeResult serves the response that the request w awaits next.
func (c *completer) takeResult(w *WQE, p *roce.Packet) {
	sends, stores := c.sends, &c.shared.stores
	offset := int(sends.acked-w.first) * c.mtu
	data, due := p.Payload, min(c.mtu, int(w.length)-offset)
	if !w.fetchesData() {
		due = 0
	}
	isAtomic := p.Opcode.Operation() == roce.AtomicAcknowledge
	switch {
	case w.Failed():
		return
	case !w.awaitsResponse() || w.atomic() != isAtomic:
		w.Fail(ib.BadResponse, because(ib.IDBadPacket, "the peer answered it with a packet of the kind %v", p.Opcode))
		return
	case isAtomic:
		// An atomic has no inline data, so that storage can hold its result until it is stored.
		data = binary.NativeEndian.AppendUint64(w.Inline[:0], p.Original)
		w.Inline = data[:0]
	case len(data) != due:
		reason := because(ib.IDMTUMismatch, "a response has %d bytes where a path MTU of %d calls for %d", len(data),
			c.mtu, due)
		w.Fail(ib.BadResponse, reason.Hint(equalMTUs))
		return
	}
	spans, denied := c.protection.appendSpans(stores.spans, sgList{c.Domain, w.SGEs, resultBuffer}, uint64(offset),
		data)
	if denied != nil {
		w.deny(ib.LocalProtectionError, denied)
		return
	}
	stores.add(spans, origin{wqe: w, purpose: resultBuffer}, sends.acked+1 == w.end)
	if sends.acked+1 == sends.chunkEnd(w, sends.acked) && sends.acked < sends.next {
		sends.reads--
	}
	sends.acked++
}

// takeRefusal fails a request for a NAK that no retry can mend.
func (c *completer) takeRefusal(w *WQE, syndrome roce.Syndrome) {
	if w.Failed() {
		return
	}
	status := ib.RemoteOperationError
	reason := because(ib.IDRequestFailed, "QP %#x at %v answered with a %v", c.attr.DestQPN, c.path.Dst, syndrome)
	switch syndrome {
	case roce.NakRemoteAccess:
		status = ib.RemoteAccessError
		reason.Text += fmt.Sprintf(" for %d bytes at %#x with rkey %#x", w.length, w.RemoteAddr, w.RKey)
		reason.Remedy = "Check the key, the range and the access flags of the peer's registration."
	case roce.NakInvalidRequest:
		status = ib.RemoteInvalidRequest
		reason.Remedy = "Check the peer's receive sizes, qp_access_flags, path_mtu and max_dest_rd_atomic."
	}
	w.Fail(status, reason)
	c.watch.notice(Incident{Kind: RequestRefused, WQE: w})
}

func countNak(naks *link.Naks, syndrome roce.Syndrome) {
	switch {
	case syndrome.IsAck():
	case syndrome.IsRNR():
		naks.RNR++
	case syndrome == roce.NakSequence:
		naks.Sequence++
	case syndrome == roce.NakInvalidRequest:
		naks.InvalidRequest++
	case syndrome == roce.NakRemoteAccess:
		naks.RemoteAccess++
	default:
		naks.RemoteOperation++
	}
}

// retire completes the finished requests at the head of the queue, and reports whether there were any.
func (c *completer) retire() bool {
	var n uint32
	for sends := c.sends; sends.head != nil && sends.head.finished(sends.acked); n++ {
		c.complete(sends.takeHead())
	}
	if n > 0 {
		c.Sends.ReleaseSends(n)
	}
	return n > 0
}

// failOldest completes the failed request at the head of the queue, and says so in words.
func (c *completer) failOldest() ib.Reason {
	w := c.sends.takeHead()
	reason := within(*w.reason, "%s failed with %v", c.name(w), w.status).At(w.call)
	reason.Text += c.SendCQ.substitution(&ib.Completion{Status: w.status, Violation: w.violation})
	c.complete(w)
	c.Sends.ReleaseSends(1)
	return reason
}

// flush completes the outstanding requests as flushed, and then at most limit that posted returns. It counts both.
func (c *completer) flush(posted func() *WQE, limit int) (flushed int) {
	limit += c.sends.count
	for ; flushed < limit; flushed++ {
		var w *WQE
		if c.sends.head != nil {
			w = c.sends.takeHead()
		} else {
			w = posted()
		}
		if w == nil {
			break
		}
		w.status, w.violation = ib.Flushed, ib.NoViolation
		c.complete(w)
	}
	if flushed > 0 {
		c.Sends.ReleaseSends(uint32(flushed))
	}
	return flushed
}

// showFinished shows the observer the unreliable requests that the next burst finishes. That cannot wait until they
// complete: if they arrive in their own process, a receive tells the program first that their buffers are free.
func (c *completer) showFinished() {
	for w := c.sends.head; w != nil && w.finished(c.sends.acked); w = w.following {
		if w.watched {
			w.watched = false
			c.watch.retired(w)
		}
	}
}

// discard drops the outstanding requests without completions.
func (c *completer) discard() {
	for c.sends.head != nil {
		w := c.sends.takeHead()
		w.status = ib.Flushed
		if w.watched {
			c.watch.retired(w)
		}
		c.shared.spare.put(w)
	}
}

func (c *completer) complete(w *WQE) {
	c.Port.Counters.Sends[w.status]++
	if w.watched {
		c.watch.retired(w)
	}
	if w.Signaled || w.Failed() {
		done := &c.shared.completion
		*done = ib.Completion{}
		done.ID, done.QPN, done.Opcode, done.Length = w.ID, c.QPN, w.Opcode, w.length
		done.Status, done.Violation = w.status, w.violation
		c.SendCQ.add(done)
	}
	c.shared.spare.put(w)
}
