package transport

import (
	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// maxOutstanding bounds the requests that a QP has taken from its ring and not finished.
	maxOutstanding = 4096
	// ownQKey, set in a request's Q_Key, asks for the QP's own instead.
	ownQKey = 1 << 31
	// qpnMask holds the bits of a QP number.
	qpnMask = 1<<24 - 1
)

// requester takes send requests from a QP's ring, and turns them into packets.
type requester struct {
	*qpContext
	sends *outstanding
	// initiator is nil unless the QP is a DC initiator.
	initiator *dcInitiator
	// prefetched holds requests that have left the ring ahead of their turn.
	// They wait for doorbell, which says that a request has been posted since RTS.
	prefetched fifo.Queue[*WQE]
	doorbell   bool
	// unsignalled counts the requests since the last signalled one.
	unsignalled uint32
}

// progress says why a burst stopped growing.
type progress uint8

const (
	advancing progress = iota
	// idle: there is nothing to send.
	idle
	// blocked: earlier requests must finish first.
	blocked
	// throttled: the allowance is used up.
	throttled
	// delayed: the next request may not start yet.
	delayed
	// misdirected: the next request is for a DC target other than the present one.
	misdirected
	// full: the burst is.
	full
)

// fill puts at most allowed packets into an empty burst, with their payloads.
func (r *requester) fill(b *burst, allowed int) progress {
	sends := r.sends
	start, state := sends.next, advancing
	for steps := 0; state == advancing; steps++ {
		state = full
		if steps < burstPackets {
			state = r.extend(b, allowed-int(sends.next-start))
		}
	}
	if at, err := b.load(r.Domain.Space); err != nil {
		at.wqe.Fail(ib.LocalProtectionError, memoryFailure(err))
		sends.next, sends.cursor, state = at.sequence, at.wqe, blocked
	}
	b.applyEdits(r.Type)
	if len(b.packets) > 0 && r.Type.Reliable() {
		// The burst may end within a message, and the window opens only with an ACK.
		b.packets[len(b.packets)-1].AckReq = true
	}
	return state
}

// extend adds at most allowed packets of one request to the burst.
func (r *requester) extend(b *burst, allowed int) progress {
	sends := r.sends
	room := b.room(r.payloadLimit())
	if room <= 0 {
		return full
	}
	w := sends.cursor
	if w == nil {
		switch {
		case r.attr.State != ib.RTS:
			return idle
		case sends.count >= maxOutstanding:
			return blocked
		}
		w = r.fetch()
	}
	switch {
	case w == nil:
		return idle
	case w.Failed():
		return blocked
	case !w.started && r.attr.State != ib.RTS:
		return idle
	case !w.started && w.Fence && (sends.reads > 0 || w.local() && w != sends.head):
		return blocked
	case w.notBefore > r.now():
		return delayed
	case w.local():
		return r.runLocal(b, w)
	case r.initiator != nil && !w.started && !r.initiator.reaches(w):
		return misdirected
	case allowed <= 0:
		return throttled
	case w.awaitsResponse() && sends.reads >= max(int(r.attr.MaxReads), 1):
		return blocked
	case w.awaitsResponse():
		r.addReadOrAtomic(b, w)
	case r.Type == ib.UD:
		r.addDatagram(b, w)
	case r.Type == ib.RawPacket:
		r.addFrame(b, w)
	default:
		r.addSendOrWrite(b, w, min(room, allowed))
	}
	if w.Failed() {
		return blocked
	}
	w.started = true
	if sends.next == w.end {
		sends.cursor = w.following
	}
	return advancing
}

// runLocal carries out a request that sends nothing, once.
func (r *requester) runLocal(b *burst, w *WQE) progress {
	switch {
	case w.started, w.Opcode == ib.Nop:
	case len(b.packets) > 0:
		return full // the requests before it may yet fail
	case w.Opcode == ib.BindWindow:
		if denied := r.protection.bind(r.Domain, &w.More().Bind); denied != nil {
			w.deny(ib.BindError, denied)
		}
	default:
		if denied := r.protection.invalidate(r.Domain, w.Invalidate); denied != nil {
			w.deny(ib.LocalQPError, denied)
		}
	}
	w.started = true
	if w.Failed() {
		return blocked
	}
	r.sends.cursor = w.following
	return advancing
}

