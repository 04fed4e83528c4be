package fault

import (
	"net/netip"
	"time"

	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/wire/roce"
)

// route is a packet's way, with as much of its two ends as lies in this daemon.
type route struct {
	link.Hop
	from, to QP
}

// fate is what the rules have decided for one packet.
type fate struct {
	drop, reorder, mark bool
	duplicates          int
	delay               time.Duration
	// queued is the part of the delay that a limited rate has caused.
	queued time.Duration
	// damage, from 0 up to 1, is the place of the bit to flip if corrupt is set.
	corrupt bool
	damage  float64
}

// side tells the packets that this daemon sends from those that come in from a network.
type side uint8

const (
	outbound side = iota
	inbound

	numSides
)

func (way *route) side() side {
	if way.Inbound {
		return inbound
	}
	return outbound
}

// near returns the QP at which the injector meets the packet.
func (way *route) near() *QP {
	if way.Inbound {
		return &way.to
	}
	return &way.from
}

// requester returns the QP whose request the packet is, or answers.
func (way *route) requester(p *roce.Packet) *QP {
	if p.Opcode.IsResponse() {
		return &way.to
	}
	return &way.from
}

func directionOf(p *roce.Packet) link.Direction {
	if p.Opcode.IsResponse() {
		return link.Responses
	}
	return link.Requests
}

func reliable(p *roce.Packet) bool {
	return p.Opcode.Service() != roce.UC && p.Opcode.Service() != roce.UD
}

// Filter is a [link.Filter]. It forwards the stretches of a burst that no rule touches as they are.
func (in *Injector) Filter(hop link.Hop, packets []roce.Packet) {
	if in.watchers == nil {
		in.fabric.Forward(hop, packets)
		return
	}
	way := route{Hop: hop}
	if !hop.Inbound {
		way.from = in.system.QP(hop.Path.SenderQP)
		way.from.Number, way.from.Owner, way.from.Port = hop.Path.SenderQP, hop.Path.Sender, hop.Port
	}
	untouched := 0
	for i := range packets {
		p := &packets[i]
		if hop.Path.Raw {
			way.to = in.recipient(hop, p.Payload)
		} else if i == 0 || p.DestQP != way.to.Number {
			way.to = in.destination(hop, p.DestQP)
		}
		s := in.flowOf(way.near()).streamOf(way.side(), p)
		f := in.judge(&way, p, s.identify(&way, p))
		if f == (fate{}) && !in.delayed.awaitsOvertaking() {
			s.settle(p, true)
			continue
		}
		if untouched < i {
			in.fabric.Forward(hop, packets[untouched:i])
		}
		untouched = i + 1
		passed := in.carryOut(&way, s, packets[i:i+1], f)
		s.settle(p, passed)
		if !passed && p.Opcode != roce.CNP {
			in.flowOf(way.requester(p)).lossy = true
		}
	}
	if untouched < len(packets) {
		in.fabric.Forward(hop, packets[untouched:])
	}
}

// destination finds the QP that a packet is for. A QP of this daemon may have the same number as a distant one.
func (in *Injector) destination(hop link.Hop, qpn roce.QPN) QP {
	if qp := in.system.QP(qpn); qp.Port != nil && qp.Port.Accepts(hop.Port, hop.Path) {
		return qp
	}
	unknown := QP{Number: qpn, Owner: hop.Path.Addressee}
	if qpn == roce.ManagementQPN {
		unknown.Port = in.fabric.ManagementPort(hop.Port, hop.Path)
	}
	switch {
	case unknown.Port != nil:
	case hop.Inbound:
		unknown.Port = hop.Port
	case hop.Port.Host != "" && !hop.Path.Dst.IsMulticast():
		unknown.Port = in.fabric.Reached(hop.Port, hop.Path)
	}
	return unknown
}

// recipient finds the QP that a frame is for. Of several, one on another port than the sender's is preferred.
func (in *Injector) recipient(hop link.Hop, frame []byte) (qp QP) {
	in.recipients = in.fabric.AppendRecipients(in.recipients[:0], hop.Port, hop.Path, frame)
	for _, to := range in.recipients {
		qp = in.system.QP(to.QPN)
		if to.Port != hop.Port {
			break
		}
	}
	return qp
}

// judge shows a packet to every rule, so that what one rule counts does not depend on the others.
func (in *Injector) judge(way *route, p *roce.Packet, event identity) (f fate) {
	limits := make([]*Installed, 0, 4)
	for _, r := range in.watchers {
		if !r.matches(way, p) {
			continue
		}
		if r.phase == triggered {
			f.drop = f.drop || r.Action.losesPacket()
			continue
		}
		if p.DestQP == roce.ManagementQPN {
			event = r.messages.next(p.Payload)
		}
		if !r.chooses(event) {
			continue
		}
		if r.Action.once() {
			r.phase, r.victim = triggered, r.victimOn(way).Number
			f.drop = f.drop || r.Action.losesPacket()
			in.fabric.Defer(func() {
				if r.phase == triggered {
					in.advance(r)
				}
			})
			continue
		}
		if r.onPort(way.Port) {
			in.count(r, way.Port, 1)
		} else {
			in.count(r, way.to.Port, 1)
		}
		switch r.Action {
		case Drop, Partition, Isolate, Crash:
			f.drop = true
		case Duplicate:
			f.duplicates++
		case Reorder:
			f.reorder = true
		case Corrupt:
			f.corrupt, f.damage = true, r.draw(event, forOperand)
		case Delay:
			f.delay += r.delay + time.Duration(r.draw(event, forOperand)*float64(r.jitter))
		case ECN:
			f.mark = true
		case Rate:
			limits = append(limits, r)
		}
	}
	for _, r := range limits {
		in.limitRate(r, way, p, event, &f)
	}
	return f
}

