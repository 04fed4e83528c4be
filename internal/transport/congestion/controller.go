// Package congestion decides how much a requester may send, and how long it
// waits for an acknowledgement. It knows packets only by their number and size.
package congestion

import (
	"math"
	"net/netip"

	"github.com/rxed-project/rxed/internal/clock"
)

// Signal is a sign that a path or a peer cannot take what is sent.
type Signal uint8

// The signals.
const (
	// Loss is a NAK or a time-out that shows a packet to be lost.
	Loss Signal = iota
	// Silence is a peer that has stopped acknowledging.
	Silence
	// NotReady is an RNR NAK.
	NotReady
)

// Controller limits one requester. All counts are of packets.
type Controller interface {
	// Allowance returns how many packets may be sent now.
	Allowance() int
	// Throttled says that the allowance held packets back. It returns when to ask again,
	// or [clock.Never] if an acknowledgement or a call of the requester's wake function will say.
	Throttled() clock.Time
	// Sent reports a burst with this many payload bytes.
	Sent(packets, bytes int)
	// SetInFlight reports how many packets are unacknowledged.
	SetInFlight(packets int)
	// Acknowledged reports progress.
	Acknowledged(packets int)
	// Signal reports trouble.
	Signal(Signal)
	// Close gives back what the requester holds. Later calls change nothing for others.
	Close()
}

// Unlimited is the controller of UC and UD within the daemon, where each burst is delivered as it is sent.
type Unlimited struct{}

// Allowance implements [Controller].
func (Unlimited) Allowance() int { return math.MaxInt }

// Throttled implements [Controller].
func (Unlimited) Throttled() clock.Time { return clock.Never }

// Sent implements [Controller].
func (Unlimited) Sent(int, int) {}

// SetInFlight implements [Controller].
func (Unlimited) SetInFlight(int) {}

// Acknowledged implements [Controller].
func (Unlimited) Acknowledged(int) {}

// Signal implements [Controller].
func (Unlimited) Signal(Signal) {}

// Close implements [Controller].
func (Unlimited) Close() {}

// localWindow bounds what a loss makes a requester send again within the daemon.
const localWindow = 1024

// local is the controller of RC and XRC within the daemon, where a loss says nothing about load.
type local struct {
	Unlimited
	window   window
	inFlight int
}

// NewLocal returns the controller of a reliable requester whose peer is in the daemon.
func NewLocal() Controller { return &local{window: newWindow(localWindow, localWindow)} }

func (c *local) Allowance() int           { return c.window.size - c.inFlight }
func (c *local) SetInFlight(packets int)  { c.inFlight = packets }
func (c *local) Acknowledged(packets int) { c.window.grow(packets) }

func (c *local) Signal(s Signal) {
	if s == NotReady {
		c.window.restart()
	}
}

// Link is what a controller needs to know of a network.
type Link interface {
	// Budget is how many payload bytes a port may have unacknowledged.
	Budget() int
}

// Port is what the requesters of one port on a network share.
type Port struct {
	clock *clock.Clock
	pacer pacer
	meter meter
	peers map[netip.Addr]*peer
}

// NewPort returns the shared state of a port with no requesters.
func NewPort(c *clock.Clock, link Link) *Port {
	return &Port{clock: c, pacer: pacer{link: link}, meter: meter{link: link}, peers: map[netip.Addr]*peer{}}
}

// Admit wakes the requester that has waited longest for the port's budget, if enough of that is free.
func (p *Port) Admit() { p.pacer.admit() }
