package objects

import (
	"syscall"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/transport"
)

// CQ is a completion queue.
type CQ struct {
	eventSource
	transport *transport.CQ
	ring      device.CQ
	users     Counts
	// channel is nil if nobody hears the CQ's completion events.
	channel  node.EventQueue
	event    abi.CompletionEvent
	notified uint32
	// sleeping fires if the program stays asleep on completions. armedAt is its call.
	sleeping *clock.Timer
	armedAt  *ib.Stack
}

// Depth is how many completions the provider is told that the CQ holds.
func (cq *CQ) Depth() uint32 { return cq.ring.Depth() }

// CQRequest describes a new completion queue.
type CQRequest struct {
	// User comes back in the CQ's events.
	User       uint64
	Depth      uint32
	Vector     int32
	Timestamps bool
	// IgnoreOverrun lets new entries overwrite those that have not been polled.
	IgnoreOverrun bool
	// Extended says that the CQ may be polled with ibv_start_poll.
	Extended bool
	// Channel is a descriptor from [Context.CreateChannel], or nil.
	Channel node.Descriptor
}

// CreateCQ makes a completion queue.
func (c *Context) CreateCQ(r CQRequest, driver *device.DriverData) (*CQ, error) {
	if r.Timestamps && c.Profile.TimestampMask == 0 || r.IgnoreOverrun && !c.Profile.IgnoresOverruns {
		return nil, c.Unsupported("CQs with these flags")
	}
	if uint32(r.Vector) >= c.Profile.CompletionVectors {
		return nil, ib.Refuse(syscall.EINVAL, "comp_vector is %d, and the device has %d vectors", r.Vector,
			c.Profile.CompletionVectors)
	}
	if err := c.checkCQDepth(r.Depth); err != nil {
		return nil, err
	}
	place, err := c.client.cqs.vacancy(c)
	if err != nil {
		return nil, err
	}
	cq := &CQ{eventSource: c.newEventSource(place, r.User), event: abi.CompletionEvent{CQHandle: r.User}}
	if r.Channel != nil {
		cq.channel = c.client.channels[r.Channel.ID()]
		if cq.channel == nil {
			return nil, ib.Refuse(syscall.EBADF, "the descriptor is not a completion channel of this process")
		}
	}
	spec := device.CQSpec{
		Number: cq.number(), Depth: r.Depth, Timestamps: r.Timestamps, NoChannel: cq.channel == nil,
		IgnoreOverrun: r.IgnoreOverrun, Notify: func() { cq.transport.Signal() },
	}
	if cq.channel != nil {
		spec.ArmBit = c.doorbells.ArmBit(cq.handle)
	}
	cq.ring, err = c.model.CreateCQ(spec, driver)
	if err != nil {
		return nil, err
	}
	cq.ring = c.auditCQ(cq.ring, r.Extended)
	cq.sleeping = c.client.registry.config.Clock.NewTimer(cq.explainSleep)
	cq.transport = c.engine.NewCQ(transport.CQConfig{
		Owner: c.Owner, Port: c.Device.Ports[0], Ring: cq.ring, Notify: cq.notify, Overrun: cq.overrun,
	})
	c.client.cqs.put(cq)
	cq.pinRanges(memory.Ring, driver.Rings...)
	c.noteCQDepth(r.Depth)
	c.doorbells.AddCQ(cq.handle, cq)
	return cq, nil
}

func (c *Context) checkCQDepth(depth uint32) error {
	if depth == 0 {
		return ib.Refuse(syscall.EINVAL, "a CQ needs room for at least one completion")
	}
	return c.checkLimit("cqe", depth, c.Profile.MaxCQDepth)
}

func (cq *CQ) notify() {
	if cq.context.deliver(cq.channel, cq.source, abi.Bytes(&cq.event)) {
		cq.notified++
	}
}

