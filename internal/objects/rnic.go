package objects

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// An RNIC's driver checks no attribute masks, and its connection manager takes a QP to RTS. A program
// that makes a move which InfiniBand forbids relies on both. Others may connect their QPs by hand.

// checkMove is checkTransition for this QP. It returns what InfiniBand would have refused, if an RNIC allows that.
func (qp *QP) checkMove(move transition, mask ib.AttrMask) (waived *ib.Refusal, err error) {
	if earlier := qp.context.client.registry.awaitingCM[qp.transport]; earlier != nil && move.to == ib.RTS {
		return nil, ib.Refuse(syscall.EINVAL, "an RNIC leaves this move to rdma_cm after an incomplete one: %s",
			earlier.Text).Hint("Call rdma_connect or rdma_accept with the QP's number. To connect by hand: " +
			earlier.Remedy).WithID(ib.IDQPTransition)
	}
	err = checkTransition(qp.transport.Type, move, mask)
	if err != nil && qp.context.Profile.RNIC && move.from <= ib.RTR && (move.to == ib.Init || move.to == ib.RTR) {
		return ib.RefusalOf(err), nil
	}
	return nil, err
}

// noteMove follows a move that checkMove has allowed.
func (qp *QP) noteMove(to ib.QPState, waived *ib.Refusal) {
	awaiting := qp.context.client.registry.awaitingCM
	if waived != nil {
		awaiting[qp.transport] = waived
	} else if to == ib.Reset {
		delete(awaiting, qp.transport)
	}
}

// ConnectQP takes a QP to RTS if it is the owner's and awaits the connection manager, and reports whether it did.
func (r *Registry) ConnectQP(owner *ib.Owner, qpn roce.QPN, attr ib.Attributes) bool {
	qp := r.config.Engine.Lookup(qpn)
	if r.awaitingCM[qp] == nil || qp.Owner != owner || qp.State() > ib.RTR {
		return false
	}
	path, refusal := qp.Port.Resolve(&attr.Address)
	if refusal != nil {
		return false
	}
	delete(r.awaitingCM, qp)
	for _, attr.State = range []ib.QPState{ib.Init, ib.RTR, ib.RTS} {
		qp.Modify(attr, &path)
	}
	qp.Ring()
	return true
}
