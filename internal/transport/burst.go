package transport

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// A turn ends after burstBytes of payload or burstPackets packets, which keeps its data in the processor's cache.
const (
	burstBytes   = 256 << 10
	burstPackets = 128
	// burstViews ends it sooner where there is no system call to share, so that the client can post meanwhile.
	burstViews = 32
)

// burst is the packets of one turn. Their payloads are slices of one buffer, which one read fills.
type burst struct {
	packets []roce.Packet
	// paths has an entry for each packet of a UD QP.
	paths []link.Path
	// limit bounds the packets, and bytes counts their payload.
	limit, bytes int
	// views counts the payloads that are the client's own bytes.
	views  int
	buffer []byte
	spans  []memory.Span
	// sources has an entry for each span.
	sources []source
	// edited holds the payloads that edits names, once they have been applied.
	edits  []edit
	edited []byte
}

// source says which packets a span feeds: those of a request from a sequence number on, or of a response.
type source struct {
	wqe      *WQE
	sequence sequence
	// packet is the index of the first of them in the burst.
	packet int
}

func (b *burst) reset(limit int) {
	if b.buffer == nil {
		b.buffer = make([]byte, 0, burstBytes+ethernet.MaxFrame)
	}
	b.packets, b.paths, b.limit, b.bytes = b.packets[:0], b.paths[:0], limit, 0
	b.buffer, b.spans, b.sources, b.views = b.buffer[:0], b.spans[:0], b.sources[:0], 0
	b.edits, b.edited = b.edits[:0], b.edited[:0]
}

// room returns how many more packets of mtu bytes fit.
func (b *burst) room(mtu int) int {
	if b.bytes >= burstBytes || b.views >= burstViews {
		return 0
	}
	return min(b.limit-len(b.packets), (burstBytes-b.bytes+mtu-1)/mtu)
}

// reserve returns the next n bytes of the buffer.
func (b *burst) reserve(n int) []byte {
	b.buffer = b.buffer[:len(b.buffer)+n]
	return b.buffer[len(b.buffer)-n:]
}

// gather takes spans, which extend the burst's own and will fill the end of data. It returns
// the payload: data, or the client's own bytes if the daemon has them mapped.
func (b *burst) gather(space memory.Space, spans []memory.Span, data []byte, from source) []byte {
	if len(spans) == len(b.spans)+1 && len(spans[len(b.spans)].Data) == len(data) {
		span := &spans[len(b.spans)]
		view := span.Pages.View(span.Addr, len(data))
		if span.Pages == nil {
			view = space.View(span.Addr, len(data))
		}
		if view != nil {
			b.spans = spans[:len(b.spans)]
			b.views++
			return view
		}
	}
	b.spans = spans
	for len(b.sources) < len(spans) {
		b.sources = append(b.sources, from)
	}
	return data
}

// load reads the payloads. If that fails, it cuts the burst short, and returns the source of what was cut first.
func (b *burst) load(space memory.Space) (source, error) {
	if len(b.spans) == 0 {
		return source{}, nil
	}
	n, err := space.Read(b.spans)
	if err == nil {
		return source{}, nil
	}
	b.packets = b.packets[:b.sources[n].packet]
	return b.sources[n], err
}

// add appends a packet for the caller to finish.
func (b *burst) add(opcode roce.Opcode, dest roce.QPN, psn roce.PSN, payload []byte) *roce.Packet {
	b.bytes += len(payload)
	b.packets = append(b.packets, roce.Packet{})
	p := &b.packets[len(b.packets)-1]
	p.Opcode, p.PKey, p.DestQP, p.PSN, p.Payload = opcode, roce.DefaultPKey, dest, psn, payload
	return p
}

// segmentation is the operations of a message's packets.
type segmentation struct{ first, middle, last, only roce.Operation }

var segments = [...]segmentation{
	ib.Send:           {roce.SendFirst, roce.SendMiddle, roce.SendLast, roce.SendOnly},
	ib.SendImmediate:  {roce.SendFirst, roce.SendMiddle, roce.SendLastImmediate, roce.SendOnlyImmediate},
	ib.SendInvalidate: {roce.SendFirst, roce.SendMiddle, roce.SendLastInvalidate, roce.SendOnlyInvalidate},
	ib.Write:          {roce.WriteFirst, roce.WriteMiddle, roce.WriteLast, roce.WriteOnly},
	ib.WriteImmediate: {roce.WriteFirst, roce.WriteMiddle, roce.WriteLastImmediate, roce.WriteOnlyImmediate},

	ib.Read: {roce.ReadResponseFirst, roce.ReadResponseMiddle, roce.ReadResponseLast, roce.ReadResponseOnly},
}

func (s *segmentation) pick(first, last bool) roce.Operation {
	switch {
	case first && last:
		return s.only
	case first:
		return s.first
	case last:
		return s.last
	}
	return s.middle
}
