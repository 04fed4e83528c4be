package uverbs

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/host/linux/server"
	"github.com/rxed-project/rxed/internal/ib"
)

// The limits of one process, over all its contexts.
const (
	maxContexts = 256
	maxPDs      = 1 << 16
	maxCQs      = 1 << 16
	maxQPs      = proto.MaxQPs / 2
	maxSRQs     = 1 << 16
	maxMRs      = 1 << 20
	maxMWs      = 1 << 18
	maxAHs      = 1 << 20
	maxXRCDs    = 1 << 10
	// maxGroups is how many multicast groups one QP may be attached to.
	maxGroups = 1024
)

// client is the objects of one process. Handles are unique within it, so that its bell can name QPs.
type client struct {
	*server.Process
	host     *Host
	contexts []*Context
	channels map[uint64]*server.Pipe

	pds   table[*protectionDomain]
	cqs   table[*completionQueue]
	qps   table[*queuePair]
	srqs  table[*sharedQueue]
	mrs   table[*region]
	mws   table[*region]
	ahs   table[*addressHandle]
	xrcds table[*xrcDomain]

	// pinned is the bytes that a real device would have locked.
	pinned uint64
}

func (h *Host) clientOf(p *server.Process) *client {
	if c, ok := p.Queues.(*client); ok {
		return c
	}
	c := &client{Process: p, host: h, channels: map[uint64]*server.Pipe{}}
	c.pds.kind, c.cqs.kind = kind{"PD", maxPDs}, kind{"CQ", maxCQs}
	c.qps.kind, c.srqs.kind = kind{"QP", maxQPs}, kind{"SRQ", maxSRQs}
	c.mrs.kind, c.mws.kind = kind{"MR", maxMRs}, kind{"MW", maxMWs}
	c.ahs.kind, c.xrcds.kind = kind{"AH", maxAHs}, kind{"XRCD", maxXRCDs}
	p.Queues = c
	p.OnExit(func() {
		for _, channel := range c.channels {
			channel.Close()
		}
		h.engine.Forget(p.Owner)
	})
	return c
}

// Rung implements [server.Queues].
func (c *client) Rung() {
	c.Bell.Take(func(handle abi.Handle) {
		switch qp := c.qps.at(handle); {
		case qp == nil:
		case qp.context.poller == nil:
			qp.Ring()
		default:
			// The bell only says when and where to look: the model's own queues are the truth.
			qp.context.announces = true
			c.host.heat(qp.context)
			if rings, ok := qp.rings.(device.Prompter); ok {
				rings.Prompt()
			}
		}
	})
}

// Serve implements [server.Queues].
func (c *client) Serve() {
	c.Rung()
	for _, context := range c.contexts {
		if context.poller != nil {
			context.poller.PollAll()
		}
	}
	c.host.engine.Serve(c.Owner)
}

// Explain implements [server.Queues].
func (c *client) Explain(handle abi.Handle) string {
	if qp := c.qps.at(handle); qp != nil {
		return qp.LastError().Text
	}
	return ""
}

// object is what every object with a handle has.
type object struct {
	context *Context
	handle  abi.Handle
}

func (o *object) base() *object { return o }

// number names the object to a model. It is never 0, which providers take for none.
func (o *object) number() uint32 { return uint32(o.handle) + 1 }

type kind struct {
	name  string
	limit int
}

// table holds a process's objects of one kind by handle.
type table[T interface {
	comparable
	base() *object
}] struct {
	kind
	slots []T
	free  []abi.Handle
}

// vacancy returns the place that the next put will take.
func (t *table[T]) vacancy(c *Context) (object, error) {
	switch n := len(t.free); {
	case n > 0:
		return object{c, t.free[n-1]}, nil
	case len(t.slots) < t.limit:
		return object{c, abi.Handle(len(t.slots))}, nil
	}
	return object{}, ib.Refuse(syscall.ENOMEM, "a process may have %d %ss", t.limit, t.name).Hint("Destroy those that are no longer used.")
}

func (t *table[T]) put(v T) {
	o := v.base()
	if int(o.handle) == len(t.slots) {
		t.slots = append(t.slots, v)
	} else {
		t.slots[o.handle], t.free = v, t.free[:len(t.free)-1]
	}
	o.context.counts[t.name]++
	o.context.client.Progressed()
}

func (t *table[T]) remove(v T) {
	var none T
	o := v.base()
	t.slots[o.handle], t.free = none, append(t.free, o.handle)
	o.context.counts[t.name]--
}

func (t *table[T]) at(handle abi.Handle) (v T) {
	if int(handle) < len(t.slots) {
		v = t.slots[handle]
	}
	return v
}

// get returns an object of the context.
func (t *table[T]) get(c *Context, handle abi.Handle) (T, error) {
	var none T
	switch v := t.at(handle); {
	case v == none:
		return none, ib.Refuse(syscall.EINVAL, "no %s has the handle %d", t.name, handle).Hint("It may have been destroyed already.")
	case v.base().context != c:
		return none, ib.Refuse(syscall.EINVAL, "the %s belongs to another context", t.name).
			Hint("Objects work together only if they come from the same ibv_open_device; with rdma_cm, use the id's verbs field.")
	default:
		return v, nil
	}
}

// all yields the objects of a context. They may be removed meanwhile.
func (t *table[T]) all(c *Context) func(yield func(T) bool) {
	return func(yield func(T) bool) {
		var none T
		for _, v := range t.slots {
			if v != none && v.base().context == c && !yield(v) {
				return
			}
		}
	}
}
