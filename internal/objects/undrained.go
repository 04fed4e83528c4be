package objects

import (
	"cmp"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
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

// lostReceives counts those that QPs have taken from one SRQ, and that would not come back on a ConnectX.
type lostReceives struct {
	count int
	// qpn and call are those of the first loss.
	qpn  roce.QPN
	call *ib.Stack
}

func (qp *auditedQP) checkDrained() {
	c := qp.receiveCQ.context
	if qp.srq == nil || c.client.process.Exited() {
		return
	}
	count := qp.receiveCQ.unpolledReceives(qp.qpn)
	if count == 0 {
		return
	}
	if c.undrained == nil {
		c.undrained = map[*transport.SRQ]lostReceives{}
	}
	lost := cmp.Or(c.undrained[qp.srq], lostReceives{qpn: qp.qpn, call: c.Owner.Call})
	lost.count += count
	c.undrained[qp.srq] = lost
}

// noteUndrained tells of an SRQ's lost receives, once the program gives it another QP or leaves it behind.
// They are no loss to a program that destroys the SRQ next.
func (c *Context) noteUndrained(srq *transport.SRQ) {
	lost, found := c.undrained[srq]
	if !found {
		return
	}
	delete(c.undrained, srq)
	reason := ib.Because("a QP of an SRQ was destroyed or reset undrained; on a ConnectX, the %s that it left "+
		"unpolled would be lost", plural(lost.count, "receive")).WithID(ib.IDUndrainedSRQ).
		Hint("First move the QP to ERR, wait for IBV_EVENT_QP_LAST_WQE_REACHED, and poll the CQ until it is empty.")
	reason.Sites.Call = lost.call
	c.report(ib.SeverityNote, lost.qpn, reason)
}
