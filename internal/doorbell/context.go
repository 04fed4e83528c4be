package doorbell

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/memory"
)

// Poller is the doorbells of a model that are plain stores.
type Poller interface {
	// Poll empties the doorbells and prompts the queues that they name. It reports whether a QP's had rung.
	Poll() (rung bool)
}

// Context is the doorbells of one open device.
type Context struct {
	process *Process
	// poller is nil unless there are doorbells to poll.
	poller Poller
	active bool
	// attendedUntil keeps it active although its doorbells are empty.
	attendedUntil clock.Time
	// announcing says that the process has promised to ring its bell for this context, or has done so.
	announcing bool
	rescanner  *rescanner
}

// NewContext returns the doorbells of a device that the process opens. Its rings lie in space.
func (p *Process) NewContext(space memory.Space) *Context {
	return &Context{process: p, rescanner: newRescanner(space, p.watcher.clock)}
}

// Watch starts to poll a model's doorbells.
func (c *Context) Watch(poller Poller) {
	p, w := c.process, c.process.watcher
	c.poller = poller
	if w.mode == Announced {
		return
	}
	w.polled = append(w.polled, c)
	if !c.announcing {
		p.silent = append(p.silent, c)
	}
	if !w.timer.Pending() {
		w.timer.Set(fastestPoll)
	}
}

// Unwatch undoes Watch, if that was called.
func (c *Context) Unwatch() {
	p, w := c.process, c.process.watcher
	c.poller = nil
	p.silent, w.polled = without(p.silent, c), without(w.polled, c)
	if len(w.polled) == 0 {
		w.timer.Stop()
	}
}

// Announcing says that the process rings its bell for this context. Commands then do not poll it.
func (c *Context) Announcing() {
	if !c.announcing {
		c.announcing = true
		c.process.silent = without(c.process.silent, c)
	}
}

// foundSilent undoes Announcing for a process that stores to the doorbells by itself, as mlx4dv allows.
func (c *Context) foundSilent() {
	if c.announcing {
		c.announcing = false
		c.process.silent = append(c.process.silent, c)
	}
}

// Bypassed says that a poll has found work on a queue that the bell has never named. Until the bell next
// rings for the context, it counts as one whose doorbells only the timer finds.
func (c *Context) Bypassed() {
	c.rescanner.announced = false
	c.foundSilent()
}

// Polled reports whether the device's doorbells are plain stores, so that a post cannot fail for the QP's state.
func (c *Context) Polled() bool { return c.poller != nil }

// Announced reports whether the host vouches that the process announces every post.
func (c *Context) Announced() bool { return c.process.watcher.mode == Announced }

// Rescan arranges a look at all the queues of a group. named is one that has been prompted already, or nil.
func (c *Context) Rescan(g *Group, named Queue) { c.rescanner.start(g, named) }

// AddQP makes the bell's bit for a handle stand for a QP's rings, which are nil if it has none.
func (c *Context) AddQP(handle abi.Handle, rings Prompter) {
	c.process.qps.set(handle, entry{c, rings})
	c.SetState(handle, proto.BellSlow)
}

// SetState tells the process how to announce work on a QP.
func (c *Context) SetState(handle abi.Handle, state proto.BellState) {
	c.process.bell.States[handle] = state
}

// RemoveQP undoes AddQP.
func (c *Context) RemoveQP(handle abi.Handle) { c.process.qps.set(handle, entry{}) }

// AddCQ makes the bell's bit for a handle stand for a CQ's ring.
func (c *Context) AddCQ(handle abi.Handle, ring Prompter) {
	c.process.cqs.set(handle, entry{c, ring})
	c.process.bell.States[proto.FirstCQ+handle] = proto.BellSlow
}

// ArmedUnpolled reports whether the process says that it has armed a CQ, and has not polled it since.
func (c *Context) ArmedUnpolled(handle abi.Handle) bool {
	return c.process.bell.States[proto.FirstCQ+handle] == proto.BellArmed
}

// RemoveCQ undoes AddCQ.
func (c *Context) RemoveCQ(handle abi.Handle) { c.process.cqs.set(handle, entry{}) }

// Close stops watching the context.
func (c *Context) Close() {
	c.Unwatch()
	c.rescanner.timer.Stop()
}
