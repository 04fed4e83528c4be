package transport

import (
	"net/netip"
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// maxConnections bounds what packets can make a target hold. Without its key they make it hold nothing.
	maxConnections = 2048
	// minLease and maxLease bound how long a connection outlives an initiator that has vanished.
	minLease = 30 * time.Second
	maxLease = time.Hour
)

// dcTarget gives each initiator of a DC target a responder of its own.
type dcTarget struct {
	qp          *QP
	connections []*dcConnection
	byNumber    map[roce.DCConnection]*dcConnection
	// byPeer has each initiator's connections, oldest first. Lost and repeated messages leave more than one.
	byPeer map[dcPeer][]*dcConnection
	timer  *clock.Timer
}

// dcPeer tells initiators apart: by LIDs on InfiniBand, and else by addresses.
type dcPeer struct {
	qpn        roce.QPN
	src, dst   netip.Addr
	slid, dlid uint16
}

func dcPeerOf(from *link.Path, qpn roce.QPN) dcPeer {
	if from.DLID != 0 {
		return dcPeer{qpn: qpn, slid: from.SLID, dlid: from.DLID}
	}
	return dcPeer{qpn: qpn, src: from.Src, dst: from.Dst}
}

// dcConnection is a connection as its target keeps it.
type dcConnection struct {
	// QP has the target's number, PD, SRQ and CQ. Only the target knows of it, and its failure is its own.
	*QP
	peer    dcPeer
	attempt roce.DCConnection
	// used says that a request has come, so the initiator has heard the accept.
	used bool
	// silence is counted in ticks, so that it does not grow while the daemon is stopped.
	silence, lease time.Duration
	// index is its place in the target's connections.
	index int
}

func newDCTarget(qp *QP) *dcTarget {
	t := &dcTarget{qp: qp, byNumber: map[roce.DCConnection]*dcConnection{}, byPeer: map[dcPeer][]*dcConnection{}}
	t.timer = qp.shared.config.Clock.NewTimer(t.expire)
	return t
}

// take serves a run of packets that share a connection's number.
func (t *dcTarget) take(from *link.Path, run []roce.Packet) (link.Drop, bool) {
	first := &run[0]
	c := t.byNumber[first.Connection]
	switch operation := first.Opcode.Operation(); {
	case first.Opcode.IsResponse():
		return link.DropOpcode, false
	case operation == roce.DCConnect:
		t.takeConnect(from, first)
		return 0, true
	case c == nil:
		return link.DropQPState, false
	case !c.isPeer(from):
		return link.DropWrongSource, false
	case operation == roce.DCDisconnect:
		t.close(c)
		return 0, true
	case c.attr.State == ib.Error:
		return link.DropQPState, false
	}
	for !c.used && t.byPeer[c.peer][0] != c {
		t.close(t.byPeer[c.peer][0]) // which the initiator had left before it asked for this one
		if t.qp.attr.State == ib.Error {
			return link.DropQPState, false // the aborted receive overran the CQ
		}
	}
	c.used, c.silence = true, 0
	c.deliver(from, run)
	if c.lastError.Text != "" {
		t.qp.lastError = c.lastError
	}
	return 0, true
}

func (t *dcTarget) takeConnect(from *link.Path, p *roce.Packet) {
	qp := t.qp
	var m roce.DCMessage
	err := m.Decode(p.Payload)
	reject := func(cause roce.DCCause, drop link.Drop) {
		qp.Port.Counters.Drops[drop]++
		qp.engine.dc.rejectConnect(qp.Port, from, p, &m, cause)
	}
	// A connection that has been used is never granted again: its PSNs have moved on.
	peer := dcPeerOf(from, m.Source)
	repeated := slices.IndexFunc(t.byPeer[peer], func(c *dcConnection) bool {
		return c.attempt == p.Connection && !c.used
	})
	switch {
	case err != nil:
		qp.Port.Counters.Drops[link.DropLength]++
	case from.Src.IsMulticast():
		qp.Port.Counters.Drops[link.DropWrongSource]++
	case m.Version != roce.DCVersion1:
		reject(roce.DCWrongVersion, link.DropOpcode)
	case m.Key != qp.DCKey:
		qp.lastError = because(ib.IDWrongPeer, "QP %#x at %s was refused, since its DC key is %#x",
			m.Source, place(from.Src, from.SLID), m.Key)
		reject(roce.DCWrongKey, link.DropAccess)
	case repeated >= 0:
		t.accept(t.byPeer[peer][repeated])
	case len(t.connections) == maxConnections:
		reject(roce.DCBusy, link.DropOverflow)
	default:
		t.accept(t.open(from, p, &m))
	}
}

