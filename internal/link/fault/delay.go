package fault

import (
	"cmp"
	"container/heap"
	"net/netip"
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// reorderWait is how long a reordered packet waits for another to overtake it.
	reorderWait = 200 * time.Microsecond
	// maxHeld bounds the memory of a delay line, in which a packet costs its payload and heldOverhead.
	maxHeld      = 64 << 20
	heldOverhead = 320
)

// heldPacket is a packet that outlives its burst.
type heldPacket struct {
	hop    link.Hop
	path   link.Path
	packet [1]roce.Packet
	holds  *holds
	due    clock.Time
	// arrival orders packets that are due together.
	arrival uint64
	// reorder says that the packet has yet to wait for its overtaker, and released that it has left the line.
	reorder, released bool
}

func (p *heldPacket) size() int { return len(p.packet[0].Payload) + heldOverhead }

// holds counts the held packets that one requester waits for.
type holds struct {
	packets    int
	releasedAt clock.Time
}

type destination struct {
	addr netip.Addr
	qpn  roce.QPN
}

// delayLine holds packets back, for a time or until the next one to the same QP has passed.
type delayLine struct {
	fabric   *link.Fabric
	clock    *clock.Clock
	timer    *clock.Timer
	byTime   packetHeap
	arrivals uint64
	bytes    int
	// yielding holds the packets that wait to be overtaken, oldest first.
	yielding map[destination][]*heldPacket
}

func newDelayLine(fabric *link.Fabric, c *clock.Clock) *delayLine {
	d := &delayLine{fabric: fabric, clock: c, yielding: map[destination][]*heldPacket{}}
	d.timer = c.NewTimer(d.releaseDue)
	return d
}

func (d *delayLine) awaitsOvertaking() bool { return len(d.yielding) > 0 }

func (d *delayLine) full() bool { return d.bytes >= maxHeld }

// add holds a copy of a packet until it is due, and then, if reorder is set, until it is overtaken.
func (d *delayLine) add(hop link.Hop, packet *roce.Packet, due clock.Time, reorder bool, h *holds) {
	p := &heldPacket{hop: hop, path: *hop.Path, packet: [1]roce.Packet{*packet}, holds: h, reorder: reorder}
	p.hop.Path, p.packet[0].Payload = &p.path, slices.Clone(packet.Payload)
	d.bytes += p.size()
	h.packets++
	if reorder && due <= d.clock.Now() {
		d.yield(p)
	} else {
		d.schedule(p, due)
	}
}

func (d *delayLine) schedule(p *heldPacket, due clock.Time) {
	d.arrivals++
	p.due, p.arrival = due, d.arrivals
	heap.Push(&d.byTime, p)
	if d.byTime[0] == p {
		d.timer.Set(due.Sub(d.clock.Now()))
	}
}

func (d *delayLine) yield(p *heldPacket) {
	to := destination{p.path.Dst, p.packet[0].DestQP}
	p.reorder, d.yielding[to] = false, append(d.yielding[to], p)
	d.schedule(p, d.clock.Now().Add(reorderWait))
}

// forward passes a burst of one packet on, and after it those that were waiting to be overtaken.
func (d *delayLine) forward(hop link.Hop, packet []roce.Packet) {
	d.fabric.Forward(hop, packet)
	to := destination{hop.Path.Dst, packet[0].DestQP}
	overtaken := d.yielding[to]
	delete(d.yielding, to)
	for _, p := range slices.Backward(overtaken) {
		d.release(p)
		d.fabric.Forward(p.hop, p.packet[:])
	}
}

func (d *delayLine) release(p *heldPacket) {
	p.released = true
	d.bytes -= p.size()
	p.holds.packets--
	p.holds.releasedAt = d.clock.Now()
}

func (d *delayLine) releaseDue() {
	for len(d.byTime) > 0 {
		p := d.byTime[0]
		if wait := p.due.Sub(d.clock.Now()); wait > 0 {
			d.timer.Set(wait)
			return
		}
		heap.Pop(&d.byTime)
		to := destination{p.path.Dst, p.packet[0].DestQP}
		switch waiting := d.yielding[to]; {
		case p.released:
		case p.reorder:
			d.yield(p)
		case len(waiting) > 0 && waiting[0] == p:
			// Nothing came to overtake it.
			d.yielding[to] = waiting[1:]
			if len(waiting) == 1 {
				delete(d.yielding, to)
			}
			d.release(p)
			d.fabric.Forward(p.hop, p.packet[:])
		default:
			d.release(p)
			d.forward(p.hop, p.packet[:])
		}
	}
}

// packetHeap implements [heap.Interface].
type packetHeap []*heldPacket

func (h packetHeap) Len() int      { return len(h) }
func (h packetHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }

func (h packetHeap) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].due, h[j].due), cmp.Compare(h[i].arrival, h[j].arrival)) < 0
}

func (h *packetHeap) Push(x any) {
	p, _ := x.(*heldPacket)
	*h = append(*h, p)
}

func (h *packetHeap) Pop() any {
	last := len(*h) - 1
	p := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return p
}
