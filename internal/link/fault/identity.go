package fault

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// identity names a packet, a request or a call in terms that are the same in each run of a program.
// A rule's decision follows from it and the seed alone, and so not from the order in which things arrive.
type identity uint64

// mix hashes numbers with the finaliser of SplitMix64.
func mix(words ...uint64) (h uint64) {
	for _, word := range words {
		h = (h + 0x9e3779b97f4a7c15) ^ word
		h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
		h = (h ^ h>>27) * 0x94d049bb133111eb
		h ^= h >> 31
	}
	return h
}

// purpose keeps a rule's draws for one event apart.
type purpose uint64

const (
	forChance purpose = iota
	forOperand
)

// fraction returns a hash as a number from 0 up to 1.
func fraction(hash uint64) float64 { return float64(hash>>11) / (1 << 53) }

// draw returns the rule's random number for an event, from 0 up to 1.
func (r *Installed) draw(event identity, p purpose) float64 {
	return fraction(mix(r.salt, uint64(event), uint64(p)))
}

// kind sorts packets into those whose PSNs rise together.
type kind uint8

const (
	requestKind kind = iota
	resultKind       // the responses to reads and atomics
	ackKind
	nakKind
	cnpKind

	numKinds
)

func kindOf(p *roce.Packet) kind {
	switch {
	case p.Opcode == roce.CNP:
		return cnpKind
	case !p.Opcode.IsResponse():
		return requestKind
	case p.Opcode.Operation() != roce.Acknowledge:
		return resultKind
	case p.Syndrome.IsAck():
		return ackKind
	}
	return nakKind
}

// flow is what the injector keeps for one QP, until that is reset.
type flow struct {
	streams [numSides][numKinds]stream
	// requests counts the send requests that rules have seen.
	requests uint64
	pauses   [link.NumDirections]pause
	holds    holds
	// lossy says that a rule has lost a request of the QP, or a response to it.
	lossy bool
	// occasions counts those that an unlucky rule has seen.
	occasions [numOccasions]uint64
}

func (in *Injector) flowOf(qp *QP) *flow {
	if qp.Owner == nil || qp.Number == roce.ManagementQPN {
		return &in.strays
	}
	f := in.flows[qp.Number]
	if f == nil {
		f = new(flow)
		in.flows[qp.Number] = f
	}
	return f
}

// Forget drops what the injector keeps for a QP that has been reset or destroyed.
func (in *Injector) Forget(qpn roce.QPN) { delete(in.flows, qpn) }

// HasLost reports whether a rule has lost a request of the QP, or a response to it.
func (in *Injector) HasLost(qpn roce.QPN) bool { return in.flows[qpn] != nil && in.flows[qpn].lossy }

func (f *flow) streamOf(s side, p *roce.Packet) *stream { return &f.streams[s][kindOf(p)] }

// stream numbers the attempts of one QP's packets of one kind.
//
// How often a packet is sent depends on timing: after a loss, all that happens to be posted is sent in vain.
// So only the attempts that its receiver could accept count, those with no lost packet before them. The others,
// duplicates and packets behind a gap, are named by the packet that is awaited and by the retransmission.
type stream struct {
	started bool
	// position is that of the latest packet, counted from the QP's first PSN without wrapping, and psn is its PSN.
	position int64
	psn      roce.PSN
	// awaited follows the last packet that passed in order, and losses counts how often it has been lost.
	awaited int64
	losses  uint64
	// pass counts how often the stream has gone back since awaited moved.
	pass uint64
	// lastDue is when the last of the stream's delayed packets is due.
	lastDue clock.Time
}

func (s *stream) inOrder() bool {
	return s.position == s.awaited || s.position > s.awaited && s.losses == 0
}

// identify names the stream's next packet. settle must follow.
func (s *stream) identify(way *route, p *roce.Packet) identity {
	qp := way.near()
	first := qp.SendPSN
	if way.Inbound != p.Opcode.IsResponse() {
		first = qp.ReceivePSN
	}
	switch step := p.PSN.Sub(s.psn); {
	case qp.Owner == nil || way.Inbound && p.Opcode.Service() == roce.UD:
		s.position++ // the packets come from any number of senders, whose first PSNs are unknown
	case p.Opcode.Service() == roce.DC:
		s.position++ // each connection has PSNs of its own
	case p.Opcode == roce.CNP:
		s.position++ // they have no PSNs
	case !s.started:
		s.position = int64((p.PSN - first) & roce.MaxPSN)
	default:
		s.position += int64(step)
		if step <= 0 {
			s.pass++
		}
	}
	s.started, s.psn = true, p.PSN
	packet := mix(qp.Identity, uint64(way.side()), uint64(kindOf(p)), uint64(s.position))
	if s.inOrder() {
		return identity(mix(packet, s.losses))
	}
	return identity(mix(packet, uint64(s.awaited), s.pass))
}

// settle notes whether the packet that was last identified got through.
func (s *stream) settle(p *roce.Packet, passed bool) {
	switch {
	case !s.inOrder():
	case passed || !reliable(p) || kindOf(p) >= ackKind:
		s.awaited, s.losses, s.pass = s.position+1, 0, 0
	case s.losses == 0:
		s.awaited, s.losses, s.pass = s.position, 1, 0
	default:
		s.losses++
	}
}

// tally is the place of something in order of first appearance, and how often it has appeared.
type tally struct{ place, count uint64 }

// callCounter names calls by their process and by how many that process has made.
type callCounter struct {
	processes uint64
	seen      fifo.History[*ib.Owner, tally]
}

func (c *callCounter) next(owner *ib.Owner) identity {
	t, known := c.seen.Get(owner)
	if !known {
		c.processes++
		t.place = c.processes
	}
	t.count++
	c.seen.Put(owner, t)
	return identity(mix(t.place, t.count))
}

// messageCounter names connection messages, whose contents differ from run to run:
// by their type, their place among the messages of that type, and their attempt.
type messageCounter struct {
	types fifo.History[uint16, uint64]
	// seen is by checksum, since a message is sent again unchanged.
	seen fifo.History[uint32, tally]
}

func (c *messageCounter) next(message []byte) identity {
	const attributeAt = 16 // in a MAD's header
	var attribute uint16
	if len(message) >= roce.CMLen {
		attribute = binary.BigEndian.Uint16(message[attributeAt:])
	}
	sum := crc32.ChecksumIEEE(message)
	t, known := c.seen.Get(sum)
	if !known {
		t.place, _ = c.types.Get(attribute)
		c.types.Put(attribute, t.place+1)
	}
	t.count++
	c.seen.Put(sum, t)
	return identity(mix(uint64(attribute), t.place, t.count))
}