func (t *dcTarget) accept(c *dcConnection) {
	c.silence = 0
	l := c.letter(roce.DCAccept, c.attr.ReceivePSN, roce.DCMessage{Connection: c.connection})
	l.packet.Connection = c.attempt
	c.engine.dc.answer(l)
}

// open makes the responder for a connect, whose message is m.
func (t *dcTarget) open(from *link.Path, p *roce.Packet, m *roce.DCMessage) *dcConnection {
	config := t.qp.QPConfig
	config.Raise, config.Changed = func(ib.Event) {}, func(ib.QPState) {}
	qp := t.qp.engine.newQP(config)
	qp.hidden, qp.connection = true, qp.engine.dc.newNumber()
	qp.attr, qp.mtu, qp.path = t.qp.attr, t.qp.mtu, returnPath(from, qp.QPN, m.Source)
	qp.attr.DestQPN, qp.attr.ReceivePSN, qp.attr.MaxDestReads = m.Source, p.PSN, m.Reads
	qp.path.Sender, qp.responder.expected = qp.Owner, p.PSN
	qp.path.EnableECN()

	c := &dcConnection{
		QP: qp, peer: dcPeerOf(from, m.Source), attempt: p.Connection, index: len(t.connections),
		lease: min(max(time.Duration(m.Lease)*time.Second, minLease), maxLease),
	}
	t.connections, t.byNumber[c.connection] = append(t.connections, c), c
	t.byPeer[c.peer] = append(t.byPeer[c.peer], c)
	qp.Port.Counters.DCConnects++
	if !t.timer.Pending() {
		t.timer.Set(dcTick)
	}
	return c
}

func (t *dcTarget) close(c *dcConnection) {
	last := t.connections[len(t.connections)-1]
	t.connections[c.index], last.index = last, c.index
	t.connections = slices.Delete(t.connections, len(t.connections)-1, len(t.connections))
	delete(t.byNumber, c.connection)
	t.byPeer[c.peer] = slices.DeleteFunc(t.byPeer[c.peer], func(other *dcConnection) bool { return other == c })
	if len(t.byPeer[c.peer]) == 0 {
		delete(t.byPeer, c.peer)
	}
	t.qp.totals.add(c.totals)
	c.responder.replies.clear()
	c.enterError()
	c.resumeTimer.Stop()
	c.storeTimer.Stop()
	c.watch.notice(Incident{Kind: ConnectionClosed})
}

// dismiss closes a connection that its initiator may still want, and tells it why.
func (t *dcTarget) dismiss(c *dcConnection, cause roce.DCCause) {
	c.engine.dc.post(c.letter(roce.DCReject, c.responder.expected, roce.DCMessage{Cause: cause}))
	t.close(c)
}

// expire closes the connections whose leases have run out.
func (t *dcTarget) expire() {
	// Closing one may overrun the CQ, and so close all.
	for i := len(t.connections) - 1; i >= 0 && i < len(t.connections); i-- {
		c := t.connections[i]
		if !c.responder.busy() {
			c.silence += dcTick
		}
		if c.silence > c.lease {
			t.dismiss(c, roce.DCExpired)
		}
	}
	if len(t.connections) > 0 {
		t.timer.Set(dcTick)
	}
}

func (t *dcTarget) closeAll() {
	for len(t.connections) > 0 {
		t.dismiss(t.connections[len(t.connections)-1], roce.DCNoTarget)
	}
	t.timer.Stop()
}

// slowResponders serves a CNP, which does not name a connection, and reports whether its sender has any.
func (t *dcTarget) slowResponders(from *link.Path) (found bool) {
	for _, c := range t.connections {
		found = c.slowFor(from) || found
	}
	return found
}

// responderOf returns the responder of an initiator's present connection, or else the target itself.
func (t *dcTarget) responderOf(initiator *QP) *QP {
	if c := t.byNumber[initiator.connection]; c != nil && c.attr.DestQPN == initiator.QPN {
		return c.QP
	}
	return t.qp
}

// abortReceive gives back the receive of a message that a connection will never finish.
func (qp *QP) abortReceive() {
	if r := &qp.responder.receiver; r.held {
		r.fail(&refusal{status: ib.RemoteAborted})
	}
}
