package objects

import (
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

func receivesFull(limit string, depth uint32) ib.Reason {
	return ib.Because("the receive queue was full: its %s is %d", limit, depth).
		Hint("Post a receive for each that has been polled, or ask for a deeper queue.")
}

func (qp *QP) sendsFull() ib.Reason {
	return ib.Because("the send queue was full, and no completion has been polled since: its max_send_wr is %d",
		qp.postLimit).
		Hint("Count a slot as free only after polling its completion, or a later one, from the send CQ.")
}

// fullQueue is a refusal that is a mistake only if the program does not recover from it.
type fullQueue struct {
	// finding has no Owner while there is none.
	finding ib.Finding
	// sender is nil for a receive queue.
	sender *QP
	timer  *clock.Timer
}

// holdFull keeps a refusal until the program polls a completion or posts successfully. It is reported if the
// program ends first, or if a send queue stays full although the device has finished all that is in it.
func (c *Context) holdFull(sender *QP, qpn roce.QPN, reason ib.Reason) {
	client := c.client
	full := &client.full
	if full.finding.Owner != nil {
		return
	}
	if full.timer == nil {
		full.timer = client.registry.config.Clock.NewTimer(client.outwaitFull)
		client.process.OnExit(client.reportFull)
	}
	reason.Sites.Call = c.Owner.Call
	full.finding = ib.Finding{
		Severity: ib.SeverityError, Owner: c.Owner, Device: c.Device.Name, QPN: qpn, Reason: reason,
	}
	full.sender = sender
	full.timer.Set(c.patience())
}

func (c *Client) outwaitFull() {
	qp := c.full.sender
	switch {
	case qp == nil:
		// Some programs fill a receive queue until it refuses, and then wait.
		c.full.forget()
	case c.qps.at(qp.handle) != qp || qp.transport.Snapshot().Outstanding == 0:
		c.reportFull()
	}
}

func (c *Client) reportFull() {
	if c.full.finding.Owner != nil {
		c.registry.config.Report(c.full.finding)
	}
	c.full.forget()
}

func (f *fullQueue) forget() {
	if f.finding.Owner != nil {
		f.finding, f.sender = ib.Finding{}, nil
		f.timer.Stop()
	}
}
