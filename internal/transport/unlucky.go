package transport

import (
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// Luck decides how late things happen. Each call is about the QP's next occasion, and 0 means on time.
type Luck interface {
	// Unlucky may change only with an [Engine.Reconsider].
	Unlucky(*ib.Owner) bool
	LateStart(roce.QPN) time.Duration
	LateCompletion(qpn roce.QPN, receive bool) time.Duration
	LateWrite(roce.QPN) time.Duration
}

// Unlucky is the observer that makes a device as unkind as the specification allows. It starts requests late,
// and so reads their buffers late and skews QPs against each other. It holds completions back, keeping
// their order only within a work queue. It places writes to regions with relaxed ordering out of order.
type Unlucky struct {
	NopObserver
	clock *clock.Clock
	luck  Luck
	// queues has the work queues with held completions, and owners lists them for each process, oldest first.
	queues map[workQueue]*lateCompletions
	owners map[*ib.Owner][]*lateCompletions
}

// workQueue is the send or the receive queue of a QP. An XRC target has a receive queue for each CQ.
type workQueue struct {
	cq      *CQ
	qpn     roce.QPN
	receive bool
}

// lateCompletions is a completion that is held, and those of its work queue that have come since.
type lateCompletions struct {
	workQueue
	held  fifo.Queue[ib.Completion]
	timer *clock.Timer
}

// NewUnlucky returns the observer of the fault "unlucky".
func NewUnlucky(c *clock.Clock, luck Luck) *Unlucky {
	return &Unlucky{
		clock: c, luck: luck, queues: map[workQueue]*lateCompletions{}, owners: map[*ib.Owner][]*lateCompletions{},
	}
}

// Watches implements [Observer].
func (u *Unlucky) Watches(owner *ib.Owner) bool { return len(u.queues) > 0 || u.luck.Unlucky(owner) }

// Fetched implements [Observer].
func (u *Unlucky) Fetched(qp *QP, w *WQE) { w.notBefore = u.clock.Now().Add(u.luck.LateStart(qp.QPN)) }

// Postpone implements [Observer].
func (u *Unlucky) Postpone(qp *QP) time.Duration { return u.luck.LateWrite(qp.QPN) }

// Hold implements [Observer].
func (u *Unlucky) Hold(cq *CQ, c *ib.Completion) bool {
	// Strict holds completions itself, and relies on their order.
	if cq.Owner.Strict() {
		return false
	}
	queue := workQueue{cq, c.QPN, c.Receive}
	late := u.queues[queue]
	if c.Status != ib.Success {
		// Events that come with a failure promise that the completions are there.
		if late != nil {
			u.release(late)
		}
		return false
	}
	delay := u.luck.LateCompletion(c.QPN, c.Receive)
	if late == nil && delay == 0 {
		return false
	}
	if late == nil {
		late = &lateCompletions{workQueue: queue}
		late.timer = u.clock.NewTimer(func() { u.release(late) })
		late.timer.Set(delay)
		u.queues[queue], u.owners[cq.Owner] = late, append(u.owners[cq.Owner], late)
	}
	late.held.Push(*c)
	return true
}

func (u *Unlucky) release(late *lateCompletions) {
	owner := late.cq.Owner
	late.timer.Stop()
	delete(u.queues, late.workQueue)
	u.owners[owner] = slices.DeleteFunc(u.owners[owner], func(other *lateCompletions) bool { return other == late })
	if len(u.owners[owner]) == 0 {
		delete(u.owners, owner)
	}
	for late.held.Len() > 0 {
		late.cq.Deliver(new(late.held.Pop()))
	}
}

// Release implements [Observer].
func (u *Unlucky) Release(owner *ib.Owner) {
	for len(u.owners[owner]) > 0 {
		u.release(u.owners[owner][0])
	}
}

// Noticed implements [Observer]. A QP with nothing to flush must have its completions out before its last event too.
func (u *Unlucky) Noticed(qp *QP, in Incident) {
	if in.Kind == QPFailed {
		u.Release(qp.Owner)
	}
}
