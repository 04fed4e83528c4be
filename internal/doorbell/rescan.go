package doorbell

import (
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/memory"
)

const (
	// sliceSize is how many queues one step looks at.
	sliceSize = 64
	// maxProbe is the most bytes that tell of one queue.
	maxProbe = 16
	// hurriedSlices bounds what a command waits for.
	hurriedSlices = 16
	// restPerProbe, about ten times a probe's cost, keeps fruitless rescans from slowing a busy queue.
	restPerProbe = 1500 * time.Nanosecond
	// A context that announces its posts is rescanned only in case it also stores to doorbells by itself.
	announcedRestPerProbe = 40 * time.Microsecond
)

// Queue is a queue that shares a doorbell with others.
type Queue interface {
	// Probe names up to 16 bytes that tell whether the queue has new work. Size 0 passes it over.
	Probe() (addr uint64, size int)
	// Probed is given those bytes. If they show new work, it prompts the queue and returns true.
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

// rescanner finds the work whose doorbell was overwritten, for the groups of one context.
type rescanner struct {
	space  memory.Space
	clock  *clock.Clock
	groups []*Group
	// timer takes each step, but not before restUntil.
	timer     *clock.Timer
	restUntil clock.Time
	// announced says that the process has used its bell for this context.
	announced bool

	probed []Queue
	spans  []memory.Span
	data   [sliceSize][maxProbe]byte
}

func newRescanner(space memory.Space, c *clock.Clock) *rescanner {
	r := &rescanner{space: space, clock: c}
	r.timer = c.NewTimer(r.step)
	return r
}

func (r *rescanner) start(g *Group, named Queue) {
	if len(g.queues) == 0 || len(g.queues) == 1 && g.queues[0] == named {
		return
	}
	g.left = len(g.queues)
	if !g.listed {
		g.listed = true
		r.groups = append(r.groups, g)
		r.schedule()
	}
}

func (r *rescanner) schedule() {
	if len(r.groups) > 0 {
		r.timer.Set(r.restUntil.Sub(r.clock.Now()))
	}
}

// step looks at one slice of queues, and rests if that was fruitless.
func (r *rescanner) step() {
	found := r.scanSlice()
	switch probes := len(r.spans); {
	case r.announced: // What it finds, the bell is most likely about to name.
		r.restUntil = r.clock.Now().Add(time.Duration(probes) * announcedRestPerProbe)
	case !found:
		r.restUntil = r.clock.Now().Add(time.Duration(probes) * restPerProbe)
	}
	r.schedule()
}

// hurry looks at several slices without resting, and leaves any more to the timer.
func (r *rescanner) hurry() {
	for i := 0; i < hurriedSlices && len(r.groups) > 0; i++ {
		r.scanSlice()
	}
}

// scanSlice takes one read, if all the queues' memory is there.
func (r *rescanner) scanSlice() (found bool) {
	r.gather()
	for done := 0; done < len(r.spans); done++ {
		// A queue whose memory is gone stops a read short, and must not hide those after it.
		n, _ := r.space.Read(r.spans[done:])
		for end := done + n; done < end; done++ {
			found = r.probed[done].Probed(r.spans[done].Data) || found
		}
	}
	clear(r.probed)
	return found
}

// gather picks the next slice. An unfinished group goes to the back, so a busy one starves no other.
func (r *rescanner) gather() {
	r.probed, r.spans = r.probed[:0], r.spans[:0]
	for budget := sliceSize; budget > 0 && len(r.groups) > 0; {
		g := r.groups[0]
		for ; budget > 0 && g.left > 0; budget, g.left = budget-1, g.left-1 {
			g.next = (g.next + 1) % len(g.queues)
			q := g.queues[g.next]
			addr, size := q.Probe()
			if size > 0 {
				r.spans = append(r.spans, memory.Span{Addr: addr, Data: r.data[len(r.spans)][:size]})
				r.probed = append(r.probed, q)
			}
		}
		r.groups = slices.Delete(r.groups, 0, 1)
		g.listed = g.left > 0
		if g.listed {
			r.groups = append(r.groups, g)
		}
	}
}
