// Package doorbell finds the work that processes have posted. It has three ways.
//
// A process that knows of the daemon announces each post in its bell page, which
// names the queue. Otherwise the doorbells of the PCI models, which are plain
// stores, are polled on a timer. Where queues share a doorbell, one store may
// overwrite another, and a rescan then looks at all of them.
//
// Each way ends in the model's queue, which asks the transport for a turn.
package doorbell

import (
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
)

const (
	fastestPoll = 10 * time.Microsecond
	// The slowest poll keeps an idle daemon near 1% of a core, however many contexts it must look at.
	slowestPoll    = 16 * time.Millisecond
	pollPerContext = time.Millisecond
	// backOff is the part of the idle time that the next wait lasts.
	backOff = 8
	// attention is how long after an unannounced post a context is polled whenever the host looks for work.
	attention = 200 * time.Microsecond
)

// Mode says what a host knows of its clients.
type Mode uint8

// The modes.
const (
	// Polled is for clients that may store to a doorbell without announcing it.
	Polled Mode = iota
	// Announced is for clients that announce every post. No timer runs while they are idle.
	Announced
)

// Watcher watches the doorbells of all processes.
type Watcher struct {
	clock *clock.Clock
	mode  Mode
	timer *clock.Timer
	// awake is the processes whose bells are read without a wake-up.
	awake []*Process
	// polled is the contexts that the timer polls, and active those that are likely to ring again soon.
	polled, active []*Context
	// lastFind is when a poll last found work that no bell had announced.
	lastFind clock.Time
}

// NewWatcher returns a watcher of no process.
func NewWatcher(c *clock.Clock, mode Mode) *Watcher {
	w := &Watcher{clock: c, mode: mode}
	w.timer = c.NewTimer(w.pollOnTimer)
	return w
}

// Work looks at the doorbells that are likely to have rung, and reports whether one had.
func (w *Watcher) Work() (rung bool) {
	for _, p := range w.awake {
		if p.bell.Summary.Load() != 0 {
			rung = true
			p.bell.Take(p.prompt)
		}
	}
	if len(w.active) == 0 {
		return rung
	}
	w.active = slices.DeleteFunc(w.active, func(c *Context) bool {
		found := c.poller != nil && w.poll(c)
		rung = rung || found
		c.active = found || c.poller != nil && w.clock.Now() < c.attendedUntil
		return !c.active
	})
	return rung
}

// poll reports whether a context's doorbells had rung.
func (w *Watcher) poll(c *Context) bool {
	rung := c.poller.Poll()
	if rung && !c.rescanner.announced {
		w.lastFind = w.clock.Now()
		c.attendedUntil = w.lastFind.Add(attention)
		c.foundSilent()
	}
	return rung
}

// Park asks the processes to send a wake-up with their next ring. It returns false if one has rung meanwhile.
func (w *Watcher) Park() bool {
	w.awake = slices.DeleteFunc(w.awake, func(p *Process) bool {
		p.bell.Watched.Store(0)
		p.awake = p.bell.Summary.Load() != 0
		return !p.awake
	})
	return len(w.awake) == 0
}

func (w *Watcher) pollOnTimer() {
	now := w.clock.Now()
	for _, c := range w.polled {
		if w.poll(c) && !c.active {
			c.active = true
			w.active = append(w.active, c)
		}
	}
	slowest := slowestPoll + time.Duration(len(w.polled))*pollPerContext
	w.timer.Set(min(max(now.Sub(w.lastFind)/backOff, fastestPoll), slowest))
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
