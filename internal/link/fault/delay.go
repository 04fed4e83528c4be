package fault

import (
	"slices"
	"sort"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// reorderWait is how long a reordered packet waits for another to overtake it.
	reorderWait = 200 * time.Microsecond
	// maxHeld bounds the packets in a delay line, and so its memory to about 64 MiB.
	maxHeld = 1 << 14
)

// parcel is a packet that outlives its burst.
type parcel struct {
	hop    link.Hop
	path   link.Path
	packet [1]roce.Packet
	due    clock.Time
	// reorder says that the packet has yet to wait for its overtaker, and yielding that it is waiting.
	reorder, yielding bool
}

// delayLine holds packets back, for a time or until the next one to the same QP has passed.
type delayLine struct {
	fabric *link.Fabric
	clock  *clock.Clock
	timer  *clock.Timer
	// parcels are sorted by time, and then by arrival.
	parcels  []*parcel
	yielding []*parcel
}

func (d *delayLine) awaitsOvertaking() bool { return len(d.yielding) > 0 }

// send forwards a burst of one packet, now or later.
func (d *delayLine) send(hop link.Hop, packet []roce.Packet, delay time.Duration, reorder bool) {
	switch {
	case delay == 0 && !reorder:
		d.forward(hop, packet)
	case len(d.parcels) >= maxHeld:
		hop.Port.Counters.Drops[link.DropFault]++
	default:
		p := &parcel{hop: hop, path: *hop.Path, packet: [1]roce.Packet(packet), reorder: reorder}
		p.hop.Path, p.packet[0].Payload = &p.path, slices.Clone(packet[0].Payload)
		d.hold(p, delay)
	}
}

func (d *delayLine) hold(p *parcel, delay time.Duration) {
	if delay == 0 {
		p.reorder, p.yielding, delay = false, true, reorderWait
		d.yielding = append(d.yielding, p)
	}
	p.due = d.clock.Now().Add(delay)
	at := sort.Search(len(d.parcels), func(i int) bool { return d.parcels[i].due > p.due })
	if d.parcels = slices.Insert(d.parcels, at, p); at == 0 {
		d.timer.Set(delay)
	}
}

// forward passes a packet on, and after it those that were waiting to be overtaken.
func (d *delayLine) forward(hop link.Hop, packet []roce.Packet) {
	d.fabric.Forward(hop, packet)
	for i := len(d.yielding) - 1; i >= 0; i-- {
		if p := d.yielding[i]; p.packet[0].DestQP == packet[0].DestQP && p.path.Dst == hop.Path.Dst {
			d.yielding = slices.Delete(d.yielding, i, i+1)
			at := slices.Index(d.parcels, p)
			d.parcels = slices.Delete(d.parcels, at, at+1)
			d.fabric.Forward(p.hop, p.packet[:])
		}
	}
}

func (d *delayLine) releaseDue() {
	for len(d.parcels) > 0 {
		p := d.parcels[0]
		if wait := p.due.Sub(d.clock.Now()); wait > 0 {
			d.timer.Set(wait)
			return
		}
		d.parcels[0], d.parcels = nil, d.parcels[1:]
		switch {
		case p.reorder:
			d.hold(p, 0)
		case p.yielding:
			d.yielding = slices.DeleteFunc(d.yielding, func(other *parcel) bool { return other == p })
			d.fabric.Forward(p.hop, p.packet[:])
		default:
			d.forward(p.hop, p.packet[:])
		}
	}
}
