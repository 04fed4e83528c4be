// Package doorbell finds the work that processes have posted. An rxe doorbell is
// a bit in the process's bell page. The doorbells of the PCI models are plain
// stores, which are polled: at once when the bell says so, and else on a timer.
package doorbell

import (
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/control/proto"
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

// Watcher watches the doorbells of all processes.
type Watcher struct {
	clock *clock.Clock
	timer *clock.Timer
	// awake is the processes whose bells are read without a wake-up.
	awake []*Process
	// contexts is all that have a poller, and active those to poll in the next round.
	contexts, active []*Context
	// lastFind is when the timer last found work that no bell had announced.
	lastFind clock.Time
}

// NewWatcher returns a watcher of no process.
func NewWatcher(c *clock.Clock) *Watcher {
	w := &Watcher{clock: c}
	w.timer = c.NewTimer(w.pollOnTimer)
	return w
}

// Work looks at the doorbells that are likely to have rung, and reports whether one had.
func (w *Watcher) Work() (rung bool) {
	for _, p := range w.awake {
		if p.bell.Summary.Load() != 0 {
			rung = true
			p.takeBell()
		}
	}
	if len(w.active) == 0 {
		return rung
	}
	w.active = slices.DeleteFunc(w.active, func(c *Context) bool {
		c.active = c.poller != nil && c.poller.Poll() == device.PollActive
		return !c.active
	})
	return rung || len(w.active) > 0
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
	now, polled := w.clock.Now(), 0
	for _, c := range w.contexts {
		if !c.timed {
			continue
		}
		switch c.poller.Poll() {
		case device.PollUnneeded:
			c.timed = false
			continue
		case device.PollActive:
			c.activate()
			if !c.announces {
				w.lastFind = now
			}
		}
		polled++
	}
	if polled > 0 {
		w.timer.Set(min(max(now.Sub(w.lastFind)/backOff, fastestPoll), slowestPoll+time.Duration(polled)*pollPerContext))
	}
}

// Process is the doorbells of one process.
type Process struct {
	watcher  *Watcher
	bell     *proto.Bell
	awake    bool
	contexts []*Context
	// qps is indexed by handle.
	qps []queuePair
	cqs []device.Prompter
}

type queuePair struct {
	context  *Context
	schedule func()
	prompter device.Prompter
}

// Attach starts to watch a process's bell.
func (w *Watcher) Attach(bell *proto.Bell) *Process { return &Process{watcher: w, bell: bell} }

// Wake says that the process has rung its bell while it was not being watched.
func (p *Process) Wake() {
	if !p.awake {
		p.awake = true
		p.watcher.awake = append(p.watcher.awake, p)
	}
}

func (p *Process) takeBell() {
	p.bell.Take(func(handle abi.Handle) {
		if cq := int(handle) - proto.FirstCQ; cq >= 0 && cq < len(p.cqs) && p.cqs[cq] != nil {
			p.bell.States[handle] = proto.BellReady
			p.cqs[cq].Prompt()
		}
		if int(handle) >= len(p.qps) {
			return
		}
		switch qp := &p.qps[handle]; {
		case qp.context == nil:
		case qp.context.poller == nil:
			qp.schedule()
		default:
			// The bell only says when and where to look: the model's own queues are the truth.
			qp.context.announces = true
			qp.context.activate()
			if qp.prompter != nil {
				qp.prompter.Prompt()
			}
		}
	})
}

// Collect finds all the work that the process has posted. It comes before each of its commands.
func (p *Process) Collect() {
	p.takeBell()
	for _, c := range p.contexts {
		c.poller.PollAll()
	}
}

// Close forgets a process whose contexts are closed.
func (p *Process) Close() {
	p.watcher.awake = slices.DeleteFunc(p.watcher.awake, func(other *Process) bool { return other == p })
}

// Context is the doorbells of one open device.
type Context struct {
	process *Process
	// poller is nil if the bell is the device's only doorbell.
	poller        device.Poller
	timed, active bool
	// announces says that the process rings its bell after a doorbell, so the timer can stay slow.
	announces bool
}

// Watch adds the doorbells of a context.
func (p *Process) Watch(model device.Context) *Context {
	c := &Context{process: p}
	if poller, ok := model.(device.Poller); ok {
		c.poller = poller
		p.contexts, p.watcher.contexts = append(p.contexts, c), append(p.watcher.contexts, c)
	}
	return c
}

// Polled reports whether the device's doorbells are plain stores, so that a post cannot fail for the QP's state.
func (c *Context) Polled() bool { return c.poller != nil }

func (c *Context) activate() {
	if w := c.process.watcher; !c.active {
		c.active = true
		w.active = append(w.active, c)
	}
}

// Resume follows a command, which may have made a queue that needs polling.
func (c *Context) Resume() {
	if c.poller == nil || c.timed {
		return
	}
	c.timed = true
	if timer := c.process.watcher.timer; !timer.Pending() {
		timer.Set(fastestPoll)
	}
}

// AddQP makes the bell's bit for a handle stand for a QP. schedule gives the QP a turn in the transport.
func (c *Context) AddQP(handle abi.Handle, rings device.QP, schedule func()) {
	p := c.process
	for int(handle) >= len(p.qps) {
		p.qps = append(p.qps, queuePair{})
	}
	prompter, _ := rings.(device.Prompter)
	p.qps[handle] = queuePair{c, schedule, prompter}
	c.SetState(handle, proto.BellSlow)
}

// SetState tells the process how to announce work on a QP.
func (c *Context) SetState(handle abi.Handle, state proto.BellState) {
	c.process.bell.States[handle] = state
}

// RemoveQP undoes AddQP.
func (c *Context) RemoveQP(handle abi.Handle) { c.process.qps[handle] = queuePair{} }

// AddCQ makes the bell's bit for a handle announce that a CQ has been armed.
func (c *Context) AddCQ(handle abi.Handle, ring device.CQ) {
	p := c.process
	for int(handle) >= len(p.cqs) {
		p.cqs = append(p.cqs, nil)
	}
	p.cqs[handle], _ = ring.(device.Prompter)
	c.SetState(proto.FirstCQ+handle, proto.BellSlow)
}

// RemoveCQ undoes AddCQ.
func (c *Context) RemoveCQ(handle abi.Handle) { c.process.cqs[handle] = nil }

// Close stops watching the context.
func (c *Context) Close() {
	p, isThis := c.process, func(other *Context) bool { return other == c }
	c.poller, c.timed = nil, false
	p.contexts, p.watcher.contexts = slices.DeleteFunc(p.contexts, isThis), slices.DeleteFunc(p.watcher.contexts, isThis)
}
