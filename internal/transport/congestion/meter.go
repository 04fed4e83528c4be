package congestion

import (
	"time"

	"github.com/rxed-project/rxed/internal/clock"
)

const (
	// drainTime is how long a peer is given to take one budget of bytes off its socket.
	drainTime = 2 * time.Millisecond
	// packetOverhead is what a packet costs a receiver, in bytes, beyond its payload.
	packetOverhead = 512
)

// meter holds a port's UC and UD packets to a fixed rate, since their senders hear nothing from the peer.
type meter struct {
	link Link
	// drainedAt is when peers should have taken all the packets sent so far.
	drainedAt clock.Time
}

// charge books a burst, and returns when its sender may send the next. An idle port has one budget in hand.
func (m *meter) charge(now clock.Time, packets, bytes int) clock.Time {
	cost := drainTime * time.Duration(bytes+packets*packetOverhead) / time.Duration(m.link.Budget())
	m.drainedAt = max(m.drainedAt, now).Add(cost)
	return m.drainedAt.Add(-drainTime)
}

// metered is the controller of UC and UD on a network. Each waits for its own last burst, so they take turns.
type metered struct {
	Unlimited
	port      *Port
	mtu       int
	notBefore clock.Time
}

// NewUnreliable returns the controller of a UC or UD requester.
func (p *Port) NewUnreliable(mtu int) Controller { return &metered{port: p, mtu: mtu} }

func (c *metered) Allowance() int {
	if c.port.clock.Now() < c.notBefore {
		return 0
	}
	return max(c.port.meter.link.Budget()/2/(c.mtu+packetOverhead), 1)
}

func (c *metered) Throttled() clock.Time { return c.notBefore }

func (c *metered) Sent(packets, bytes int) {
	c.notBefore = c.port.meter.charge(c.port.clock.Now(), packets, bytes)
}
