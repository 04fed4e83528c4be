package transport

import (
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// grhSize is the room for the network header at the start of every UD receive buffer.
	grhSize = 40
	// ipv4SL marks an IPv4 datagram; see [ib.Accommodations].
	ipv4SL = 2
)

// takeDatagrams is the whole responder of a UD or raw packet QP.
// It stops at a refusal that is to fail the QP, and returns that.
func (r *receiver) takeDatagrams(from *link.Path, packets []roce.Packet) *refusal {
	stores := &r.shared.stores
	stores.domain = r.Domain
	stores.headers = slices.Grow(stores.headers[:0], len(packets)*grhSize)
	for i := 0; i < len(packets) && r.attr.State != ib.Error; i++ {
		p := &packets[i]
		var refused *refusal
		if from.Raw {
			refused = r.takeFrame(p)
		} else if r.admits(from, p) {
			refused = r.takeDatagram(from, p, uint16(i))
		}
		if refused == noReceive {
			r.dropUnreceived(from, p)
		}
		if refused == nil || refused == noReceive {
			continue
		}
		if earlier, _ := r.commit(); earlier != nil || r.attr.State == ib.Error {
			return earlier
		}
		if refused.status != ib.LocalLengthError {
			return refused
		}
		// Anyone can send a long datagram, so it costs a receive and not the QP.
		r.watch.notice(Incident{Kind: ReceiveFailed, Reason: r.fail(refused)})
	}
	refused, _ := r.commit()
	return refused
}

// admits reports whether a datagram is for the QP, and otherwise drops it.
func (r *receiver) admits(from *link.Path, p *roce.Packet) bool {
	switch {
	case len(p.Payload) > r.payloadLimit():
		r.Port.Counters.Drops[link.DropLength]++
		return false
	case p.QKey != r.attr.QKey:
		r.Port.Counters.Drops[link.DropQKey]++
		reason := because(ib.IDWrongQKey, "its Q_Key is %#x, and that of the QP is %#x", p.QKey, r.attr.QKey).
			Hint("Set wr.ud.remote_qkey to the receiver's qkey.")
		r.watch.notice(Incident{Kind: MessageDropped, From: from, Reason: reason})
		return false
	}
	return true
}

// takeDatagram queues the nth datagram of a burst to be stored.
func (r *receiver) takeDatagram(from *link.Path, p *roce.Packet, n uint16) *refusal {
	if refused := r.claim(r.SRQ); refused != nil {
		return refused
	}
	length := uint32(grhSize + len(p.Payload))
	if uint64(length) > r.capacity {
		reason := because(ib.IDSmallReceive,
			"the datagram needs %d bytes, 40 for the GRH and %d of data, and the receive buffer holds %d",
			length, len(p.Payload), r.capacity).Hint("Make every UD receive 40 bytes longer than the largest message.")
		return refuse(0, ib.LocalLengthError, reason)
	}
	global := from.Dst.IsValid()
	if global {
		stores := &r.shared.stores
		stores.headers = appendGRH(stores.headers, from, p, n)
		if refused := r.scatter(p.PSN, 0, stores.headers[len(stores.headers)-grhSize:], false); refused != nil {
			return refused
		}
	}
	if refused := r.scatter(p.PSN, grhSize, p.Payload, true); refused != nil {
		return refused
	}
	c := r.finish(p, length)
	c.GRH, c.SrcQP, c.SLID = global, p.SrcQP, from.SLID
	c.ChecksumOK, c.VLAN = r.checksumsOK(p), from.VLAN
	switch {
	case from.DLID != 0:
		c.SL, c.PathBits = from.SL, r.Port.PathBits(from.DLID)
	case from.VLAN != 0:
		c.SL = from.Tag().Priority()
	case from.Dst.Is4() && from.GIDType == link.RoCEv2 && r.shared.config.Accommodations.IPv4InSL:
		c.SL = ipv4SL
	default:
		c.SL = 0
	}
	return nil
}

// appendGRH appends the 40 bytes that start the receive buffer of the nth datagram of a burst.
func appendGRH(b []byte, path *link.Path, p *roce.Packet, n uint16) []byte {
	envelope := roce.Envelope{
		Src: path.Src, Dst: path.Dst, FlowLabel: path.FlowLabel,
		ID: path.ID + n, TrafficClass: path.TrafficClass, HopLimit: path.HopLimit,
	}
	if path.DLID != 0 || path.GIDType == link.RoCEv1 {
		return envelope.AppendGRH(b, p.Len())
	}
	if path.Dst.Is4() {
		b = append(b, make([]byte, grhSize/2)...)
	}
	return envelope.AppendIP(b, p.Len())
}

// dropUnreceived counts an unreliable message that found no receive. That is how
// the service sheds load, so it is pointed out only if the QP has never had one.
func (r *receiver) dropUnreceived(from *link.Path, p *roce.Packet) {
	r.Port.Counters.Drops[link.DropNoReceive]++
	if !r.used && p.DestQP != roce.MulticastQPN {
		reason := because(ib.IDNoReceive, "no receive was posted").
			Hint("Post receives before the peer may send; only RC waits for them.")
		r.watch.notice(Incident{Kind: MessageDropped, From: from, Reason: reason})
	}
}
