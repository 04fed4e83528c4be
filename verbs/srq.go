package verbs

import (
	"cmp"
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/wire/roce"
)

// SRQN is the number of an XRC shared receive queue.
type SRQN = roce.SRQN

// SRQConfig describes a shared receive queue.
type SRQConfig struct {
	// Depth is 128 if 0, and SGEs is 1.
	Depth, SGEs int
	// XRCD, if set, makes the queue serve that domain's targets. Its receives then complete on CQ.
	XRCD *XRCD
	CQ   *CQ
}

// SRQ is a receive queue that several QPs share.
type SRQ struct {
	resource
	number SRQN
	// cq is nil outside an XRC domain.
	cq       *CQ
	ring     provider.SRQ
	receives workQueue[provider.Receive]
}

// CreateSRQ creates a shared receive queue.
func (pd *PD) CreateSRQ(config SRQConfig) (*SRQ, error) {
	const op = "create an SRQ"
	d, srq := pd.device, &SRQ{cq: config.CQ}
	depth, sges := cmp.Or(config.Depth, defaultDepth), cmp.Or(config.SGEs, 1)
	spec, needs := provider.SRQSpec{Depth: uint32(depth), SGEs: uint32(sges)}, []*resource{&pd.resource}
	if (config.XRCD == nil) != (config.CQ == nil) {
		return nil, failed(op, invalid("XRCD and CQ go together: set both or neither"))
	}
	if config.XRCD != nil {
		spec.CQ, needs = config.CQ.ring, append(needs, &config.XRCD.resource, &config.CQ.resource)
	}
	return create(d, op, kindSRQ, srq, func() (err error) {
		if d.info.MaxSRQDepth == 0 {
			return d.lacks("SRQs")
		}
		err = cmp.Or(checkSize("Depth", depth, 1, d.info.MaxSRQDepth), checkSize("SGEs", sges, 1, d.info.MaxSRQSGEs))
		if err != nil {
			return err
		}
		srq.ring, err = d.context.CreateSRQ(spec, func(depth, sges uint32, driver channel.DriverData) (abi.CreateSRQResp, error) {
			return srq.createIn(pd, config.XRCD, depth, sges, driver)
		})
		if err == nil {
			_, granted := srq.ring.Size()
			srq.receives.init("post a receive on "+srq.name, srq.ring, granted)
		}
		return err
	}, needs...)
}

func (srq *SRQ) createIn(
	pd *PD, xrcd *XRCD, depth, sges uint32, driver channel.DriverData,
) (made abi.CreateSRQResp, err error) {
	if xrcd == nil {
		request := abi.CreateSRQ{UserHandle: srq.id, PDHandle: pd.handle, MaxWR: depth, MaxSGE: sges}
		made, err = ask[abi.CreateSRQResp](pd.device, abi.CmdCreateSRQ, request, driver)
	} else {
		made, err = ask[abi.CreateSRQResp](pd.device, abi.CmdCreateXSRQ, abi.CreateXSRQ{
			UserHandle: srq.id, SRQType: abi.SRQXRC, PDHandle: pd.handle, MaxWR: depth, MaxSGE: sges,
			XRCDHandle: xrcd.handle, CQHandle: srq.cq.handle,
		}, driver)
		srq.number = SRQN(made.SRQN)
	}
	if err == nil {
		srq.created(made.SRQHandle, "SRQ %d", uint32(made.SRQHandle))
	}
	return made, err
}

// Number returns what XRC senders put in [Destination.SRQ]. It is 0 outside an XRC domain.
func (srq *SRQ) Number() SRQN { return srq.number }

// Depth returns how many receives fit.
func (srq *SRQ) Depth() int {
	srq.receives.mu.Lock()
	defer srq.receives.mu.Unlock()
	depth, _ := srq.ring.Size()
	return int(depth)
}

// PostRecv is like [QP.PostRecv].
func (srq *SRQ) PostRecv(wrs ...RecvWR) error {
	q := &srq.receives
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := srq.usable(); err != nil {
		return failed(q.op, err)
	}
	return postReceives(q, wrs)
}

// SetLimit asks for one [EventSRQLimit] when fewer than limit receives are left. 0 cancels it.
func (srq *SRQ) SetLimit(limit int) error {
	return srq.device.do(fmt.Sprintf("set the limit of %s", srq), func() error {
		if err := checkSize("the limit", limit, 0, srq.Depth()); err != nil {
			return err
		}
		request := abi.ModifySRQ{SRQHandle: srq.handle, AttrMask: abi.SRQLimit, SRQLimit: uint32(limit)}
		// Soft-RoCE insists on its part of the request, though only a resize uses it. Other drivers ignore it.
		driver := channel.DriverData{Request: abi.Bytes(new(abi.RxeModifySRQ))}
		return channel.Run(srq.device.file, abi.CmdModifySRQ, abi.Bytes(&request), nil, driver)
	}, &srq.resource)
}

// Limit returns the limit, which is 0 again once its event has been raised.
func (srq *SRQ) Limit() (limit int, err error) {
	err = srq.device.do("query "+srq.name, func() error {
		state, err := ask[abi.QuerySRQResp](srq.device, abi.CmdQuerySRQ, abi.HandleRequest{Handle: srq.handle},
			channel.DriverData{})
		limit = int(state.SRQLimit)
		return err
	}, &srq.resource)
	return limit, err
}

// Resize makes room for at least depth receives, and keeps the posted ones.
func (srq *SRQ) Resize(depth int) error {
	d := srq.device
	return d.do(fmt.Sprintf("resize %s to %d", srq, depth), func() error {
		if !d.info.ResizeSRQ {
			return d.lacks("resizing an SRQ")
		}
		if err := checkSize("depth", depth, 1, d.info.MaxSRQDepth); err != nil {
			return err
		}
		defer srq.lock()()
		request := abi.ModifySRQ{SRQHandle: srq.handle, AttrMask: abi.SRQMaxWR, MaxWR: uint32(depth)}
		return srq.ring.Resize(func(driver channel.DriverData) error {
			return channel.Run(d.file, abi.CmdModifySRQ, abi.Bytes(&request), nil, driver)
		})
	}, &srq.resource)
}

// Close destroys the queue. Its posted receives never complete.
func (srq *SRQ) Close() error { return closeObject(srq) }

func (srq *SRQ) lock() func() {
	if srq.cq != nil {
		return lockAll(&srq.receives.mu, &srq.cq.mu)
	}
	return lockAll(&srq.receives.mu)
}

func (srq *SRQ) destroy() error {
	return destroyQueue[abi.DestroyResp](&srq.resource, abi.CmdDestroySRQ)
}

func (srq *SRQ) release() { srq.ring.Close() }
