package transport

import (
	"cmp"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link/ethernet"
)

// start sets aside the requests that were posted before RTS. A device looks at
// its ring only when the doorbell rings, so they wait until another is posted.
func (r *requester) start() { r.prefetch(nil) }

// prefetch takes what is in the ring, as the requests of a call, and reports whether there was any.
func (r *requester) prefetch(call *ib.Stack) (found bool) {
	for r.prefetched.Len() < int(r.Capacities.SendDepth) {
		w := r.shared.spare.fetch(r.Sends)
		if w == nil {
			break
		}
		w.call, found = call, true
		r.prefetched.Push(w)
	}
	return found
}

// nextPosted returns the next request that the device knows of, unchecked, or nil.
func (r *requester) nextPosted() *WQE {
	if r.prefetched.Len() == 0 {
		return r.shared.spare.fetch(r.Sends)
	}
	if !r.doorbell && r.attr.State < ib.SQE {
		w := r.shared.spare.fetch(r.Sends)
		if w == nil {
			return nil
		}
		r.prefetched.Push(w)
		r.doorbell = true
	}
	return r.prefetched.Pop()
}

// fetch takes the next request, checks it and gives it its PSNs.
func (r *requester) fetch() *WQE {
	w := r.nextPosted()
	if w == nil {
		return nil
	}
	w.Signaled, w.Checksum = w.Signaled || r.SignalAll, w.Checksum && r.Checksums
	if r.watched {
		r.watch.qp.calls.attribute(w)
	}
	r.validate(w)
	if r.watched && !w.Failed() {
		w.watched = true
		r.watch.fetched(w)
	}
	r.unsignalled++
	if w.Signaled {
		r.unsignalled = 0
	}
	switch {
	case w.Failed() || w.local():
		r.sends.add(w, 0)
	case !r.Type.Connected() || w.awaitsResponse() && w.Opcode != ib.Read:
		r.sends.add(w, 1)
	default:
		r.sends.add(w, r.packetsIn(w.length))
	}
	return w
}

func (r *requester) validate(w *WQE) {
	if reason, rejected := w.Rejection(); rejected {
		w.Fail(w.More().Status, reason.WithID(cmp.Or(reason.ID, ib.IDBadRequest)))
		return
	}
	if !carries(r.Type, w.Opcode) {
		w.Fail(ib.LocalQPError, because(ib.IDBadRequest, "%v QPs cannot carry the operation %v", r.Type, w.Opcode))
		return
	}
	if w.local() || w.Opcode == ib.Flush {
		w.SGEs, w.Inline = w.SGEs[:0], w.Inline[:0]
		return
	}
	length := lengthOf(w.SGEs) + uint64(len(w.Inline))
	w.length = uint32(length)
	switch {
	case len(w.Inline) > 0 && w.fetchesData():
		w.Fail(ib.LocalQPError, because(ib.IDBadRequest, "this %v cannot have inline data", w.Opcode))
	case r.Type == ib.RawPacket && (length < ethernet.HeaderLen || length > ethernet.MaxFrame):
		w.Fail(ib.LocalLengthError, badFrameLength(length))
	case length > uint64(r.MaxMessage):
		w.Fail(ib.LocalLengthError, r.tooLong(length))
	case r.Type == ib.UD && length > uint64(r.payloadLimit()):
		reason := because(ib.IDTooLong, "the datagram has %d bytes, and the port's MTU is %d", length, r.payloadLimit())
		w.Fail(ib.LocalLengthError, reason.Hint("UD does not split messages; send smaller ones, or use RC."))
	case w.atomic() && length < atomicSize || w.Opcode == ib.AtomicWrite && (length != atomicSize || len(w.SGEs) > 0):
		w.Fail(ib.LocalLengthError,
			because(ib.IDBadRequest, "an atomic needs a buffer of 8 bytes, and this one has %d", length))
	case w.fetchesData() && r.attr.MaxReads == 0:
		reason := because(ib.IDReadDepth, "the QP's max_rd_atomic is 0, so it may start no read or atomic").
			Hint("Set max_rd_atomic on the move to RTS, or initiator_depth in rdma_conn_param.")
		w.deny(ib.LocalQPError, &denial{ib.NoReadsAllowed, reason})
	case w.fetchesData():
		// The buffer is looked at when the response comes, by which time the responder has acted.
	default:
		if denied := r.protection.check(sgList{r.Domain, w.SGEs, sendBuffer}); denied != nil {
			w.deny(ib.LocalProtectionError, denied)
		}
	}
	if w.atomic() {
		w.length = atomicSize
	}
}

func carries(t ib.QPType, opcode ib.Opcode) bool {
	switch opcode {
	case ib.Send, ib.Nop:
		return true
	case ib.SendImmediate:
		return t != ib.RawPacket
	case ib.Write, ib.WriteImmediate, ib.BindWindow, ib.LocalInvalidate:
		return t.Connected()
	case ib.Read, ib.CompareSwap, ib.FetchAdd, ib.SendInvalidate, ib.Flush, ib.AtomicWrite:
		return t.Reliable()
	}
	return false
}
