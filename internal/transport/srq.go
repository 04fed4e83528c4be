package transport

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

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
