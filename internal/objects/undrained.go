package objects

import (
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

type writtenCompletion struct {
	qpn     roce.QPN
	receive bool
}

func (cq *auditedCQ) remember(c *ib.Completion) {
	for cq.latest.Len() > int(cq.Depth()) {
		cq.latest.Pop()
	}
	cq.latest.Push(writtenCompletion{c.QPN, c.Receive})
}

// unpolledReceives counts those of a QP that is being reset or destroyed, and follows the provider if it removes them.
func (cq *auditedCQ) unpolledReceives(qpn roce.QPN) (receives int) {
	unpolled := int(cq.written - cq.polled())
	ring, purged := cq.CQ.(device.PurgedCQ)
	if purged {
		unpolled = int(ring.Backlog())
	}
	for cq.latest.Len() > unpolled {
		cq.latest.Pop()
	}
	for range cq.latest.Len() {
		c := cq.latest.Pop()
		if c.qpn == qpn && c.receive {
			receives++
		}
		if c.qpn != qpn || !purged {
			cq.latest.Push(c)
		}
	}
	return receives
}

// checkDrained notes the receives that a QP has taken from its SRQ, and that will not come back on a ConnectX.
func (qp *auditedQP) checkDrained() {
	c := qp.receiveCQ.context
	if !qp.onSRQ || c.client.process.Exited() {
		return
	}
	if lost := qp.receiveCQ.unpolledReceives(qp.qpn); lost > 0 {
		c.report(ib.SeverityNote, qp.qpn,
			ib.Because("a QP of an SRQ was destroyed or reset with %s unpolled; on a ConnectX their buffers never come back",
				plural(lost, "receive")).WithID(ib.IDUndrainedSRQ).
				Hint("First move the QP to ERR, wait for IBV_EVENT_QP_LAST_WQE_REACHED, and poll the CQ until it is empty."))
	}
}
