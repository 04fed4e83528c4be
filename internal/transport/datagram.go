package transport

import (
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// grhSize is the room for the network header at the start of every UD receive buffer.
	grhSize = 40
	// ownQKey, set in a request's Q_Key, asks for the QP's own instead.
	ownQKey = 1 << 31
	// ipv4SL is how Mellanox hardware marks an IPv4 datagram, which UCX relies on.
	ipv4SL = 2
	// nextHeaderIB is the next-header field of a GRH on InfiniBand.
	nextHeaderIB = 0x1b
)

func (qp *QP) addDatagram(b *burst, w *work) {
	r, detail := &qp.requester, w.More()
	path, refusal := qp.Port.Resolve(&detail.Address)
	if refusal != nil {
		w.fail(ib.LocalQPError, ib.NoViolation, refusal.Reason)
		return
	}
	if int(w.length) > qp.payloadLimit() {
		w.fail(ib.LocalLengthError, ib.NoViolation, ib.Because("the port's MTU fell to %d after the datagram was posted", qp.payloadLimit()))
		return
	}
	data := qp.payload(b, w, 0, int(w.length))
	if w.status != ib.Success {
		return
	}
	path.Sender, path.SenderQP, path.SrcPort = qp.Owner, qp.QPN, roce.DatagramSourcePort(qp.QPN)
	b.paths = append(b.paths, path)
	p := b.add(roce.UD.Opcode(segments[w.Opcode].only), detail.DestQP&roce.MulticastQPN, r.psn(r.next), data)
	p.QKey, p.SrcQP, p.Immediate, p.Solicited = detail.QKey, qp.QPN, w.Immediate, w.Solicited
	if p.QKey&ownQKey != 0 {
		p.QKey = qp.attr.QKey
	}
	r.next++
}

// sendDatagrams sends a burst as runs that share a path.
func (qp *QP) sendDatagrams(b *burst) {
	for start, end := 0, 1; start < len(b.packets); end++ {
		if end == len(b.packets) || b.paths[end] != b.paths[start] {
			qp.send(&b.paths[start], b.packets[start:end])
			start = end
		}
	}
}

func (qp *QP) takeDatagrams(path *link.Path, packets []roce.Packet) {
	e := qp.engine
	e.landing.space = qp.Domain.Space
	e.headers = slices.Grow(e.headers[:0], len(packets)*grhSize)
	for i := 0; i < len(packets) && qp.attr.State != ib.Error; i++ {
		p := &packets[i]
		switch {
		case len(p.Payload) > qp.payloadLimit():
			qp.Port.Counters.Drops[link.DropLength]++
			continue
		case p.QKey != qp.attr.QKey:
			qp.Port.Counters.Drops[link.DropQKey]++
			qp.explainDrop(path, ib.Because("its Q_Key is %#x, and that of the QP is %#x", p.QKey, qp.attr.QKey).
				Hint("Set wr.ud.remote_qkey to the receiver's qkey."))
			continue
		}
		switch refused := qp.takeDatagram(path, p, uint16(i)); {
		case refused == nil:
		case refused == noReceive:
			qp.dropUnreceived(path, p)
		case !qp.land():
		case refused.status == ib.LocalLengthError:
			// Anyone can send a long datagram, so it costs a receive and not the QP.
			qp.lastError = qp.failReceive(refused)
			qp.tell(ib.SeverityError, qp.lastError)
		default:
			qp.reject(refused, path)
		}
	}
	qp.land()
}

// takeDatagram lands the nth datagram of a burst.
func (qp *QP) takeDatagram(path *link.Path, p *roce.Packet, n uint16) *refusal {
	if refused := qp.claimReceive(qp.SRQ); refused != nil {
		return refused
	}
	length, capacity := uint32(grhSize+len(p.Payload)), qp.responder.receive.capacity
	if uint64(length) > capacity {
		return &refusal{status: ib.LocalLengthError, reason: ib.Because(
			"the datagram needs %d bytes, 40 for the GRH and %d of data, and the receive buffer holds %d", length, len(p.Payload), capacity).
			Hint("Make every UD receive 40 bytes longer than the largest message.")}
	}
	global := path.Dst.IsValid()
	if global {
		if refused := qp.fill(qp.Domain, p.PSN, 0, qp.engine.header(path, p, n), false); refused != nil {
			return refused
		}
	}
	if refused := qp.fill(qp.Domain, p.PSN, grhSize, p.Payload, true); refused != nil {
		return refused
	}
	opcode := ib.Send
	if p.Opcode.Headers()&roce.ImmDt != 0 {
		opcode = ib.SendImmediate
	}
	c := qp.finishReceive(p, opcode, length)
	c.GRH, c.SrcQP, c.SLID, c.SL = global, p.SrcQP, path.SLID, path.SL
	if path.DLID == 0 {
		if c.SL = 0; path.Dst.Is4() {
			c.SL = ipv4SL
		}
	}
	return nil
}

// header returns the 40 bytes that start the receive buffer of the nth datagram of a burst.
func (e *Engine) header(path *link.Path, p *roce.Packet, n uint16) []byte {
	start := len(e.headers)
	envelope := roce.Envelope{Src: path.Src, Dst: path.Dst, FlowLabel: path.FlowLabel,
		ID: path.ID + n, TrafficClass: path.TrafficClass, HopLimit: path.HopLimit}
	if path.DLID != 0 {
		envelope.Src, envelope.Dst = netip.IPv6Unspecified(), netip.IPv6Unspecified()
	} else if path.Dst.Is4() {
		e.headers = append(e.headers, make([]byte, grhSize/2)...)
	}
	e.headers = envelope.AppendIP(e.headers, p.Len())
	header := e.headers[start:]
	if path.DLID != 0 {
		src, dst := path.Src.As16(), path.Dst.As16()
		header[6] = nextHeaderIB
		copy(header[8:], src[:])
		copy(header[24:], dst[:])
	}
	return header
}

// dropUnreceived counts an unreliable message that found no receive. That is how
// the service sheds load, so it is explained only if the QP has never had one.
func (qp *QP) dropUnreceived(path *link.Path, p *roce.Packet) {
	qp.Port.Counters.Drops[link.DropNoReceive]++
	if !qp.responder.receive.ever && p.DestQP != roce.MulticastQPN {
		qp.explainDrop(path, ib.Because("no receive was posted").Hint("Post receives before the peer may send; only RC waits for them."))
	}
}
