package uverbs

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/host/linux/server"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
)

type completionQueue struct {
	eventSource
	inner *transport.CQ
	ring  device.CQ
	users users
	// channel is nil if nobody hears the CQ's completion events.
	channel  *server.Pipe
	event    abi.CompletionEvent
	notified uint32
}

func (c *Context) createCQ(x *exchange, in *abi.CreateCQ, out *abi.CreateCQResp) error {
	return c.makeCQ(x, &abi.ExCreateCQ{UserHandle: in.UserHandle, CQE: in.CQE, CompVector: in.CompVector, CompChannel: in.CompChannel}, out)
}

func (c *Context) createCQExtended(x *exchange, in *abi.ExCreateCQ, out *abi.ExCreateCQResp) error {
	switch {
	case in.CompMask != 0 || in.Reserved != 0:
		return ib.Refuse(syscall.EINVAL, "comp_mask must be 0")
	case in.Flags&^abi.CQTimestamps != 0, in.Flags != 0 && c.profile.TimestampMask == 0:
		return c.unsupported("CQs with these flags")
	}
	out.ResponseLength = responseLength[abi.ExCreateCQResp](x)
	return c.makeCQ(x, in, &out.Base)
}

func (c *Context) checkCQDepth(depth uint32) error {
	if depth == 0 {
		return ib.Refuse(syscall.EINVAL, "a CQ needs room for at least one completion")
	}
	return c.checkLimit("cqe", depth, c.profile.MaxCQDepth)
}

func (c *Context) makeCQ(x *exchange, in *abi.ExCreateCQ, out *abi.CreateCQResp) error {
	if in.CompVector >= completionVectors {
		return ib.Refuse(syscall.EINVAL, "comp_vector is %d, and the device has %d vectors", in.CompVector, completionVectors)
	}
	if err := c.checkCQDepth(in.CQE); err != nil {
		return err
	}
	place, err := c.client.cqs.vacancy(c)
	if err != nil {
		return err
	}
	cq := &completionQueue{eventSource: eventSource{object: place, user: in.UserHandle}, users: users{}}
	cq.event.CQHandle = in.UserHandle
	if in.CompChannel >= 0 {
		fd, err := x.call.FD(in.CompChannel)
		if err != nil {
			return err
		}
		if cq.channel = c.client.channels[server.Inode(fd)]; cq.channel == nil {
			return ib.Refuse(syscall.EBADF, "descriptor %d is not a completion channel of this process", in.CompChannel)
		}
	}
	spec := device.CQSpec{Number: place.number(), Depth: in.CQE, Timestamps: in.Flags&abi.CQTimestamps != 0, NoChannel: cq.channel == nil}
	if cq.ring, err = c.model.CreateCQ(spec, &x.driver); err != nil {
		return err
	}
	cq.inner = c.host.engine.NewCQ(transport.CQConfig{Owner: c.Owner, Port: c.Device.Port, Ring: cq.ring, Notify: cq.notify, Overrun: cq.overrun})
	c.client.cqs.put(cq)
	out.CQHandle, out.CQE = place.handle, cq.ring.Depth()
	return nil
}

func (cq *completionQueue) notify() {
	if cq.channel != nil && cq.channel.Push(abi.Bytes(&cq.event)) {
		cq.notified++
	}
}

func (cq *completionQueue) overrun(lost *ib.Completion) {
	cq.raise(ib.EventCQError)
	// Programs that shut down flush more than they mean to poll.
	severity := ib.SeverityError
	if lost.Status == ib.Flushed || cq.context.client.Exited() {
		severity = ib.SeverityLog
	}
	cq.context.tell(severity, lost.QPN, ib.Because("CQ overrun: the CQ, of depth %d, is full, so completions are being lost", cq.ring.Depth()).
		Hint("Make the CQ as deep as all the queues that use it, or poll it sooner."))
}

func (c *Context) resizeCQ(x *exchange, in *abi.ResizeCQ, out *abi.ResizeCQResp) error {
	cq, err := c.client.cqs.get(c, in.CQHandle)
	if err != nil {
		return err
	}
	if err := c.checkCQDepth(in.CQE); err != nil {
		return err
	}
	c.host.engine.Quiesce(c.Owner)
	err = cq.ring.Resize(in.CQE, &x.driver)
	out.CQE = cq.ring.Depth()
	return err
}

func (c *Context) armCQ(_ *exchange, in *abi.ReqNotifyCQ, _ *none) error {
	cq, err := c.client.cqs.get(c, in.CQHandle)
	if err != nil {
		return err
	}
	return cq.ring.Arm(in.SolicitedOnly != 0)
}

func (c *Context) destroyCQ(_ *exchange, in *abi.HandleRequest, out *abi.DestroyCQResp) error {
	cq, err := c.client.cqs.get(c, in.Handle)
	if err != nil {
		return err
	}
	if err := cq.users.refuseIfAny("CQ"); err != nil {
		return err
	}
	cq.destroy()
	out.CompEventsReported, out.AsyncEventsReported = cq.notified, cq.withdrawEvents()
	if cq.notified > 0 {
		out.CompEventsReported -= cq.channel.Remove(func(record []byte) bool { return abi.Decode[abi.CompletionEvent](record) == cq.event })
	}
	return nil
}

func (cq *completionQueue) destroy() {
	c := cq.context
	c.host.engine.Quiesce(c.Owner)
	cq.ring.Close()
	c.client.cqs.remove(cq)
}
