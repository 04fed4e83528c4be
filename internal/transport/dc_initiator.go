package transport

import (
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/transport/congestion"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// maxOpenTargets is how many connections an initiator keeps open, so that going back to one costs no exchange.
	maxOpenTargets = 32
	// maxIdle is how long it trusts and keeps a connection without traffic. It is far below minLease.
	maxIdle = time.Second
	// A target that is busy is asked again every busyPause, for busyPatience.
	busyPause    = 50 * time.Millisecond
	busyPatience = 10 * time.Second
)

// dcInitiator points the requester of a DC initiator at one target after another.
// It turns to another only when all earlier requests are complete, so those in flight share one connection.
type dcInitiator struct {
	qp *QP
	// open is in order of use, the latest last.
	open []*dcRoute
	// current is the one that the QP's path, peer, PSNs and congestion controller belong to, or nil.
	current *dcRoute
	timer   *clock.Timer
}

// dcAddress is a target as a request names it.
type dcAddress struct {
	target roce.QPN
	key    roce.DCKey
	ib.Address
}

func dcAddressOf(w *WQE) dcAddress {
	detail := w.More()
	return dcAddress{detail.DestQP & qpnMask, detail.DCKey, detail.Address}
}

// dcRoute is a connection as its initiator keeps it.
type dcRoute struct {
	to   dcAddress
	path link.Path
	// number is that of the attempt, until the target has accepted.
	number   roce.DCConnection
	accepted bool
	// heardAt is when the target last answered, or when the attempt began.
	heardAt clock.Time
	// rejection is the last that the target sent, or 0.
	rejection roce.DCCause

	// The rest is the requester's state, which is kept here while the route is not current.
	psn        roce.PSN
	readChunk  sequence
	congestion congestion.Controller
	roundTrip  congestion.RoundTrip
}

func newDCInitiator(qp *QP) *dcInitiator {
	d := &dcInitiator{qp: qp}
	d.timer = qp.shared.config.Clock.NewTimer(d.closeIdle)
	return d
}

func (d *dcInitiator) idle(r *dcRoute) bool {
	sends := &d.qp.outstanding
	begun := sends.head != nil && sends.head.started && !sends.head.local()
	underWay := r == d.current && (!r.accepted || begun)
	return !underWay && d.qp.now().Sub(r.heardAt) >= maxIdle
}

// reaches reports whether a request can start on the present connection.
func (d *dcInitiator) reaches(w *WQE) bool {
	r := d.current
	return r != nil && r.accepted && r.to == dcAddressOf(w) && !d.idle(r)
}

// redirect works towards a connection for the next request, and reports whether the requester can go on.
func (d *dcInitiator) redirect() bool {
	qp := d.qp
	w := qp.outstanding.cursor
	if w == nil || w != qp.outstanding.head {
		return false
	}
	to := dcAddressOf(w)
	i := slices.IndexFunc(d.open, func(r *dcRoute) bool { return r.to == to })
	if i >= 0 && !d.idle(d.open[i]) {
		r := d.open[i]
		d.open = append(slices.Delete(d.open, i, i+1), r)
		d.enter(r)
	} else if refusal := d.begin(to); refusal != nil {
		w.Fail(ib.LocalQPError, refusal.Reason.WithID(ib.IDBadAddress))
		return true
	}
	if !d.current.accepted && !qp.retransmitter.timer.Pending() {
		connect := roce.DCMessage{Key: to.key, Reads: qp.attr.MaxReads, Lease: uint16(d.lease() / time.Second)}
		qp.engine.dc.post(qp.letter(roce.DCConnect, qp.outstanding.psn(w.first), connect))
		qp.retransmitter.arm()
	}
	return d.current.accepted
}

// lease returns how long a target must wait for the initiator: until all retries of a request have run out.
func (d *dcInitiator) lease() time.Duration {
	const longestTimeout = 4 // times its nominal length, by the specification
	attr := &d.qp.attr
	if attr.Timeout == 0 {
		return maxLease
	}
	timeout := min(d.qp.shared.Scale(d.qp.Owner, timeoutUnit<<attr.Timeout), maxLease)
	return min(minLease+time.Duration(attr.RetryCount+1)*longestTimeout*timeout, maxLease)
}

