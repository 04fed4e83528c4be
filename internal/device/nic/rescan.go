package nic

import (
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/memory"
)

const (
	// sliceSize is how many queues one step looks at.
	sliceSize = 64
	// hurriedSlices bounds what a command waits for. On hardware it does not wait for earlier posts at all.
	hurriedSlices = 4
	// restPerProbe, about ten times a probe's cost, keeps fruitless rescans from slowing a busy queue.
	restPerProbe = 1500 * time.Nanosecond
)

// Queue is a work queue that shares a doorbell with others.
type Queue interface {
	// Probe names up to 16 bytes that tell whether the queue has new work. Size 0 passes it over.
	Probe() (addr uint64, size int)
	// Probed is given those bytes. If they show new work, it rings the QP and returns true.
	Probed(data []byte) bool
}

// Group is the queues that share one doorbell word, where a store may overwrite
// another before the device has seen it. Its zero value is empty.
type Group struct {
	queues []Queue
	places map[Queue]int
	// A rescan has yet to visit the left queues from next on.
	next, left int
	listed     bool
}

// Len returns the number of queues.
func (g *Group) Len() int { return len(g.queues) }

// Add puts a queue in the group.
func (g *Group) Add(q Queue) {
	if g.places == nil {
		g.places = map[Queue]int{}
	}
	g.places[q] = len(g.queues)
	g.queues = append(g.queues, q)
	g.reordered()
}

// Remove takes a queue out of the group, if it is there.
func (g *Group) Remove(q Queue) {
	place, ok := g.places[q]
	if !ok {
		return
	}
	last := len(g.queues) - 1
	g.queues[place] = g.queues[last]
	g.places[g.queues[place]] = place
	g.queues = slices.Delete(g.queues, last, last+1)
	delete(g.places, q)
	g.reordered()
}

func (g *Group) reordered() {
	if g.left > 0 {
		g.left = len(g.queues)
	}
}

// Rescanner finds the work whose doorbell was overwritten, for the groups of one context.
type Rescanner struct {
	host      *Host
	clock     *clock.Clock
	groups    []*Group
	restUntil clock.Time
	// timer ends a rest, so that the loop can sleep through it.
	timer *clock.Timer

	probed []Queue
	spans  []memory.Span
	data   [sliceSize][maxRecord]byte
}

// NewRescanner returns a rescanner with nothing to do.
func NewRescanner(host *Host, c *clock.Clock) *Rescanner {
	r := &Rescanner{host: host, clock: c}
	r.timer = c.NewTimer(func() { r.Step() })
	return r
}

// Rung says that a group's doorbell has rung, so all its queues need a look.
// named is the queue that the caller has served already, or nil.
func (r *Rescanner) Rung(g *Group, named Queue) {
	if len(g.queues) == 1 && g.queues[0] == named {
		return
	}
	g.left = len(g.queues)
	if !g.listed {
		g.listed = true
		r.groups = append(r.groups, g)
	}
}

// Step looks at one slice of queues, in one read, unless it is resting after a fruitless one.
// It reports whether another step is due at once. A timer takes the steps that the caller does not.
func (r *Rescanner) Step() (due bool) {
	now := r.clock.Now()
	if len(r.groups) > 0 && now >= r.restUntil && !r.scanSlice() {
		r.restUntil = now.Add(time.Duration(len(r.spans)) * restPerProbe)
	}
	if len(r.groups) == 0 {
		return false
	}
	r.timer.Set(max(r.restUntil.Sub(now), 0))
	return now >= r.restUntil
}

// Hurry looks at a few slices without resting, and leaves any more to the timer.
func (r *Rescanner) Hurry() {
	for range hurriedSlices {
		if len(r.groups) == 0 {
			return
		}
		r.scanSlice()
	}
	r.timer.Set(0)
}

func (r *Rescanner) scanSlice() (found bool) {
	r.gather()
	for done := 0; done < len(r.spans); done++ {
		// A queue whose memory is gone stops a read short, and must not hide those after it.
		n, _ := r.host.space.Read(r.spans[done:])
		for end := done + n; done < end; done++ {
			found = r.probed[done].Probed(r.spans[done].Data) || found
		}
	}
	clear(r.probed)
	return found
}

// gather picks the next slice. An unfinished group goes to the back, so a busy one starves no other.
func (r *Rescanner) gather() {
	r.probed, r.spans = r.probed[:0], r.spans[:0]
	for budget := sliceSize; budget > 0 && len(r.groups) > 0; {
		g := r.groups[0]
		for ; budget > 0 && g.left > 0; budget, g.left = budget-1, g.left-1 {
			g.next = (g.next + 1) % len(g.queues)
			q := g.queues[g.next]
			if addr, size := q.Probe(); size > 0 {
				r.spans = append(r.spans, memory.Span{Addr: addr, Data: r.data[len(r.spans)][:size]})
				r.probed = append(r.probed, q)
			}
		}
		r.groups = slices.Delete(r.groups, 0, 1)
		if g.listed = g.left > 0; g.listed {
			r.groups = append(r.groups, g)
		}
	}
}