// joins reports whether a packet goes from one address to another. Between InfiniBand ports it may carry only
// LIDs, and the ports' addresses then stand in.
func (way *route) joins(p *roce.Packet, from, to netip.Addr) bool {
	src, dst := way.Path.Src, way.Path.Dst
	switch {
	case way.Path.Raw:
		src, dst = ethernet.InFrame(p.Payload).Addresses()
	case !src.IsValid() && way.from.Port != nil && way.to.Port != nil:
		return way.from.Port.IndexOf(from) >= 0 && way.to.Port.IndexOf(to) >= 0
	}
	return src == from && dst == to
}

func (r *Installed) matches(way *route, p *roce.Packet) bool {
	switch {
	case !r.owns(way.from.Owner) && !r.owns(way.to.Owner),
		!r.onPort(way.from.Port) && !r.onPort(way.to.Port),
		r.qp != 0 && r.qp != way.from.Number && r.qp != way.to.Number,
		r.opcode != nil && !r.opcode.packet(p),
		!isOn(way.from.Port, r.from), !isOn(way.to.Port, r.to),
		r.CutsHosts() && (way.to.Port == nil || !r.cuts(way.Port.Host, way.to.Port.Host)),
		r.ends[0].IsValid() && !way.joins(p, r.ends[0], r.ends[1]) && !way.joins(p, r.ends[1], r.ends[0]),
		r.Action == ECN && !way.Path.ECNCapable(),
		r.Action == Rate && p.Opcode == roce.CNP, // which has priority over data
		r.Action == QPError && r.victimOn(way) == nil:
		return false
	case r.psn == everything:
		return true
	}
	start, known := way.startingPSN(p)
	return known && r.psn.holds(uint64((p.PSN-start)&roce.MaxPSN))
}

// victimOn returns the end that a qp-error rule would fail: the sender if it qualifies.
// Other rules get the sender.
func (r *Installed) victimOn(way *route) *QP {
	for _, end := range []*QP{&way.from, &way.to} {
		local := end.Owner != nil && end.Number != roce.ManagementQPN
		if r.Action != QPError || local && r.covers(end.Owner, end.Port) && (r.qp == 0 || r.qp == end.Number) {
			return end
		}
	}
	return nil
}

// startingPSN returns the first PSN of the requests that a packet belongs to, or answers.
func (way *route) startingPSN(p *roce.Packet) (start roce.PSN, known bool) {
	requester, responder := &way.from, &way.to
	if p.Opcode.IsResponse() {
		requester, responder = responder, requester
	}
	switch {
	case p.DestQP == roce.ManagementQPN || p.Opcode == roce.CNP:
		return 0, false
	case requester.Owner != nil:
		return requester.SendPSN, true
	}
	service := p.Opcode.Service()
	return responder.ReceivePSN, responder.Owner != nil && service != roce.UD && service != roce.DC
}

// carryOut deals with a burst of one packet, and reports whether it is on its way.
func (in *Injector) carryOut(way *route, s *stream, packet []roce.Packet, f fate) bool {
	if f.drop {
		way.Port.Counters.Drops[link.DropFault]++
		return false
	}
	if f.corrupt {
		packet = in.corrupt(way, &packet[0], f.damage)
		if packet == nil {
			return false
		}
	}
	if f.mark {
		in.markedPath = *way.Path
		in.markedPath.TrafficClass = link.Mark(way.Path.TrafficClass)
		marked := *way
		marked.Path = &in.markedPath
		way = &marked
	}
	for range 1 + f.duplicates {
		switch {
		case f.delay == 0 && !f.reorder:
			in.delayed.forward(way.Hop, packet)
		case in.delayed.full():
			way.Port.Counters.Drops[link.DropFault]++
			return false
		default:
			in.hold(way, s, &packet[0], f)
		}
	}
	return true
}

// corrupt flips one bit of the packet's bytes, and receives them as a network
// link would. Only the few bits that the ICRC leaves out get through, and none of a raw frame.
func (in *Injector) corrupt(way *route, p *roce.Packet, damage float64) []roce.Packet {
	envelope := roce.Envelope{Src: way.Path.Src, Dst: way.Path.Dst, SrcPort: way.Path.SrcPort}
	datagram := envelope.AppendDatagram(in.scratch[:0], p)
	in.scratch = datagram
	bit := int(damage * float64(8*len(datagram)))
	datagram[bit/8] ^= 1 << (bit % 8)

	var damaged roce.Packet
	if !way.Path.Raw && envelope.Verify(datagram) == nil &&
		damaged.Decode(datagram[:len(datagram)-roce.ICRCLen]) == nil {
		return []roce.Packet{damaged}
	}
	receiver := way.to.Port
	if receiver == nil {
		receiver = way.Port
	}
	receiver.Counters.Drops[link.DropICRC]++
	return nil
}