// begin makes a new route current.
func (d *dcInitiator) begin(to dcAddress) *ib.Refusal {
	qp := d.qp
	path, refusal := qp.Port.Resolve(&to.Address)
	if refusal != nil {
		return refusal
	}
	path.Sender, path.SenderQP, path.SrcPort = qp.Owner, qp.QPN, roce.SourcePort(path.FlowLabel, qp.QPN, to.target)
	path.EnableECN()
	// A target takes a new connection for the end of that initiator's earlier ones.
	d.closeIf(func(r *dcRoute) bool {
		return r.to.target == to.target && (path.DLID != 0 || r.path.Dst == path.Dst) && r.path.DLID == path.DLID
	})
	if len(d.open) == maxOpenTargets {
		oldest := d.open[0]
		d.closeIf(func(r *dcRoute) bool { return r == oldest })
	}
	r := &dcRoute{
		to: to, path: path, number: qp.engine.dc.newNumber(), heardAt: qp.now(),
		psn: qp.outstanding.psn(qp.outstanding.next), congestion: congestion.Unlimited{},
	}
	d.open = append(d.open, r)
	d.enter(r)
	qp.pace()
	if !d.timer.Pending() {
		d.timer.Set(dcTick)
	}
	return nil
}

// enter makes a route current.
func (d *dcInitiator) enter(r *dcRoute) {
	if r == d.current {
		return
	}
	d.leave()
	qp, sends := d.qp, &d.qp.outstanding
	d.current = r
	qp.path, qp.attr.Address, qp.attr.DestQPN, qp.connection = r.path, r.to.Address, r.to.target, r.number
	sends.firstPSN, sends.readChunk = (r.psn-roce.PSN(sends.next))&roce.MaxPSN, r.readChunk
	qp.congestion = r.congestion
	qp.retransmitter.start(r.congestion, r.roundTrip)
}

// leave gives the current route its state back.
func (d *dcInitiator) leave() {
	qp, sends, r := d.qp, &d.qp.outstanding, d.current
	if r == nil {
		return
	}
	r.psn, r.readChunk = sends.psn(sends.next), sends.readChunk
	r.congestion, r.roundTrip = qp.congestion, qp.retransmitter.roundTrip
	d.current, qp.congestion = nil, congestion.Unlimited{}
	qp.retransmitter.start(qp.congestion, congestion.RoundTrip{})
}

// closeIf ends some of the connections. A target that does not hear of it waits for the end of the lease.
func (d *dcInitiator) closeIf(chosen func(*dcRoute) bool) {
	d.open = slices.DeleteFunc(d.open, func(r *dcRoute) bool {
		if !chosen(r) {
			return false
		}
		if r == d.current {
			d.leave()
		}
		r.congestion.Close()
		r.roundTrip.Close()
		if r.accepted {
			d.qp.engine.dc.post(&dcLetter{port: d.qp.Port, path: r.path, packet: roce.Packet{
				Opcode: roce.DC.Opcode(roce.DCDisconnect), DestQP: r.to.target, PSN: r.psn, Connection: r.number,
			}})
		}
		return true
	})
}

func (d *dcInitiator) closeIdle() {
	d.closeIf(d.idle)
	if len(d.open) > 0 {
		d.timer.Set(dcTick)
	}
}

func (d *dcInitiator) closeAll() {
	d.closeIf(func(*dcRoute) bool { return true })
	d.timer.Stop()
}

// take serves a run of packets that share a connection's number.
func (d *dcInitiator) take(from *link.Path, run []roce.Packet) (link.Drop, bool) {
	qp, r, first := d.qp, d.current, &run[0]
	switch {
	case !first.Opcode.IsResponse():
		return link.DropOpcode, false
	case isDCMessage(first.Opcode):
		return d.takeMessage(from, first)
	case r == nil || !r.accepted || first.Connection != r.number:
		return link.DropSequence, false
	case !qp.isPeer(from):
		return link.DropWrongSource, false
	}
	r.heardAt = qp.now()
	qp.deliver(from, run)
	return 0, true
}

