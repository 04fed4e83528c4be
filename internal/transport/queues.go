package transport

import (
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// CQConfig describes a completion queue.
type CQConfig struct {
	Owner *ib.Owner
	Port  *link.Port
	Ring  CompletionRing
	// Notify delivers a completion event.
	Notify func()
	// Overrun is called for the first completion of each series that finds the ring full.
	Overrun func(lost *ib.Completion)
}

// CQ is a completion queue.
type CQ struct {
	CQConfig
	engine         *Engine
	dirty, overrun bool
}

// NewCQ returns a completion queue.
func (e *Engine) NewCQ(config CQConfig) *CQ { return &CQ{CQConfig: config, engine: e} }

// Quiesce publishes all of an owner's completions. It comes before one of its rings is replaced or closed.
func (e *Engine) Quiesce(owner *ib.Owner) {
	if a := e.audits[owner]; a != nil {
		a.release(clock.Never)
	}
	e.Settle()
}

// add queues a completion for the next Settle.
func (cq *CQ) add(c *ib.Completion) {
	if cq.Owner.Strict() {
		cq.engine.auditOf(cq.Owner).holdCompletion(cq, c)
		return
	}
	cq.push(c)
}

func (cq *CQ) push(c *ib.Completion) {
	if !cq.Ring.Push(c) {
		cq.Port.Counters.CQOverflows++
		if !cq.overrun {
			cq.overrun = true
			// Whoever hears of the overrun must find the entries that did fit.
			if cq.Ring.Publish() {
				cq.Notify()
			}
			cq.Overrun(c)
		}
		return
	}
	cq.overrun = false
	if !cq.dirty {
		cq.dirty = true
		cq.engine.unpublished = append(cq.engine.unpublished, cq)
	}
}

func (cq *CQ) publish() {
	cq.dirty = false
	if cq.Ring.Publish() {
		cq.Notify()
	}
}

// SharedQueue is a device model's shared receive ring.
type SharedQueue interface {
	ReceiveQueue
	// Waiting returns how many entries are posted and not yet taken.
	Waiting() uint32
}

// SRQ is a shared receive queue.
type SRQ struct {
	Number roce.SRQN
	Domain *Domain
	Ring   SharedQueue
	// XRC and CQ are set for an XRC SRQ.
	XRC *XRCDomain
	CQ  *CQ
	// Limit is 0 unless the limit event is armed.
	Limit uint32
	Raise func(ib.Event)

	closed bool
}

// AddSRQ makes an SRQ known. Its number must come from FreeNumber.
func (e *Engine) AddSRQ(srq *SRQ) {
	e.srqs[srq.Number] = srq
	e.numbers.take(uint32(srq.Number))
}

// CloseSRQ ends an SRQ that no QP but XRC targets can reach.
func (e *Engine) CloseSRQ(srq *SRQ) {
	e.Quiesce(srq.Domain.Owner)
	srq.closed = true
	delete(e.srqs, srq.Number)
	e.numbers.release(uint32(srq.Number))
}

func (srq *SRQ) take(r *ib.ReceiveRequest) bool {
	if !srq.Ring.NextReceive(r) {
		return false
	}
	if srq.Limit > 0 && srq.Ring.Waiting() < srq.Limit {
		srq.Limit = 0
		srq.Raise(ib.EventSRQLimit)
	}
	return true
}
