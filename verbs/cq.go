package verbs

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// CQOption is an optional feature of a completion queue.
type CQOption uint8

// Timestamps makes a CQ's completions tell when they happened.
const Timestamps CQOption = 1

// CQ is a completion queue.
type CQ struct {
	resource
	mu    sync.Mutex
	ring  provider.CQ
	entry provider.Completion
	armed arming
	// broken is why the ring could not be read.
	broken error

	overrun              atomic.Bool
	forAny, forSolicited waiters
}

// CreateCQ creates a queue for at least depth unread completions.
func (d *Device) CreateCQ(depth int, options ...CQOption) (*CQ, error) {
	cq := &CQ{forAny: newWaiters(armedAny), forSolicited: newWaiters(armedSolicited)}
	spec := provider.CQSpec{
		Depth: uint32(depth), Timestamps: slices.Contains(options, Timestamps),
		Notify: cq.notify, Fail: func(err error) { cq.broken = err },
	}
	return create(d, "create a CQ", kindCQ, cq, func() (err error) {
		if err := checkSize("depth", depth, 1, d.info.MaxCQDepth); err != nil {
			return err
		}
		if spec.Timestamps && !d.info.Timestamps {
			return d.lacks("timestamps")
		}
		cq.ring, err = d.context.CreateCQ(spec, func(depth uint32, driver channel.DriverData) (abi.CreateCQResp, error) {
			return cq.createIn(d, depth, spec.Timestamps, driver)
		})
		return err
	})
}

func (cq *CQ) createIn(
	d *Device, depth uint32, timestamps bool, driver channel.DriverData,
) (made abi.CreateCQResp, err error) {
	if timestamps && d.stampsOnRequest {
		request := abi.ExCreateCQ{UserHandle: cq.id, CQE: depth, CompChannel: d.cqEventsFD, Flags: abi.CQTimestamps}
		var extended abi.ExCreateCQResp
		extended, err = ask[abi.ExCreateCQResp](d, abi.CmdExtended|abi.CmdCreateCQ, request, driver)
		made = extended.Base
	} else {
		made, err = ask[abi.CreateCQResp](d, abi.CmdCreateCQ, abi.CreateCQ{
			UserHandle: cq.id, CQE: depth, CompChannel: d.cqEventsFD,
		}, driver)
	}
	if err == nil {
		cq.created(made.CQHandle, "CQ %d", uint32(made.CQHandle))
	}
	return made, err
}

func checkSize(what string, size, least, most int) error {
	if size < least || size > most {
		return invalid("%s is %d; the device takes %d to %d", what, size, least, most)
	}
	return nil
}

// Depth returns how many unread completions fit.
func (cq *CQ) Depth() int {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return int(cq.ring.Depth())
}

// Resize makes room for at least depth completions, and keeps the unread ones.
func (cq *CQ) Resize(depth int) error {
	d := cq.device
	return d.do(fmt.Sprintf("resize %s to %d", cq, depth), func() error {
		if !d.info.ResizeCQ {
			return d.lacks("resizing a CQ")
		}
		if err := checkSize("depth", depth, 1, d.info.MaxCQDepth); err != nil {
			return err
		}
		defer cq.lock()()
		return cq.ring.Resize(uint32(depth), func(depth uint32, driver channel.DriverData) (abi.ResizeCQResp, error) {
			return ask[abi.ResizeCQResp](d, abi.CmdResizeCQ, abi.ResizeCQ{CQHandle: cq.handle, CQE: depth}, driver)
		})
	}, &cq.resource)
}

// Poll moves the completions that are ready into dst, without waiting or
// allocating. If there are none it yields the processor, so that a loop around
// it does not starve the daemon. An error comes only once the queue is empty.
func (cq *CQ) Poll(dst []Completion) (int, error) {
	n, err := cq.pollOnce(dst)
	if n == 0 && err == nil {
		cq.device.file.Idle()
	}
	return n, err
}

func (cq *CQ) pollOnce(dst []Completion) (int, error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return cq.poll(dst)
}

func (cq *CQ) poll(dst []Completion) (n int, err error) {
	// The state is read first, since a failure is announced after the last completion.
	err = cq.usable()
	if err == nil && cq.overrun.Load() {
		err = ErrOverrun
	}
	if !cq.closed.Load() {
		for ; n < len(dst); n++ {
			cq.entry = provider.Completion{}
			if !cq.ring.Next(&cq.entry) {
				break
			}
			dst[n].fill(&cq.entry, cq.device)
		}
	}
	if err == nil {
		err = cq.broken
	}
	switch {
	case n > 0:
		cq.ring.Release()
		raceCompleted()
	case err != nil:
		return 0, failed("poll "+cq.name, err)
	}
	return n, nil
}

func (cq *CQ) notify(solicitedOnly bool) error {
	request := abi.ReqNotifyCQ{CQHandle: cq.handle}
	if solicitedOnly {
		request.SolicitedOnly = 1
	}
	return tell(cq.device, abi.CmdReqNotifyCQ, request)
}

// Close destroys the queue with its unread completions.
func (cq *CQ) Close() error { return closeObject(cq) }

func (cq *CQ) lock() func() { return lockAll(&cq.mu) }

func (cq *CQ) destroy() error { return destroyQueue[abi.DestroyCQResp](&cq.resource, abi.CmdDestroyCQ) }

func (cq *CQ) release() {
	cq.ring.Close()
	cq.wakeAll()
}
