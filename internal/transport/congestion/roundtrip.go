package congestion

import (
	"net/netip"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
)

const (
	// minTimeout allows for a peer that is a process, and waits for a processor.
	minTimeout = 16 * time.Millisecond
	// maxStretch is how many times its nominal length the specification lets an ACK time-out last.
	maxStretch = 4
	// minProbe is the earliest probe, and blindProbe the first to a peer that has yet to answer.
	minProbe   = 2 * time.Millisecond
	blindProbe = 50 * time.Millisecond
)

// peer is what the requesters of a port learn together about the path to one address.
type peer struct {
	addr  netip.Addr
	users int
	// roundTrip follows how long an acknowledgement takes: quickly up, and slowly down.
	roundTrip time.Duration
	measured  bool
	// heardAt is the time of the latest acknowledgement.
	heardAt clock.Time
	// delivered is when the newest packet that is known to have arrived was sent.
	delivered clock.Time
}

func (p *peer) sample(roundTrip time.Duration) {
	switch excess := roundTrip - p.roundTrip; {
	case !p.measured:
		p.roundTrip, p.measured = roundTrip, true
	case excess > 0:
		p.roundTrip += excess / 2
	default:
		p.roundTrip += excess / 16
	}
}

// RoundTrip times one reliable requester's packets on a network, so that a slow path is not taken for a lossy
// one. Packets are numbered from 0, without wrapping. The zero value is for a peer in the daemon, and does nothing.
type RoundTrip struct {
	port   *Port
	peer   *peer
	sentAt clock.Time
	// One packet at a time is timed.
	timing  bool
	timed   int64
	timedAt clock.Time
}

// NewRoundTrip starts to time the packets for an address, until Close.
func (p *Port) NewRoundTrip(addr netip.Addr) RoundTrip {
	if p.peers[addr] == nil {
		p.peers[addr] = &peer{addr: addr}
	}
	p.peers[addr].users++
	return RoundTrip{port: p, peer: p.peers[addr]}
}

// Close makes r the zero value.
func (r *RoundTrip) Close() {
	if r.peer == nil {
		return
	}
	r.peer.users--
	if r.peer.users == 0 {
		delete(r.port.peers, r.peer.addr)
	}
	*r = RoundTrip{}
}

// Sent reports a burst by its first packet, and says whether that has been sent before.
func (r *RoundTrip) Sent(first int64, repeated bool) {
	if r.peer == nil {
		return
	}
	r.sentAt = r.port.clock.Now()
	if !r.timing && !repeated {
		r.timing, r.timed, r.timedAt = true, first, r.sentAt
	}
}

// Acknowledged reports that all packets before end have arrived.
func (r *RoundTrip) Acknowledged(end int64) {
	if r.peer == nil {
		return
	}
	r.peer.heardAt = r.port.clock.Now()
	if r.timing && end > r.timed {
		r.timing = false
		r.peer.sample(r.peer.heardAt.Sub(r.timedAt))
		r.peer.delivered = max(r.peer.delivered, r.timedAt)
	}
}

// Resending gives up on the packet that is being timed, since an ACK does not say which copy it answers.
// A path's first sample is kept all the same: it may be the only way to learn that the path is long.
func (r *RoundTrip) Resending() { r.timing = r.timing && !r.peer.measured }

// Refused gives up on the packet that is being timed, since the peer was not ready for it.
func (r *RoundTrip) Refused() { r.timing = false }

// QueuedUntil returns the latest time at which the requester's packets were probably still in a queue:
// the peer was acknowledging packets, and none that were sent after them.
func (r *RoundTrip) QueuedUntil() clock.Time {
	if r.peer == nil || r.peer.delivered > r.sentAt {
		return 0
	}
	return r.peer.heardAt
}

// Timeout returns how long an ACK time-out of a nominal length lasts.
func (r *RoundTrip) Timeout(nominal time.Duration) time.Duration {
	if r.peer == nil {
		return nominal
	}
	return max(nominal, minTimeout, min(2*r.peer.roundTrip, maxStretch*nominal))
}

// Probe returns how soon to send a few packets again, in case the end of a burst was lost, or 0 for never.
func (r *RoundTrip) Probe() time.Duration {
	switch {
	case r.peer == nil:
		return 0
	case !r.peer.measured:
		return blindProbe
	}
	return max(minProbe, 3*r.peer.roundTrip)
}
