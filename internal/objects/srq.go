package objects

import (
	"cmp"
	"container/list"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// SRQ is a shared receive queue.
type SRQ struct {
	eventSource
	transport transport.SRQ
	ring      device.SRQ
	users     Counts
	uses      dependencies
	pd        *PD
	// cq is nil but for XRC. qps holds the numbers of the QPs that receive from the SRQ.
	cq  *CQ
	qps list.List
}

// SRQAttributes are what a query of an SRQ gives.
type SRQAttributes struct {
	// Number is 0 unless the SRQ belongs to an XRC domain.
	Number             roce.SRQN
	Depth, SGEs, Limit uint32
}

// Attributes returns the SRQ's present attributes.
func (srq *SRQ) Attributes() SRQAttributes {
	a := SRQAttributes{Limit: srq.transport.Limit}
	a.Depth, a.SGEs = srq.ring.Size()
	if srq.transport.XRC != nil {
		a.Number = srq.transport.Number
	}
	return a
}

// SRQRequest describes a new shared receive queue.
type SRQRequest struct {
	// User comes back in the SRQ's events.
	User        uint64
	PD          abi.Handle
	Depth, SGEs uint32
	// XRC says that the SRQ belongs to XRCD, and completes on CQ.
	XRC      bool
	XRCD, CQ abi.Handle
}

// CreateSRQ makes a shared receive queue.
func (c *Context) CreateSRQ(r SRQRequest, driver *device.DriverData) (*SRQ, error) {
	if c.Profile.MaxSRQDepth == 0 || r.XRC && c.Profile.Caps&abi.CapXRC == 0 {
		return nil, c.Unsupported("SRQs of this type")
	}
	pd, pdErr := c.pd(r.PD)
	place, placeErr := c.client.srqs.vacancy(c)
	err := cmp.Or(pdErr, placeErr, c.checkSRQDepth(r.Depth), c.checkLimit("max_sge", r.SGEs, c.Profile.MaxSRQSGEs))
	if err != nil {
		return nil, err
	}
	srq := &SRQ{eventSource: c.newEventSource(place, r.User), uses: dependencies{&pd.users}, pd: pd}
	srq.transport = transport.SRQ{Domain: &pd.domain, Raise: srq.raise}
	if r.XRC {
		xrcd, xrcdErr := c.client.xrcds.get(c, r.XRCD)
		cq, cqErr := c.client.cqs.get(c, r.CQ)
		if err := cmp.Or(xrcdErr, cqErr); err != nil {
			return nil, err
		}
		srq.transport.XRC, srq.transport.CQ = &xrcd.shared.domain, cq.transport
		srq.uses, srq.cq = append(srq.uses, &xrcd.users, &cq.users), cq
	}
	number, err := c.freeNumber(ib.RC)
	if err != nil {
		return nil, err
	}
	spec := device.SRQSpec{Number: roce.SRQN(number), Depth: r.Depth, SGEs: r.SGEs, XRC: r.XRC}
	srq.ring, err = c.model.CreateSRQ(spec, driver)
	if err != nil {
		return nil, err
	}
	srq.transport.Number, srq.transport.Ring = spec.Number, srq.ring
	c.engine.AddSRQ(&srq.transport)
	c.client.srqs.put(srq)
	srq.pinRanges(memory.Ring, driver.Rings...)
	srq.uses.add(KindSRQ, +1)
	return srq, nil
}

func (c *Context) checkSRQDepth(depth uint32) error {
	if depth == 0 && !c.Profile.TakesEmptySRQs {
		return ib.Refuse(syscall.EINVAL, "an SRQ needs room for at least one request")
	}
	return c.checkLimit("max_wr", depth, c.Profile.MaxSRQDepth)
}

// SRQ returns the shared receive queue with a handle.
func (c *Context) SRQ(handle abi.Handle) (*SRQ, error) { return c.client.srqs.get(c, handle) }

// SRQChange is a modification of an SRQ. What is nil stays as it is.
type SRQChange struct{ Depth, Limit *uint32 }

// Modify resizes the SRQ, or sets the level below which it raises an event.
func (srq *SRQ) Modify(change SRQChange, driver *device.DriverData) error {
	c, wanted := srq.context, srq.Attributes()
	if change.Limit != nil {
		wanted.Limit = *change.Limit
	}
	if change.Depth != nil {
		if c.Profile.Caps&abi.CapSRQResize == 0 {
			return ib.Refuse(syscall.EINVAL, "%s cannot resize an SRQ", c.Device.Name)
		}
		wanted.Depth = *change.Depth
		if err := c.checkSRQDepth(wanted.Depth); err != nil {
			return err
		}
	}
	if wanted.Limit > wanted.Depth {
		return ib.Refuse(syscall.EINVAL, "srq_limit is %d, and the SRQ holds only %d requests", wanted.Limit,
			wanted.Depth)
	}
	if change.Depth != nil {
		if err := srq.ring.Resize(wanted.Depth, driver); err != nil {
			return err
		}
	}
	srq.transport.Limit = wanted.Limit
	return nil
}

// DestroySRQ destroys an SRQ that nothing uses. It returns how many of its events the program has read.
func (c *Context) DestroySRQ(handle abi.Handle) (events uint32, err error) {
	srq, err := c.SRQ(handle)
	if err != nil {
		return 0, err
	}
	if err := srq.users.refuseIfAny("SRQ"); err != nil {
		return 0, err
	}
	delete(c.undrained, &srq.transport)
	srq.destroy()
	return srq.withdrawEvents(node.SRQAcks), nil
}

func (srq *SRQ) destroy() {
	c := srq.context
	c.noteUndrained(&srq.transport)
	c.engine.CloseSRQ(&srq.transport)
	srq.ring.Close()
	srq.uses.add(KindSRQ, -1)
	c.client.srqs.remove(srq)
}
