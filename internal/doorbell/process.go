package doorbell

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
)

// Prompter is a QP or a CQ that a bell can name.
type Prompter interface {
	// Prompt says that the client has announced a post on the QP, or the arming of the CQ.
	// But for an [ArmBit], it only says when and where to look: the queue's own memory is the truth.
	Prompt()
}

// Process is the doorbells of one process.
type Process struct {
	watcher *Watcher
	bell    *proto.Bell
	awake   bool
	// silent is those of its polled contexts for which it does not ring the bell.
	silent   []*Context
	qps, cqs table
}

// table holds what the bits of a bell stand for, by handle.
type table []entry

type entry struct {
	context *Context
	queue   Prompter
}

func (t *table) set(handle abi.Handle, e entry) {
	for int(handle) >= len(*t) {
		*t = append(*t, entry{})
	}
	(*t)[handle] = e
}

func (t table) prompt(handle abi.Handle) {
	if int(handle) < len(t) && t[handle].queue != nil {
		t[handle].context.Announcing()
		t[handle].context.rescanner.announced = true
		t[handle].queue.Prompt()
	}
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

func (p *Process) prompt(handle abi.Handle) {
	if handle < proto.FirstCQ {
		p.qps.prompt(handle)
	} else {
		p.cqs.prompt(handle - proto.FirstCQ)
	}
}

// Collect finds the work that the process has posted. It comes before each of its commands.
// Work that only a long rescan can find may follow the command, as any work may on hardware.
func (p *Process) Collect() {
	p.bell.Take(p.prompt)
	for _, c := range p.silent {
		c.poller.Poll()
		c.rescanner.hurry()
	}
}

// Close forgets a process whose contexts are closed.
func (p *Process) Close() { p.watcher.awake = without(p.watcher.awake, p) }
