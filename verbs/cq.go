package verbs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// CQOption is an optional feature of a completion queue.
type CQOption uint8

// Timestamps makes a CQ's completions tell when they happened.
const Timestamps CQOption = 1

// arming is what the device has been asked to announce. Each value includes those before it.
type arming uint8

const (
	unarmed arming = iota
	armedSolicited
	armedAny
)

// CQ is a completion queue.
type CQ struct {
	resource
	mu    sync.Mutex
	ring  provider.CQ
	entry provider.Completion
	armed arming

	overrun atomic.Bool
	// Waiters take turns to sleep, so that an event need wake only one.
	turn chan struct{}
	wake signal
	// The holder of the turn polls before it sleeps, but not for the next skips waits after a miss.
	skips, penalty int
}

// CreateCQ creates a queue for at least depth unread completions.
func (d *Device) CreateCQ(depth int, options ...CQOption) (*CQ, error) {
	cq := &CQ{turn: make(chan struct{}, 1), wake: newSignal()}
	spec := provider.CQSpec{Depth: uint32(depth), Timestamps: slices.Contains(options, Timestamps), Notify: cq.notify}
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

func (cq *CQ) createIn(d *Device, depth uint32, timestamps bool, driver channel.DriverData) (made abi.CreateCQResp, err error) {
	if timestamps && d.stampsOnRequest {
		request := abi.ExCreateCQ{UserHandle: cq.id, CQE: depth, CompChannel: d.cqEventsFD, Flags: abi.CQTimestamps}
		var extended abi.ExCreateCQResp
		extended, err = ask[abi.ExCreateCQResp](d, abi.CmdExtended|abi.CmdCreateCQ, request, driver)
		made = extended.Base
	} else {
		made, err = ask[abi.CreateCQResp](d, abi.CmdCreateCQ, abi.CreateCQ{UserHandle: cq.id, CQE: depth, CompChannel: d.cqEventsFD}, driver)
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
	cq.mu.Lock()
	n, err := cq.poll(dst)
	cq.mu.Unlock()
	if n == 0 && err == nil {
		cq.device.file.Idle()
	}
	return n, err
}

func (cq *CQ) poll(dst []Completion) (n int, err error) {
	// The state is read first, since a failure is announced after the last completion.
	err = cq.usable()
	if err == nil && cq.overrun.Load() {
		err = ErrOverrun
	}
	if !cq.closed.Load() {
		for ; n < len(dst); n++ {
			if cq.entry = (provider.Completion{}); !cq.ring.Next(&cq.entry) {
				break
			}
			dst[n].fill(&cq.entry, cq.device)
		}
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

// Wait is like [CQ.Poll], but sleeps until there is at least one completion.
// If ctx ends first, the posted work stays posted.
func (cq *CQ) Wait(ctx context.Context, dst []Completion) (int, error) {
	return cq.wait(ctx, dst, armedAny)
}

// WaitSolicited is like [CQ.Wait], but once asleep it need not wake before a
// failure, or the receive of a message that was sent as [Solicited].
func (cq *CQ) WaitSolicited(ctx context.Context, dst []Completion) (int, error) {
	return cq.wait(ctx, dst, armedSolicited)
}

// Next waits for one completion, and returns it with its [Completion.Err].
func (cq *CQ) Next(ctx context.Context) (Completion, error) {
	var next [1]Completion
	if _, err := cq.Wait(ctx, next[:]); err != nil {
		return Completion{}, err
	}
	return next[0], next[0].Err()
}

func (cq *CQ) wait(ctx context.Context, dst []Completion, wanted arming) (int, error) {
	if len(dst) == 0 {
		return 0, failed("wait on "+cq.name, invalid("there is no room for a completion"))
	}
	if n, err := cq.Poll(dst); n > 0 || err != nil {
		return n, err
	}
	select {
	case cq.turn <- struct{}{}:
		defer func() { <-cq.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if n, err := cq.pollBriefly(dst); n > 0 || err != nil {
		return n, err
	}
	for {
		if n, err := cq.pollOrArm(dst, wanted); n > 0 || err != nil {
			return n, err
		}
		select {
		case <-cq.wake:
		case <-cq.device.lost.done:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// pollBriefly saves the daemon and the waiter the cost of a sleep, as long as completions come soon.
func (cq *CQ) pollBriefly(dst []Completion) (n int, err error) {
	const brief, worstPenalty = 150 * time.Microsecond, 1024
	if cq.skips > 0 {
		cq.skips--
		return 0, nil
	}
	var took time.Duration
	for start := time.Now(); n == 0 && err == nil && took < brief; took = time.Since(start) {
		n, err = cq.Poll(dst)
	}
	if took < brief {
		cq.penalty -= min(cq.penalty, 1)
	} else {
		cq.penalty = min(2*cq.penalty+1, worstPenalty)
		cq.skips = cq.penalty
	}
	return n, err
}

// pollOrArm finds completions, or else makes sure that the next one raises wake.
func (cq *CQ) pollOrArm(dst []Completion, wanted arming) (int, error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.wake.clear()
	if n, err := cq.poll(dst); n > 0 || err != nil || cq.armed >= wanted {
		return n, err
	}
	err := cq.ring.Arm(wanted == armedSolicited)
	if err == nil {
		cq.armed = wanted
	}
	if n, pollErr := cq.poll(dst); n > 0 || err == nil || pollErr != nil {
		return n, pollErr
	}
	return 0, failed("wait on "+cq.name, err)
}

func (cq *CQ) notify(solicitedOnly bool) error {
	request := abi.ReqNotifyCQ{CQHandle: cq.handle}
	if solicitedOnly {
		request.SolicitedOnly = 1
	}
	return tell(cq.device, abi.CmdReqNotifyCQ, request)
}

func (cq *CQ) notified() {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if !cq.closed.Load() {
		cq.ring.Notified()
		cq.armed = unarmed
		cq.wake.raise()
	}
}

// Close destroys the queue with its unread completions.
func (cq *CQ) Close() error { return closeObject(cq) }

func (cq *CQ) lock() func() { return lockAll(&cq.mu) }

func (cq *CQ) destroy() error { return destroyQueue[abi.DestroyCQResp](&cq.resource, abi.CmdDestroyCQ) }

func (cq *CQ) release() {
	cq.ring.Close()
	cq.wake.raise()
}
