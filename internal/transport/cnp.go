package transport

import (
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// cnpInterval is the least time between two CNPs of a QP.
	cnpInterval = 50 * time.Microsecond
	// cnpTrafficClass is DSCP 48, which switches serve ahead of data. It is not ECN-capable.
	cnpTrafficClass = 48 << 2
)

// notification is a CNP that waits until the burst that called for it has been received.
type notification struct {
	from   *link.Port
	path   link.Path
	packet [1]roce.Packet
}

// answerMarks queues a CNP for the sender of marked packets, unless the QP has just sent one.
func (qp *QP) answerMarks(from *link.Path, run []roce.Packet) {
	qp.Port.Counters.Marked += uint64(len(run))
	back, sender := qp.path, qp.attr.DestQPN
	switch {
	case qp.now() < qp.nextCNP:
		return
	case qp.Type.Connected():
	case run[0].QKey == qp.attr.QKey && !from.Dst.IsMulticast() && !from.Src.IsMulticast():
		back, sender = returnPath(from, qp.QPN, run[0].SrcQP), run[0].SrcQP
		back.Sender = qp.Owner
	default:
		return
	}
	qp.nextCNP, back.TrafficClass = qp.now().Add(cnpInterval), cnpTrafficClass
	cnp := roce.Packet{Opcode: roce.CNP, BECN: true, PKey: roce.DefaultPKey, DestQP: sender}
	qp.engine.notifications.Push(notification{qp.Port, back, [1]roce.Packet{cnp}})
}

// sendCNP sends the oldest of those that wait.
func (e *Engine) sendCNP() {
	n := &e.notifying
	*n = e.notifications.Pop()
	n.from.Counters.CNPsSent++
	e.config.Fabric.Send(n.from, &n.path, n.packet[:])
}

// receiveCNPs slows the QP that a run names, which may be nil.
func receiveCNPs(via *link.Port, path *link.Path, qp *QP, run []roce.Packet) {
	if qp == nil || path.Dst.IsMulticast() || !qp.Port.Accepts(via, path) || !qp.Port.Up() {
		via.Counters.CNPsIgnored += uint64(len(run))
		return
	}
	counters := &qp.Port.Counters
	counters.Received.Count(path, run)
	if qp.slowFor(path) {
		counters.CNPsHandled += uint64(len(run))
	} else {
		counters.CNPsIgnored += uint64(len(run))
	}
}

// slowFor serves a CNP if it comes from the QP's peer, and reports whether it does.
func (qp *QP) slowFor(from *link.Path) bool {
	switch state := qp.attr.State; {
	case !qp.Type.Connected() || state < ib.RTR || state == ib.Error:
		return false
	case qp.target != nil:
		return qp.target.slowResponders(from)
	case !qp.isPeer(from):
		return false
	}
	for i := range qp.throttles {
		qp.throttles[i].Notify(qp.now())
	}
	return true
}