// payload returns length bytes of a request from offset on, which loading the burst will fill.
func (r *requester) payload(b *burst, w *WQE, offset, length int) []byte {
	inline := w.Inline[min(offset, len(w.Inline)):]
	if length <= len(inline) {
		return inline[:length]
	}
	data := b.reserve(length)
	copied := copy(data, inline)
	spans, denied := r.protection.appendSpans(b.spans, sgList{r.Domain, w.SGEs, sendBuffer},
		uint64(offset+copied-len(w.Inline)), data[copied:])
	if denied != nil {
		w.deny(ib.LocalProtectionError, denied)
		return nil
	}
	return b.gather(r.Domain.Space, spans, data, source{w, r.sends.next, len(b.packets)})
}

// addSendOrWrite adds at most limit packets of a message.
func (r *requester) addSendOrWrite(b *burst, w *WQE, limit int) {
	sends, mtu := r.sends, r.mtu
	count, offset := min(limit, int(w.end-sends.next)), int(sends.next-w.first)*mtu
	data := r.payload(b, w, offset, min(count*mtu, int(w.length)-offset))
	if w.Failed() {
		return
	}
	operations := &segments[w.Opcode]
	for range count {
		first, last, size := sends.next == w.first, sends.next+1 == w.end, min(mtu, len(data))
		p := b.add(r.service.Opcode(operations.pick(first, last)), r.attr.DestQPN, sends.psn(sends.next), data[:size])
		data, p.SRQ = data[size:], w.SRQ
		if first {
			p.VA, p.RKey, p.Length = w.RemoteAddr, w.RKey, w.length
		}
		if last {
			p.Immediate, p.Invalidate = w.Immediate, w.Invalidate
			p.Solicited, p.AckReq = w.Solicited && w.Opcode != ib.Write, r.Type != ib.UC
		}
		sends.next++
	}
}

// addReadOrAtomic adds one request that awaits a response: a chunk of a read, an atomic, or a flush.
func (r *requester) addReadOrAtomic(b *burst, w *WQE) {
	sends := r.sends
	p := b.add(0, r.attr.DestQPN, sends.psn(sends.next), nil)
	p.VA, p.RKey, p.SRQ, p.AckReq = w.RemoteAddr, w.RKey, w.SRQ, true
	end := sends.chunkEnd(w, sends.next)
	var operation roce.Operation
	switch w.Opcode {
	case ib.Read:
		offset := int(sends.next-w.first) * r.mtu
		operation, p.VA = roce.ReadRequest, p.VA+uint64(offset)
		p.Length = uint32(min(int(end-sends.next)*r.mtu, int(w.length)-offset))
	case ib.CompareSwap:
		operation, p.SwapAdd, p.Compare = roce.CompareSwap, w.SwapAdd, w.Compare
	case ib.FetchAdd:
		operation, p.SwapAdd = roce.FetchAdd, w.SwapAdd
	case ib.AtomicWrite:
		operation, p.Length, p.Payload = roce.AtomicWrite, atomicSize, w.Inline
	default:
		detail := w.More()
		operation, p.Length = roce.Flush, detail.FlushLength
		p.Placement, p.Selectivity = detail.Placement, detail.Selectivity
	}
	p.Opcode = r.service.Opcode(operation)
	sends.next = end
	sends.reads++
}

func (r *requester) addDatagram(b *burst, w *WQE) {
	detail := w.More()
	path, refusal := r.Port.Resolve(&detail.Address)
	if refusal != nil {
		w.Fail(ib.LocalQPError, refusal.Reason.WithID(ib.IDBadAddress))
		return
	}
	if limit := r.payloadLimit(); int(w.length) > limit {
		w.Fail(ib.LocalLengthError,
			because(ib.IDTooLong, "the port's MTU fell to %d after the datagram was posted", limit))
		return
	}
	data := r.payload(b, w, 0, int(w.length))
	if w.Failed() {
		return
	}
	path.Sender, path.SenderQP, path.SrcPort = r.Owner, r.QPN, roce.DatagramSourcePort(r.QPN)
	b.paths = append(b.paths, path)
	if w.Checksum {
		b.edits = append(b.edits, edit{len(b.packets), true})
	}
	p := b.add(roce.UD.Opcode(segments[w.Opcode].only), detail.DestQP&qpnMask, r.sends.psn(r.sends.next), data)
	p.QKey, p.SrcQP, p.Immediate, p.Solicited = detail.QKey, r.QPN, w.Immediate, w.Solicited
	if p.QKey&ownQKey != 0 {
		p.QKey = r.attr.QKey
	}
	r.meter(detail.Address.Rate, b.packets[len(b.packets)-1:])
	r.sends.next++
}
