package uverbs

import (
	"cmp"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

type sharedQueue struct {
	eventSource
	inner transport.SRQ
	ring  device.SRQ
	users users
	// uses is the objects that this one depends on.
	uses []users
}

func (c *Context) createSRQ(x *exchange, in *abi.CreateSRQ, out *abi.CreateSRQResp) error {
	return c.createTypedSRQ(x, &abi.CreateXSRQ{UserHandle: in.UserHandle, PDHandle: in.PDHandle, MaxWR: in.MaxWR, MaxSGE: in.MaxSGE}, out)
}

func (c *Context) checkSRQDepth(depth uint32) error {
	if depth == 0 {
		return ib.Refuse(syscall.EINVAL, "an SRQ needs room for at least one request")
	}
	return c.checkLimit("max_wr", depth, c.profile.MaxSRQDepth)
}

func (c *Context) createTypedSRQ(x *exchange, in *abi.CreateXSRQ, out *abi.CreateSRQResp) error {
	xrc := in.SRQType == abi.SRQXRC
	if c.profile.MaxSRQDepth == 0 || in.SRQType > abi.SRQXRC || xrc && c.profile.Caps&abi.CapXRC == 0 {
		return c.unsupported("SRQs of this type")
	}
	pd, pdErr := c.client.pds.get(c, in.PDHandle)
	place, err := c.client.srqs.vacancy(c)
	if err := cmp.Or(pdErr, err, c.checkSRQDepth(in.MaxWR), c.checkLimit("max_sge", in.MaxSGE, c.profile.MaxSRQSGEs)); err != nil {
		return err
	}
	srq := &sharedQueue{eventSource: eventSource{object: place, user: in.UserHandle}, users: users{}, uses: []users{pd.users}}
	srq.inner = transport.SRQ{Domain: &pd.Domain, Raise: srq.raise}
	if xrc {
		domain, domainErr := c.client.xrcds.get(c, in.XRCDHandle)
		cq, err := c.client.cqs.get(c, in.CQHandle)
		if err := cmp.Or(domainErr, err); err != nil {
			return err
		}
		srq.inner.XRC, srq.inner.CQ, srq.uses = &domain.shared.XRCDomain, cq.inner, append(srq.uses, domain.users, cq.users)
	}
	number, err := c.freeNumber(ib.RC)
	if err != nil {
		return err
	}
	srq.inner.Number = roce.SRQN(number)
	if srq.ring, err = c.model.CreateSRQ(device.SRQSpec{Number: srq.inner.Number, Depth: in.MaxWR, SGEs: in.MaxSGE, XRC: xrc}, &x.driver); err != nil {
		return err
	}
	srq.inner.Ring = srq.ring
	c.host.engine.AddSRQ(&srq.inner)
	c.client.srqs.put(srq)
	depend(srq.uses, "SRQ", +1)
	out.SRQHandle = place.handle
	if out.MaxWR, out.MaxSGE = srq.ring.Size(); xrc {
		out.SRQN = uint32(number)
	}
	return nil
}

// depend changes the count of one kind of user on each of several objects.
func depend(on []users, kind string, change int) {
	for _, u := range on {
		u[kind] += change
	}
}

func (c *Context) modifySRQ(x *exchange, in *abi.ModifySRQ, _ *none) error {
	srq, err := c.client.srqs.get(c, in.SRQHandle)
	if err != nil {
		return err
	}
	depth, _ := srq.ring.Size()
	limit, resize := srq.inner.Limit, in.AttrMask&abi.SRQMaxWR != 0
	if in.AttrMask&abi.SRQLimit != 0 {
		limit = in.SRQLimit
	}
	if resize {
		if c.profile.Caps&abi.CapSRQResize == 0 {
			return ib.Refuse(syscall.EINVAL, "%s cannot resize an SRQ", c.Device.Name)
		}
		if err := c.checkSRQDepth(in.MaxWR); err != nil {
			return err
		}
		depth = in.MaxWR
	}
	if limit > depth {
		return ib.Refuse(syscall.EINVAL, "srq_limit is %d, and the SRQ holds only %d requests", limit, depth)
	}
	if resize {
		if err := srq.ring.Resize(depth, &x.driver); err != nil {
			return err
		}
	}
	srq.inner.Limit = limit
	return nil
}

func (c *Context) querySRQ(_ *exchange, in *abi.HandleRequest, out *abi.QuerySRQResp) error {
	srq, err := c.client.srqs.get(c, in.Handle)
	if err == nil {
		out.MaxWR, out.MaxSGE = srq.ring.Size()
		out.SRQLimit = srq.inner.Limit
	}
	return err
}

func (c *Context) destroySRQ(_ *exchange, in *abi.HandleRequest, out *abi.DestroyResp) error {
	srq, err := c.client.srqs.get(c, in.Handle)
	if err != nil {
		return err
	}
	if err := srq.users.refuseIfAny("SRQ"); err != nil {
		return err
	}
	srq.destroy()
	out.EventsReported = srq.withdrawEvents()
	return nil
}

func (srq *sharedQueue) destroy() {
	c := srq.context
	c.host.engine.CloseSRQ(&srq.inner)
	srq.ring.Close()
	depend(srq.uses, "SRQ", -1)
	c.client.srqs.remove(srq)
}
