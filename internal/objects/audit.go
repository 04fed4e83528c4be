package objects

import (
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// auditedCQ stands between the transport and a completion ring under --strict.
// With its auditedQPs, it keeps the accounts that a NIC's limits depend on.
type auditedCQ struct {
	device.CQ
	context *Context
	// counter is nil unless the ring shows a completion as polled before the program can act on it.
	counter device.PollCounter
	senders map[roce.QPN]*auditedQP
	written uint64
	// latest holds the last completions, at least all that are unpolled.
	latest fifo.Queue[writtenCompletion]
	// owed is at most the number of completions that posted requests will bring.
	owed  uint32
	noted bool
}

func (c *Context) auditCQ(ring device.CQ, extended bool) device.CQ {
	if !c.Owner.Strict() {
		return ring
	}
	cq := &auditedCQ{CQ: ring, context: c, senders: map[roce.QPN]*auditedQP{}}
	// Extended polling tells the device nothing until ibv_end_poll.
	if !extended {
		cq.counter, _ = ring.(device.PollCounter)
	}
	return cq
}

func (cq *auditedCQ) Push(c *ib.Completion) bool {
	if !cq.CQ.Push(c) {
		return false
	}
	cq.written++
	cq.remember(c)
	if qp := cq.senders[c.QPN]; qp != nil && !c.Receive {
		qp.completed(c.Status)
	}
	return true
}

// Substitute implements [transport.Substituter].
func (cq *auditedCQ) Substitute(c *ib.Completion) ib.Status {
	if ring, ok := cq.CQ.(transport.Substituter); ok {
		return ring.Substitute(c)
	}
	return c.Status
}

// polled returns at least the number of completions that the program has polled.
func (cq *auditedCQ) polled() uint64 {
	if cq.counter == nil {
		return cq.written
	}
	return cq.written - min(uint64(cq.counter.Unpolled()), cq.written)
}

func (cq *auditedCQ) owe(qpn roce.QPN, more uint32) {
	cq.owed += more
	if cq.noted || cq.owed <= cq.Depth() {
		return
	}
	cq.noted = true
	cq.context.report(ib.SeverityNote, qpn,
		ib.Because("a CQ of depth %d is owed %d completions or more, so a burst or a flush can overrun it",
			cq.Depth(), cq.owed).WithID(ib.IDSmallCQ).Hint("Make the CQ as deep as all the queues that use it."))
}

// auditedQP stands between the transport and a QP's rings under --strict.
type auditedQP struct {
	device.QP
	qpn               roce.QPN
	signalAll         bool
	srq               *transport.SRQ
	sendCQ, receiveCQ *auditedCQ
	accounts
}

// accounts numbers a QP's sends from 1.
type accounts struct {
	// On a NIC, the sends after freed and up to fetched would hold slots.
	fetched, freed uint64
	// signalled holds the sends whose completions are to come, and unpolled those whose completions have.
	signalled fifo.Queue[uint64]
	unpolled  fifo.Queue[completedSend]
	// excused is set once the QP has failed, or has been reported.
	excused bool

	// taken counts the receives, and waiting is at most how many more are posted.
	taken, waiting uint32
}

// completedSend is a send whose completion has a place in the CQ's count.
type completedSend struct{ send, place uint64 }

func auditQP(rings device.QP, config *transport.QPConfig) device.QP {
	sendCQ, audited := config.SendCQ.Ring.(*auditedCQ)
	if !audited {
		return rings
	}
	qp := &auditedQP{QP: rings, qpn: config.QPN, signalAll: config.SignalAll, sendCQ: sendCQ, receiveCQ: sendCQ}
	qp.srq = config.SRQ
	sendCQ.context.noteUndrained(qp.srq)
	if config.ReceiveCQ != nil {
		qp.receiveCQ, _ = config.ReceiveCQ.Ring.(*auditedCQ)
	}
	sendCQ.senders[qp.qpn] = qp
	return qp
}

func (qp *auditedQP) NextSend(r *ib.SendRequest) bool {
	if !qp.QP.NextSend(r) {
		return false
	}
	if qp.excused {
		return true
	}
	qp.fetched++
	polled := qp.sendCQ.polled()
	for qp.unpolled.Len() > 0 && qp.unpolled.At(0).place <= polled {
		qp.freed = qp.unpolled.Pop().send
	}
	// The transport reports a queue that holds nothing signalled.
	depth := qp.Capacities().SendDepth
	if qp.fetched-qp.freed > uint64(depth) && qp.signalled.Len()+qp.unpolled.Len() > 0 {
		qp.excuse()
		qp.sendCQ.context.report(ib.SeverityStrict, qp.qpn,
			ib.Because("a send was posted while the %d before it, the whole of max_send_wr, held their slots: "+
				"a NIC frees those only when a completion is polled", depth).WithID(ib.IDSendQueueOverflow).
				Hint("Count a slot as free only after polling its completion, or a later one, from the send CQ."))
	} else if r.Signaled || qp.signalAll {
		qp.signalled.Push(qp.fetched)
		qp.sendCQ.owe(qp.qpn, 1)
	}
	return true
}

func (qp *auditedQP) completed(status ib.Status) {
	if status != ib.Success {
		qp.excuse()
	} else if qp.signalled.Len() > 0 {
		qp.unpolled.Push(completedSend{qp.signalled.Pop(), qp.sendCQ.written})
		qp.sendCQ.owed--
	}
}

// excuse ends the accounts of sends until the next reset.
func (qp *auditedQP) excuse() {
	qp.sendCQ.owed -= uint32(qp.signalled.Len())
	qp.accounts = accounts{excused: true, taken: qp.taken, waiting: qp.waiting}
}

func (qp *auditedQP) NextReceive(r *ib.ReceiveRequest) bool {
	if !qp.QP.NextReceive(r) {
		return false
	}
	qp.taken++
	waiting := max(qp.waiting, 1) - 1
	// Counting costs reads of the ring, so it is done ever more rarely.
	if qp.taken&(qp.taken-1) == 0 {
		_, waiting = qp.Waiting()
	}
	qp.receiveCQ.owed -= qp.waiting
	qp.waiting = waiting
	qp.receiveCQ.owe(qp.qpn, waiting)
	return true
}

func (qp *auditedQP) clear() {
	qp.checkDrained()
	qp.excuse()
	qp.receiveCQ.owed -= qp.waiting
	qp.accounts = accounts{}
}

func (qp *auditedQP) Reset() {
	qp.clear()
	qp.QP.Reset()
}

func (qp *auditedQP) Close() {
	qp.clear()
	delete(qp.sendCQ.senders, qp.qpn)
	qp.QP.Close()
}
