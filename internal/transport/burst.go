package transport

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// burst is the packets of one turn. Their payloads are slices of one stage, which one read fills.
type burst struct {
	packets []roce.Packet
	// paths has an entry for each packet of a UD QP.
	paths []link.Path
	bytes int
	stage []byte
	spans []memory.Span
	// sources has an entry for each span.
	sources []source
}

// source says which packets a span feeds.
type source struct {
	work *work
	// packet is the index of the first of them in the burst, and seq is its sequence number.
	packet int
	seq    sequence
}

func (b *burst) reset() {
	b.packets, b.paths, b.bytes = b.packets[:0], b.paths[:0], 0
	b.stage, b.spans, b.sources = b.stage[:0], b.spans[:0], b.sources[:0]
}

// room returns how many more packets of mtu bytes fit.
func (b *burst) room(mtu int) int {
	if b.bytes >= sliceBytes {
		return 0
	}
	return min(burstPackets-len(b.packets), (sliceBytes-b.bytes+mtu-1)/mtu)
}

// reserve returns the next n bytes of the stage.
func (b *burst) reserve(n int) []byte {
	b.stage = b.stage[:len(b.stage)+n]
	return b.stage[len(b.stage)-n:]
}

// adopt takes spans, which extend the burst's own and will fill data. It returns
// the payload: data, or the client's own bytes if the daemon has them mapped.
func (b *burst) adopt(space memory.Space, spans []memory.Span, data []byte, from source) []byte {
	if len(spans) == len(b.spans)+1 {
		if view := space.View(spans[len(b.spans)].Addr, len(data)); view != nil {
			b.spans = spans[:len(b.spans)]
			return view
		}
	}
	for b.spans = spans; len(b.sources) < len(spans); {
		b.sources = append(b.sources, from)
	}
	return data
}

// add appends a packet for the caller to finish.
func (b *burst) add(opcode roce.Opcode, dest roce.QPN, psn roce.PSN, payload []byte) *roce.Packet {
	b.bytes += len(payload)
	b.packets = append(b.packets, roce.Packet{})
	p := &b.packets[len(b.packets)-1]
	p.Opcode, p.PKey, p.DestQP, p.PSN, p.Payload = opcode, roce.DefaultPKey, dest, psn, payload
	return p
}

// send transmits packets of the QP.
func (qp *QP) send(path *link.Path, packets []roce.Packet) {
	if qp.mtu > qp.Port.MTU().Bytes() {
		if packets = qp.dropOversize(packets); len(packets) == 0 {
			return
		}
	}
	qp.totals.Sent.Count(path, packets)
	qp.engine.fabric.Send(qp.Port, path, packets)
}

// dropOversize returns the packets that fit the port's MTU, which a path MTU may exceed.
func (qp *QP) dropOversize(packets []roce.Packet) (fitting []roce.Packet) {
	for _, p := range packets {
		if len(p.Payload) <= qp.Port.MTU().Bytes() {
			fitting = append(fitting, p)
			continue
		}
		qp.Port.Counters.Drops[link.DropLength]++
		first := qp.oversize == 0
		qp.oversize = len(p.Payload)
		// A reliable requester in this daemon gives the reason when it runs out of retries.
		if first && (!qp.Type.Reliable() || qp.localPeer() == nil) {
			qp.tell(ib.SeverityError, qp.explainOversize())
		}
	}
	return fitting
}
