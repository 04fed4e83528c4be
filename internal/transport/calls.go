package transport

import "github.com/rxed-project/rxed/internal/ib"

// calls says which of a strict program's calls posted a QP's requests.
type calls struct {
	// posting made the requests that are still in the ring, and fetched the one that was last taken up.
	posting, fetched *ib.Stack
}

// Posting says that a call is about to post sends, as are all until the next is named.
func (qp *QP) Posting(call *ib.Stack) {
	if call == qp.calls.posting {
		return
	}
	state := qp.attr.State
	waiting := qp.Sends != nil && (state == ib.RTS || state == ib.SQD) && qp.requester.prefetch(qp.calls.posting)
	qp.calls.posting = call
	if waiting {
		qp.requester.doorbell = true
		qp.Serve()
	}
}

// attribute gives a request that has just been fetched its call.
func (c *calls) attribute(w *WQE) {
	if w.call == nil {
		w.call = c.posting
	}
	c.fetched = w.call
}

// callUsing returns the call that posted the request whose buffer is being used, if it is a request of this QP.
func (qp *QP) callUsing(p purpose) *ib.Stack {
	switch oldest := qp.requester.sends.head; {
	case p == sendBuffer:
		return qp.calls.fetched
	case p == resultBuffer && oldest != nil:
		return oldest.call
	}
	return nil
}
