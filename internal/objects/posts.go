package objects

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
)

const reachRTS = "Move it through INIT and RTR to RTS first."

// RingDoorbell is the doorbell of a client that waits for its outcome.
func (qp *QP) RingDoorbell() error {
	if state := qp.transport.State(); state < ib.RTS {
		return ib.Refuse(syscall.EINVAL, "QP %#x is in %v, and can send only from RTS on", qp.Number(), state).
			Hint(reachRTS).WithID(ib.IDPostTooEarly)
	}
	qp.transport.Serve()
	return nil
}

// Announcing says that the process will ring its bell for the context's posts, so that no command need look for them.
func (c *Context) Announcing() {
	if c.model != nil {
		c.doorbells.Announcing()
	}
}

// Posting says that the call under way is about to post sends on a QP, so that findings about them can name it.
func (c *Client) Posting(handle abi.Handle) {
	if qp := c.qps.at(handle); qp != nil {
		qp.transport.Posting(c.process.Owner.Call)
	}
}

// Posted serves a post on a QP.
func (c *Client) Posted(handle abi.Handle) {
	c.Serve()
	if qp := c.qps.at(handle); qp != nil {
		qp.reportEarlyPost(proto.PostSend)
	}
}

// reportEarlyPost explains a send on a QP that is not yet in RTS, and reports whether it has.
func (qp *QP) reportEarlyPost(call proto.PostCall) bool {
	// A doorbell that is not polled has been refused already.
	if qp.transport.State() >= ib.RTS || !qp.context.doorbells.Polled() {
		return false
	}
	qp.context.report(ib.SeverityError, qp.Number(),
		ib.Because("%v: the QP is in %v, and can send only from RTS on", call, qp.transport.State()).
			Hint(reachRTS).WithID(ib.IDPostTooEarly))
	return true
}
