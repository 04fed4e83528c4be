package congestion

import (
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/fifo"
)

// pacer shares a port's budget of unacknowledged bytes among its reliable requesters, in turn.
type pacer struct {
	link    Link
	charged int
	waiters fifo.Queue[*paced]
}

func (p *pacer) spare() int { return p.link.Budget() - p.charged }

// admit waits for a quarter of the budget, so that bursts stay long.
func (p *pacer) admit() {
	for p.waiters.Len() > 0 && p.spare() >= p.link.Budget()/4 {
		c := p.waiters.Pop()
		if !c.closed {
			c.waiting, c.admitted = false, true
			c.wake()
			return
		}
	}
}

// paced is the controller of RC and XRC on a network: a window, within the port's budget.
type paced struct {
	pacer    *pacer
	window   window
	mtu      int
	wake     func()
	inFlight int
	// charged is the requester's part of the pacer's.
	charged int
	// silent says that the peer does not answer. Its packets are then not charged, or they would hold up others.
	silent                    bool
	waiting, admitted, closed bool
}

// NewReliable returns the controller of an RC or XRC requester. wake gives the requester a turn.
func (p *Port) NewReliable(mtu int, wake func()) Controller {
	return &paced{pacer: &p.pacer, window: newWindow(startWindow, p.MaxWindow(mtu)), mtu: mtu, wake: wake}
}

// MaxWindow returns the most packets that one requester can have unacknowledged.
func (p *Port) MaxWindow(mtu int) int { return max(p.pacer.link.Budget()/mtu, minWindow) }

func (c *paced) Allowance() int {
	allowed := c.window.size - c.inFlight
	switch {
	case c.silent:
		return allowed
	case c.pacer.waiters.Len() > 0 && !c.admitted:
		return 0
	}
	c.admitted = false
	return min(allowed, (c.pacer.spare()+c.mtu-1)/c.mtu)
}

func (c *paced) Throttled() clock.Time {
	if !c.waiting && c.inFlight < c.window.size {
		c.waiting = true
		c.pacer.waiters.Push(c)
	}
	return clock.Never
}

func (*paced) Sent(int, int) {}

func (c *paced) SetInFlight(packets int) {
	c.inFlight = packets
	due := packets * c.mtu
	if c.silent || c.closed {
		due = 0
	}
	c.pacer.charged += due - c.charged
	c.charged = due
}

func (c *paced) Acknowledged(packets int) {
	c.silent = false
	c.window.grow(packets)
}

func (c *paced) Signal(s Signal) {
	switch s {
	case Loss:
		if !c.silent {
			c.window.shrink()
		}
	case Silence:
		c.silent = true
		c.window.restart()
	case NotReady:
		c.window.restart()
	}
}

func (c *paced) Close() {
	c.closed = true
	c.SetInFlight(0)
}
