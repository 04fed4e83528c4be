// Package clock keeps the timers of one event loop. They read no clock: the
// owner says what time it is, so tests can jump from deadline to deadline.
package clock

import (
	"container/heap"
	"math"
	"time"
)

// Time is a monotonic time since the clock's start.
type Time time.Duration

// Never is later than every deadline.
const Never Time = math.MaxInt64

// Add returns the time d later.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns how long after u t is.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Clock holds the current time and the pending timers. Its zero value is ready.
type Clock struct {
	// Start is the wall-clock time of Time 0.
	Start time.Time

	now     Time
	pending timerHeap
}

// Now returns the time last given.
func (c *Clock) Now() Time { return c.now }

// Stamp returns the time for a timestamp. Now may be older than the request
// that is being stamped, so this reads the real clock if there is a Start.
func (c *Clock) Stamp() Time {
	if c.Start.IsZero() {
		return c.now
	}
	return Time(time.Since(c.Start))
}

// Next returns a time at or before the earliest deadline, or Never.
func (c *Clock) Next() Time {
	if len(c.pending) == 0 {
		return Never
	}
	return c.pending[0].queuedFor
}

// Set moves the time forward without firing timers, so that packets that
// arrived during a sleep are seen before the time-outs that they prevent.
func (c *Clock) Set(now Time) { c.now = max(c.now, now) }

// Advance moves the time forward and fires the timers that are due.
func (c *Clock) Advance(now Time) {
	c.Set(now)
	for c.Next() <= c.now {
		t := c.pending[0]
		if t.due > c.now && t.due != Never {
			t.queuedFor = t.due
			heap.Fix(&c.pending, 0)
			continue
		}
		heap.Pop(&c.pending)
		if t.due != Never {
			t.due = Never
			t.fire()
		}
	}
}

// Timer calls a function at a deadline. Postponing and clearing it cost only a
// store, because retransmission timers do both for every message and rarely fire.
type Timer struct {
	clock     *Clock
	fire      func()
	due       Time
	queuedFor Time
	index     int // in the heap, or -1
}

// NewTimer returns a timer that is not set.
func (c *Clock) NewTimer(fire func()) *Timer {
	return &Timer{clock: c, fire: fire, due: Never, index: -1}
}

// Set makes the timer fire d from now, and no sooner than the next Advance to a later time.
func (t *Timer) Set(d time.Duration) {
	t.due = t.clock.now.Add(max(d, 1))
	switch {
	case t.index < 0:
		t.queuedFor = t.due
		heap.Push(&t.clock.pending, t)
	case t.due < t.queuedFor:
		t.queuedFor = t.due
		heap.Fix(&t.clock.pending, t.index)
	}
}

// Pending reports whether the timer is set.
func (t *Timer) Pending() bool { return t.due != Never }

// Clear keeps the timer from firing. The clock may still wake once for it.
func (t *Timer) Clear() { t.due = Never }

// Stop clears the timer and makes the clock forget it.
func (t *Timer) Stop() {
	t.due = Never
	if t.index >= 0 {
		heap.Remove(&t.clock.pending, t.index)
	}
}

type timerHeap []*Timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].queuedFor < h[j].queuedFor }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t, _ := x.(*Timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	t.index = -1
	return t
}