// takeMessage serves an accept or a reject.
func (d *dcInitiator) takeMessage(from *link.Path, p *roce.Packet) (link.Drop, bool) {
	var m roce.DCMessage
	if m.Decode(p.Payload) != nil {
		return link.DropLength, false
	}
	i := slices.IndexFunc(d.open, func(r *dcRoute) bool {
		return r.number == p.Connection && r.to.target == m.Source && d.qp.comesFrom(from, &r.path)
	})
	if i < 0 {
		return link.DropSequence, false
	}
	switch qp, r := d.qp, d.open[i]; {
	case p.Opcode.Operation() == roce.DCReject:
		r.rejection = m.Cause
		if !r.accepted {
			d.takeRejection(r)
		}
	case !r.accepted && m.Version == roce.DCVersion1:
		r.number, r.accepted, r.heardAt, r.rejection = m.Connection, true, qp.now(), 0
		qp.connection = r.number
		qp.retransmitter.timer.Clear()
		qp.retransmitter.renew()
		qp.blocked = true
		qp.unblock()
	}
	return 0, true
}

// takeRejection acts on the answer to a connect. Only the current route can be waiting for one.
func (d *dcInitiator) takeRejection(r *dcRoute) {
	qp := d.qp
	switch w := qp.outstanding.head; {
	case r.rejection == roce.DCWrongKey:
		w.Fail(ib.RemoteAccessError, r.explainRejection())
	case r.rejection == roce.DCBusy && qp.now().Sub(r.heardAt) < busyPatience:
		qp.retransmitter.pause(busyPause)
	case r.rejection != roce.DCNoTarget:
		w.Fail(ib.RetryExceeded, r.explainRejection())
	}
	qp.retire()
}

func (r *dcRoute) explainRejection() ib.Reason {
	target, at := r.to.target, place(r.path.Dst, r.path.DLID)
	switch r.rejection {
	case roce.DCNoTarget:
		return because(ib.IDWrongPeer, "%s answers that it has no DC target %#x, or has it no longer", at, target).
			Hint("Check the DCT number and the address, and that the peer keeps its target until all have finished.")
	case roce.DCWrongKey:
		return because(ib.IDWrongPeer, "the DC key %#x is not that of DC target %#x at %s", r.to.key, target, at).
			Hint("Pass the dct_access_key that the target was created with.")
	case roce.DCBusy:
		return because(ib.IDOverLimit, "DC target %#x at %s has had %d initiators at once, which is the limit, for %v",
			target, at, maxConnections, busyPatience).Hint("Use fewer initiators, or more targets.")
	case roce.DCExpired:
		return because(ib.IDNoAnswer, "DC target %#x at %s heard nothing for so long that it dropped the connection",
			target, at).Hint("Look at the fault rules, and at whether a daemon was stopped.")
	}
	return because(ib.IDUnsupported, "%s does not speak version %d of rxed's DC packets", at, roce.DCVersion1).
		Hint("Run one release of rxed at both ends.")
}

// explainSilence is for a target that can be reached, as far as this daemon knows.
func (d *dcInitiator) explainSilence() ib.Reason {
	qp := d.qp
	switch {
	case d.current.rejection != 0:
		return d.current.explainRejection()
	case qp.localPeer() == nil:
		return because(ib.IDNoAnswer, "DC target %#x at %v did not answer", qp.attr.DestQPN, qp.path.Dst).
			Hint("Check that the peer is running, and that UDP port 4791 is open. " +
				"It must be rxed too: its DC packets are its own.")
	}
	return because(ib.IDNoAnswer, "DC target %#x is ready, so packets or their answers were lost %d times in a row",
		qp.attr.DestQPN, qp.attr.RetryCount+1).Hint("Look at the fault rules, or raise timeout and retry_cnt.")
}
