package uverbs

import (
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device"
)

const (
	fastestPoll = 10 * time.Microsecond
	// The slowest poll keeps an idle daemon near 1% of a core, however many contexts it must look at.
	slowestPoll    = 16 * time.Millisecond
	pollPerContext = time.Millisecond
	// backOff is the part of the idle time that the next wait lasts.
	backOff = 8
)

// polling watches the doorbells that are plain stores.
type polling struct {
	timer *clock.Timer
	// hot is the contexts to poll in the loop's next round.
	hot []*Context
	// lastFind is when the timer last found work that no bell had announced.
	lastFind clock.Time
}

func (h *Host) heat(c *Context) {
	if !c.hot {
		c.hot = true
		h.polling.hot = append(h.polling.hot, c)
	}
}

// Poll looks at the doorbells of the contexts that are likely to have rung, and reports whether one had.
func (h *Host) Poll() bool {
	if len(h.polling.hot) == 0 {
		return false
	}
	h.polling.hot = slices.DeleteFunc(h.polling.hot, func(c *Context) bool {
		c.hot = c.poller != nil && c.poller.Poll() == device.PollActive
		return !c.hot
	})
	return len(h.polling.hot) > 0
}

// resumePolling follows a command, which may have made a queue that needs it.
func (h *Host) resumePolling(c *Context) {
	if c.poller != nil && !c.polled {
		c.polled = true
		if !h.polling.timer.Pending() {
			h.polling.timer.Set(fastestPoll)
		}
	}
}

func (h *Host) pollOnTimer() {
	p, now, polled := &h.polling, h.clock.Now(), 0
	for _, c := range h.contexts {
		if !c.polled {
			continue
		}
		switch c.poller.Poll() {
		case device.PollUnneeded:
			c.polled = false
			continue
		case device.PollActive:
			if h.heat(c); !c.announces {
				p.lastFind = now
			}
		}
		polled++
	}
	if polled > 0 {
		p.timer.Set(min(max(now.Sub(p.lastFind)/backOff, fastestPoll), slowestPoll+time.Duration(polled)*pollPerContext))
	}
}
