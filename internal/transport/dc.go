package transport

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// The dynamically connected service is RC between an initiator and a responder that its target makes on demand.
// This file has the exchange that opens and closes such connections.
//
// No request is carried out twice, because a connection's number is never given out again, and a request that has
// been sent is never moved to another connection. If the target has lost the connection, the request fails.

const (
	// dcTick is how often both ends look for idle connections.
	dcTick = time.Second
	// maxDCAnswers bounds the queue of messages, as far as packets can fill it.
	maxDCAnswers = 4096
)

// dcExchange is what the DC QPs of an engine share.
type dcExchange struct {
	// outbox waits for [Engine.Settle], since most messages arise while a packet is being received.
	outbox fifo.Queue[dcLetter]
	last   roce.DCConnection
}

// dcLetter is a message of the exchange, with its way.
type dcLetter struct {
	port *link.Port
	path link.Path
	// packet lacks its payload, which is the message.
	packet  roce.Packet
	message roce.DCMessage
}

// newDCExchange starts the numbers at random, so that those of a daemon that has ended mean nothing to the next.
func newDCExchange(seed [32]byte) dcExchange {
	slices.Reverse(seed[:]) // which keeps them apart from the keys
	return dcExchange{last: roce.DCConnection(rand.NewChaCha8(seed).Uint64())}
}

// newNumber returns a number for a connection, or for an attempt to open one.
func (x *dcExchange) newNumber() roce.DCConnection {
	x.last++
	return x.last
}

func (x *dcExchange) post(l *dcLetter) {
	l.packet.PKey, l.message.Version, l.message.Source = roce.DefaultPKey, roce.DCVersion1, l.path.SenderQP
	x.outbox.Push(*l)
}

// answer posts a letter that a packet has asked for. If there is no room, its sender will ask again.
func (x *dcExchange) answer(l *dcLetter) {
	if x.outbox.Len() < maxDCAnswers {
		x.post(l)
	}
}

func (x *dcExchange) flush(fabric *link.Fabric) {
	for x.outbox.Len() > 0 {
		l := x.outbox.Pop()
		l.packet.Payload = l.message.Append(nil)
		fabric.Send(l.port, &l.path, []roce.Packet{l.packet})
	}
}

// isDCMessage reports whether a packet belongs to the exchange, and not to a connection's traffic.
func isDCMessage(o roce.Opcode) bool {
	return roce.DC.Opcode(roce.DCConnect) <= o && o <= roce.DC.Opcode(roce.DCDisconnect)
}

// returnPath leads from a QP back to the one whose packet came by a path.
func returnPath(from *link.Path, qpn, initiator roce.QPN) link.Path {
	const hopLimit = 64
	return link.Path{
		Src: from.Dst, Dst: from.Src, SLID: from.DLID, DLID: from.SLID, GIDType: from.GIDType, VLAN: from.VLAN,
		FlowLabel: from.FlowLabel, TrafficClass: from.TrafficClass, SL: from.SL, HopLimit: hopLimit,
		SrcPort: roce.SourcePort(from.FlowLabel, qpn, initiator), SenderQP: qpn,
	}
}

// rejectConnect answers a connect, whose message is m, with a cause.
func (x *dcExchange) rejectConnect(at *link.Port, from *link.Path, p *roce.Packet, m *roce.DCMessage, c roce.DCCause) {
	path := returnPath(from, p.DestQP, m.Source)
	path.Addressee = from.Sender
	x.answer(&dcLetter{at, path, roce.Packet{
		Opcode: roce.DC.Opcode(roce.DCReject), DestQP: m.Source, PSN: p.PSN, Connection: p.Connection,
	}, roce.DCMessage{Cause: c}})
}

// rejectStray answers a connect that has reached a port of this daemon, and no target there.
// The initiator goes on trying, as hardware would, but can then say why it failed.
func (e *Engine) rejectStray(via *link.Port, from *link.Path, p *roce.Packet) {
	var m roce.DCMessage
	if m.Decode(p.Payload) != nil || from.Src.IsMulticast() {
		return
	}
	if port := e.config.Fabric.Reached(via, from); port != nil && port.Up() {
		e.dc.rejectConnect(port, from, p, &m, roce.DCNoTarget)
	}
}

// letter returns a message for the other end of the QP's present connection.
func (qp *QP) letter(operation roce.Operation, psn roce.PSN, m roce.DCMessage) *dcLetter {
	return &dcLetter{qp.Port, qp.path, roce.Packet{
		Opcode: roce.DC.Opcode(operation), DestQP: qp.attr.DestQPN, PSN: psn, Connection: qp.connection,
	}, m}
}

// closeConnections ends all those of a DC QP that stops working.
func (qp *QP) closeConnections() {
	switch {
	case qp.initiator != nil:
		qp.initiator.closeAll()
	case qp.target != nil:
		qp.target.closeAll()
	}
}
