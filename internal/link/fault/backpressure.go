package fault

import (
	"math"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// shortQueue is how far ahead of a limited rate a QP may send. It bridges the lateness of timers.
	shortQueue = 5 * time.Millisecond
	// highWater is the size of the delay line from which a QP waits for its own packets to leave it.
	highWater = 8 << 20
	// congestedBurst is what a QP sends at a time into a long queue, so that thousands fit the delay line.
	congestedBurst = 2
	// maxQueue is how long UC and UD packets from a network, whose senders cannot be slowed, may queue.
	maxQueue = 10 * time.Second
	// A queue marks no packet that waits for less than markFrom, and ever more of them up to markAll. That is for
	// packets of markSize bytes: the chance follows the size, so that QPs with different MTUs get equal shares.
	markFrom, markAll = 2 * time.Millisecond, 10 * time.Millisecond
	markSize          = 1024
)

// pause is the backpressure on the requests, or on the responses, of one QP.
type pause struct {
	// slowed says that rules have held some of them back.
	slowed   bool
	resumeAt clock.Time
}

// Room implements [link.Backpressure]. Each QP waits for its own packets, so QPs take turns,
// and those that no rule slows never wait.
func (in *Injector) Room(qpn roce.QPN, d link.Direction) (packets int, resume clock.Time) {
	if in.delayed.bytes == 0 {
		return math.MaxInt, 0
	}
	now, f := in.clock.Now(), in.flows[qpn]
	congested := in.delayed.bytes > highWater || now < in.backloggedUntil
	switch {
	case f != nil && now < f.pauses[d].resumeAt:
		return 0, f.pauses[d].resumeAt
	case congested && (f == nil || f.pauses[d].slowed || !f.hasSent(d)):
		return congestedBurst, 0
	}
	return math.MaxInt, 0
}

// hasSent reports whether the rules have seen data from the QP in a direction.
func (f *flow) hasSent(d link.Direction) bool {
	if d == link.Responses {
		return f.streams[outbound][resultKind].started
	}
	return f.streams[outbound][requestKind].started
}

// HeldUntil implements [link.Backpressure].
func (in *Injector) HeldUntil(qpn roce.QPN) clock.Time {
	switch f := in.flows[qpn]; {
	case f == nil:
		return 0
	case f.holds.packets > 0:
		return in.clock.Now()
	default:
		return f.holds.releasedAt
	}
}

// limitRate delays a packet until a link of the rule's rate would have carried it, and may mark it.
func (in *Injector) limitRate(r *Installed, way *route, p *roce.Packet, event identity, f *fate) {
	busyUntil, now := &r.busyUntil[way.side()][directionOf(p)], in.clock.Now()
	f.drop = f.drop || way.Inbound && !reliable(p) && busyUntil.Sub(now) > maxQueue
	if f.drop {
		return
	}
	chance := float64(busyUntil.Sub(now)-markFrom) / float64(markAll-markFrom) * float64(p.Len()) / markSize
	f.mark = f.mark || way.Path.ECNCapable() && fraction(uint64(event)) < chance
	seconds := float64(p.Len()+roce.ICRCLen) * 8 / r.bitsPerSecond
	*busyUntil = max(*busyUntil, now).Add(time.Duration(seconds * float64(time.Second)))
	f.delay += busyUntil.Sub(now)
	f.queued = max(f.queued, busyUntil.Sub(now))
	in.backloggedUntil = max(in.backloggedUntil, busyUntil.Add(-shortQueue))
}

// hold puts a packet into the delay line, and tells its sender when to go on.
func (in *Injector) hold(way *route, s *stream, p *roce.Packet, f fate) {
	now := in.clock.Now()
	due := now.Add(f.delay)
	if f.delay > 0 {
		// Jitter keeps a QP's packets in order, as a queue in a switch does. Its
		// ACKs imply the responses before them, so all responses count as one stream.
		if p.Opcode.IsResponse() {
			s = &in.flowOf(way.near()).streams[way.side()][resultKind]
		}
		due = max(due, s.lastDue)
		s.lastDue = due
	}
	in.delayed.add(way.Hop, p, due, f.reorder, &in.flowOf(way.requester(p)).holds)
	if way.Inbound || f.delay == 0 {
		return
	}
	from := &in.flowOf(&way.from).pauses[directionOf(p)]
	from.slowed, from.resumeAt = true, max(from.resumeAt, now.Add(f.queued-shortQueue))
	if in.delayed.bytes > highWater {
		from.resumeAt = due
	}
}
