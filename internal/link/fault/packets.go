package fault

import (
	"net/netip"
	"time"

	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// maxBacklog is how far a limited rate lets its queue grow before it drops packets.
const maxBacklog = 10 * time.Second

// route is a packet's way, with as much of its two ends as lies in this daemon.
type route struct {
	link.Hop
	from, to QP
}

// fate is what the rules have decided for one packet.
type fate struct {
	drop, reorder bool
	duplicates    int
	delay         time.Duration
	// damage, if not 0, chooses the bit to flip.
	damage uint64
}

// filter forwards the stretches of a burst that no rule touches as they are.
func (in *Injector) filter(hop link.Hop, packets []roce.Packet) {
	way := route{Hop: hop}
	if !hop.Inbound {
		way.from = in.system.QP(hop.Path.SenderQP)
		way.from.Number, way.from.Owner, way.from.Port = hop.Path.SenderQP, hop.Path.Sender, hop.Port
	}
	untouched := 0
	for i := range packets {
		p := &packets[i]
		if i == 0 || p.DestQP != way.to.Number {
			way.to = in.destination(hop, p.DestQP)
		}
		f := in.judge(&way, p)
		if f == (fate{}) && !in.delayed.awaitsOvertaking() {
			continue
		}
		if untouched < i {
			in.fabric.Forward(hop, packets[untouched:i])
		}
		untouched = i + 1
		in.carryOut(&way, packets[i:i+1], f)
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
	if hop.Inbound {
		unknown.Port = hop.Port
	}
	return unknown
}

// judge shows a packet to every rule, so that what one rule counts does not depend on the others.
func (in *Injector) judge(way *route, p *roce.Packet) (f fate) {
	var limits []*Installed
	for _, r := range in.watchers {
		if !r.matches(way, p) {
			continue
		}
		if r.phase == triggered {
			f.drop = f.drop || r.Action != LoseDoorbells
			continue
		}
		l := r.lane(p)
		if !r.chooses(l) {
			continue
		}
		if r.Action.once() {
			r.phase, r.victim = triggered, r.nearEnd(way).Number
			f.drop = f.drop || r.Action != LoseDoorbells
			r.timer.Set(0)
			continue
		}
		if r.onPort(way.Port) {
			in.count(r, way.Port, 1)
		} else {
			in.count(r, way.to.Port, 1)
		}
		switch r.Action {
		case Drop, Partition:
			f.drop = true
		case Duplicate:
			f.duplicates++
		case Reorder:
			f.reorder = true
		case Corrupt:
			f.damage = l.random.Uint64()>>1 + 1
		case Delay:
			f.delay += r.delay + time.Duration(l.random.Int64N(int64(r.jitter)+1))
		case Rate:
			limits = append(limits, r)
		}
	}
	for _, r := range limits {
		in.pace(r, p, &f)
	}
	return f
}

// pace delays a packet until a link of the rule's rate would have carried it.
func (in *Injector) pace(r *Installed, p *roce.Packet, f *fate) {
	l, now := r.lane(p), in.clock.Now()
	if f.drop = f.drop || l.busyUntil.Sub(now) > maxBacklog; f.drop {
		return
	}
	l.busyUntil = max(l.busyUntil, now).Add(time.Duration(float64(p.Len()+roce.ICRCLen) * 8 / r.bitsPerSecond * float64(time.Second)))
	f.delay += l.busyUntil.Sub(now)
}

func (r *Installed) lane(p *roce.Packet) *lane {
	if p.Opcode.IsResponse() {
		return &r.lanes[1]
	}
	return &r.lanes[0]
}

func (r *Installed) matches(way *route, p *roce.Packet) bool {
	src, dst := way.Path.Src, way.Path.Dst
	switch {
	case !r.owns(way.from.Owner) && !r.owns(way.to.Owner),
		!r.onPort(way.from.Port) && !r.onPort(way.to.Port),
		r.qp != 0 && r.qp != way.from.Number && r.qp != way.to.Number,
		r.opcode != nil && !r.opcode.packet(p),
		r.Action == Partition && r.ends != [2]netip.Addr{src, dst} && r.ends != [2]netip.Addr{dst, src},
		r.Action == QPError && r.nearEnd(way) == nil:
		return false
	case r.psn == everything:
		return true
	}
	start, known := way.startingPSN(p)
	return known && r.psn.holds(uint64((p.PSN-start)&roce.MaxPSN))
}

// nearEnd returns the end that a qp-error rule would fail: the sender if it qualifies. Other rules get the sender.
func (r *Installed) nearEnd(way *route) *QP {
	for _, end := range []*QP{&way.from, &way.to} {
		if r.Action != QPError ||
			end.Owner != nil && end.Number != roce.ManagementQPN && r.covers(end.Owner, end.Port) && (r.qp == 0 || r.qp == end.Number) {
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
	case p.DestQP == roce.ManagementQPN:
		return 0, false
	case requester.Owner != nil:
		return requester.SendPSN, true
	}
	return responder.ReceivePSN, responder.Owner != nil && p.Opcode.Service() != roce.UD
}

// carryOut deals with a burst of one packet.
func (in *Injector) carryOut(way *route, packet []roce.Packet, f fate) {
	if f.drop {
		way.Port.Counters.Drops[link.DropFault]++
		return
	}
	if f.damage != 0 {
		if packet = in.corrupt(way, &packet[0], f.damage); packet == nil {
			return
		}
	}
	for range 1 + f.duplicates {
		in.delayed.send(way.Hop, packet, f.delay, f.reorder)
	}
}

// corrupt flips one bit of the packet's bytes, and receives them as a network
// link would. Only the few bits that the ICRC leaves out get through.
func (in *Injector) corrupt(way *route, p *roce.Packet, damage uint64) []roce.Packet {
	envelope := roce.Envelope{Src: way.Path.Src, Dst: way.Path.Dst, SrcPort: way.Path.SrcPort}
	datagram := envelope.AppendDatagram(in.scratch[:0], p)
	in.scratch = datagram
	bit := damage % uint64(8*len(datagram))
	datagram[bit/8] ^= 1 << (bit % 8)

	var damaged roce.Packet
	if envelope.Verify(datagram) == nil && damaged.Decode(datagram[:len(datagram)-roce.ICRCLen]) == nil {
		return []roce.Packet{damaged}
	}
	receiver := way.to.Port
	if receiver == nil {
		receiver = way.Port
	}
	receiver.Counters.Drops[link.DropICRC]++
	return nil
}