func (cq *CQ) overrun(lost *ib.Completion) {
	cq.raise(ib.EventCQError)
	// Programs that shut down flush more than they mean to poll.
	severity := ib.SeverityError
	if lost.Status == ib.Flushed || cq.context.client.process.Exited() {
		severity = ib.SeverityLog
	}
	reason := ib.Because("CQ overrun: the CQ, of depth %d, is full, so completions are being lost", cq.Depth()).
		WithID(ib.IDCQOverrun)
	cq.context.report(severity, lost.QPN,
		reason.Hint("Make the CQ as deep as all the queues that use it, or poll it sooner."))
}

// ResizeCQ changes a CQ's depth, and keeps its completions.
func (c *Context) ResizeCQ(handle abi.Handle, depth uint32, driver *device.DriverData) (*CQ, error) {
	cq, err := c.client.cqs.get(c, handle)
	if err != nil {
		return nil, err
	}
	if err := c.checkCQDepth(depth); err != nil {
		return nil, err
	}
	c.engine.Quiesce(c.Owner)
	c.noteCQDepth(depth)
	if err := cq.ring.Resize(depth, driver); err != nil {
		return nil, err
	}
	cq.pinResized(driver.Rings)
	return cq, nil
}

// ModerateCQ makes a CQ's events wait for more completions.
func (c *Context) ModerateCQ(handle abi.Handle, count int, period time.Duration) error {
	if !c.Profile.ModeratesCQs {
		return c.Unsupported("CQ moderation")
	}
	cq, err := c.client.cqs.get(c, handle)
	if err == nil {
		cq.transport.Moderate(transport.Moderation{Count: count, Period: period})
	}
	return err
}

// ArmCQ asks for one completion event.
func (c *Context) ArmCQ(handle abi.Handle, solicitedOnly bool) error {
	cq, err := c.client.cqs.get(c, handle)
	if err != nil {
		return err
	}
	err = cq.ring.Arm(solicitedOnly)
	cq.watchSleep()
	return err
}

// Prompt implements [doorbell.Prompter].
func (cq *CQ) Prompt() {
	cq.ring.Prompt()
	cq.watchSleep()
}

// stranded returns how many completions the program will sleep through, unless it polls again.
func (cq *CQ) stranded() uint32 {
	if cq.channel == nil || !cq.context.doorbells.ArmedUnpolled(cq.handle) {
		return 0
	}
	return cq.ring.Stranded()
}

func (cq *CQ) watchSleep() {
	if cq.stranded() > 0 {
		cq.armedAt = cq.context.Owner.Call
		cq.sleeping.Set(cq.context.patience())
	}
}

func (cq *CQ) explainSleep() {
	n := cq.stranded()
	if n == 0 {
		return
	}
	reason := ib.Because("a CQ has held %s since before it was armed, %v ago, and only a later one raises the event",
		plural(int(n), "unpolled completion"), node.Patience).WithID(ib.IDUnpolledCQ).
		Hint("After ibv_req_notify_cq, poll until the CQ is empty, and only then wait.")
	reason.Sites.Call = cq.armedAt
	cq.context.report(ib.SeverityError, 0, reason)
}

// DestroyCQ destroys a CQ that nothing uses. It returns how many of its events of each kind the program has read.
func (c *Context) DestroyCQ(handle abi.Handle) (completionEvents, asyncEvents uint32, err error) {
	cq, err := c.client.cqs.get(c, handle)
	if err != nil {
		return 0, 0, err
	}
	if err := cq.users.refuseIfAny("CQ"); err != nil {
		return 0, 0, err
	}
	cq.destroy()
	if cq.notified > 0 {
		completionEvents = cq.notified - cq.channel.Withdraw(cq.source)
	}
	cq.awaitAcks(node.CQCompletionAcks, completionEvents)
	return completionEvents, cq.withdrawEvents(node.CQAsyncAcks), nil
}

func (cq *CQ) destroy() {
	c := cq.context
	c.engine.Quiesce(c.Owner)
	c.doorbells.RemoveCQ(cq.handle)
	cq.sleeping.Stop()
	cq.transport.Close()
	cq.ring.Close()
	c.client.cqs.remove(cq)
}
