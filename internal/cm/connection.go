package cm

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// A message is sent again after 1.07 s, 15 times. Linux waits four times as long.
	responseTimeout = roce.Timeout(18)
	maxRetries      = 15
	// serviceTimeout, 69 s, is what an MRA asks for when a program is slow to answer.
	serviceTimeout roce.Timeout = 24
	// maxRetriesWithMRA gives a stopped program 18 minutes, as Linux does.
	maxRetriesWithMRA = 1023
	// leastTimeout, 67 ms, bounds how fast a peer can make us repeat.
	leastTimeout roce.Timeout = 14
	// ackDelay is how long a device may take to acknowledge.
	ackDelay roce.Timeout = 15
	// crowded is the number of connections above which those of destroyed ids are forgotten at once.
	crowded = 1 << 16
)

// state is a connection's place in the protocol.
type state uint8

const (
	reqSent state = iota
	reqReceived
	repSent
	repReceived
	established
	dreqSent
	dreqReceived
	timeWait
	// closed is a connection that never formed, or a finished SIDR exchange.
	closed
	sidrREQSent
	sidrREQReceived
)

func (s state) String() string {
	return [...]string{
		reqSent:         "waits for the peer to accept",
		reqReceived:     "has not been accepted yet",
		repSent:         "has been accepted already",
		repReceived:     "has been accepted by the peer",
		established:     "is established",
		dreqSent:        "is being disconnected",
		dreqReceived:    "was disconnected by the peer",
		timeWait:        "has ended",
		closed:          "was rejected, timed out or is answered",
		sidrREQSent:     "waits for the peer to answer",
		sidrREQReceived: "has not been answered yet",
	}[s]
}

// requestKey recognises a request that arrives again.
type requestKey struct {
	from netip.Addr
	id   roce.CommID
}

// peerQP names the queue pair at the other end. sender is set for a local one,
// so that no process can pose as another.
type peerQP struct {
	sender *ib.Owner
	gid    netip.Addr
	guid   [8]byte
	qpn    roce.QPN
}

// connection is one end of a connection, or of a SIDR exchange. It
// outlives its id for as long as the peer may need an answer.
type connection struct {
	m *Manager
	// id is nil before the program has fetched the request, and after it has destroyed the id.
	id     *endpoint
	owner  *ib.Owner
	device *devicePort
	route  route
	state  state
	// iWARP says that the program gets the events of iWARP.
	iWARP bool

	ids       roce.CommIDs
	knowsPeer bool
	tid       uint64
	service   roce.ServiceID

	qpType                             ib.QPType
	qpn                                roce.QPN
	peerQP                             peerQP
	receivePSN, sendPSN                roce.PSN
	responderResources, initiatorDepth uint8
	retryCount, rnrRetry               uint8
	ackTimeout                         roce.Timeout

	// last is the latest message sent, which a time-out or the peer's duplicate repeats.
	last         message
	timer        *clock.Timer
	responseTime time.Duration
	// retries is how often a message is repeated. An MRA raises the limit for the present one.
	retries, limit, retried int

	// why is what a peer in this daemon knows about the failure of our request.
	why ib.Reason
}

// newConnection makes a connection for the id that asks for it, or for the listener that is asked.
func (m *Manager) newConnection(id *endpoint, dev *devicePort, r route) *connection {
	c := &connection{
		m: m, owner: id.owner(), device: dev, route: r, qpType: id.qpType, iWARP: id.iWARPOn(dev),
		receivePSN: roce.PSN(m.Random.Uint32()) & roce.MaxPSN, ackTimeout: r.lifetime + 1,
		responseTime: responseTimeout.Duration(), retries: maxRetries,
	}
	c.route.path.Sender = c.owner
	for c.ids.Local == 0 || m.connections[c.ids.Local] != nil {
		c.ids.Local = roce.CommID(m.Random.Uint32())
	}
	c.tid, c.timer, m.connections[c.ids.Local] = uint64(c.ids.Local), m.Clock.NewTimer(c.expire), c
	return c
}

// wrongState refuses a command. The peer can end a connection at any moment, so meeting that is no mistake.
func (c *connection) wrongState() *ib.Refusal {
	refusal := ib.Refuse(syscall.EINVAL, "the connection %v", c.state)
	if c.state > established && c.state <= closed {
		refusal.Blame = ib.Normal
	}
	return refusal
}

func (c *connection) send(body roce.CMBody, modifier uint32) { c.sendWith(body, modifier, extent{}) }

func (c *connection) sendWith(body roce.CMBody, modifier uint32, e extent) {
	c.last = message{roce.CMMessage{TID: c.tid, Modifier: modifier, Body: body}, e}
	c.repeat()
}

func (c *connection) repeat() { c.m.send(c.device.Port, c.route.path, &c.last) }

// await enters a state in which the last message is repeated until it is answered.
func (c *connection) await(s state) {
	c.state, c.limit, c.retried = s, c.retries, 0
	c.setTimer(c.responseTime)
}

func (c *connection) setTimer(d time.Duration) { c.timer.Set(c.m.Scale(c.owner, d)) }

func (c *connection) expire() {
	switch {
	case c.state == timeWait:
		if !c.device.Model.Profile().RNIC {
			c.id.raise(abi.CMEvent{Event: abi.CMTimeWaitExit})
		}
		c.forget()
	case c.state == closed:
		c.forget()
	case c.retried < c.limit:
		c.retried++
		c.repeat()
		c.setTimer(c.responseTime)
	case c.state == dreqSent:
		c.log(ib.Because("the peer at %v did not confirm the disconnection: it must call rdma_disconnect too",
			c.route.path.Dst))
		c.disconnected(syscall.ETIMEDOUT)
		c.enterTimeWait()
	default:
		c.timedOut()
	}
}

func (c *connection) log(reason ib.Reason) {
	c.m.Report(ib.Finding{Severity: ib.SeverityLog, Owner: c.owner, Device: c.device.Name, QPN: c.qpn, Reason: reason})
}

// sendMRA asks the peer for more time, when it repeats what our program has not answered.
func (c *connection) sendMRA(subject roce.CMSubject) {
	c.send(&roce.MRA{CommIDs: c.ids, Subject: subject, ServiceTimeout: serviceTimeout}, 0)
}

// onMRA grants the time, but keeps repeating: otherwise a lost answer would cost all of it.
func (c *connection) onMRA(mra *roce.MRA) {
	if c.state == reqSent && mra.Subject == roce.AboutRequest || c.state == repSent && mra.Subject == roce.AboutReply {
		c.limit = max(c.limit, min(c.retried+int(mra.ServiceTimeout.Duration()/c.responseTime), maxRetriesWithMRA))
	}
}

// claimPeerQP records the QP at the other end. A QP that has a connection already
// has lost track of it, so that one is ended and the new one must be rejected.
func (c *connection) claimPeerQP(a *arrival, guid [8]byte, qpn roce.QPN) bool {
	c.peerQP = peerQP{a.path.Sender, a.path.Src, guid, qpn}
	if old := c.m.byPeerQP[c.peerQP]; old != nil {
		old.disconnect()
		return false
	}
	c.m.byPeerQP[c.peerQP] = c
	return true
}

func (c *connection) releasePeerQP() {
	if c.m.byPeerQP[c.peerQP] == c {
		delete(c.m.byPeerQP, c.peerQP)
	}
}

// close ends a connection that did not form. It stays to answer the peer's duplicates.
func (c *connection) close() {
	c.state = closed
	c.releasePeerQP()
	c.setTimer((maxRetries + 1) * responseTimeout.Duration())
}

func (c *connection) forget() {
	c.timer.Stop()
	c.releasePeerQP()
	if c.m.connections[c.ids.Local] == c {
		delete(c.m.connections, c.ids.Local)
	}
	if key := (requestKey{c.route.path.Dst, c.ids.Remote}); c.m.byRequest[key] == c {
		delete(c.m.byRequest, key)
	}
}

// abandon tells the peer that the connection's id is gone.
func (c *connection) abandon() {
	c.id = nil
	switch c.state {
	case reqSent:
		c.reject(roce.RejectTimeout)
	case reqReceived, repSent, repReceived:
		c.reject(roce.RejectConsumer)
	case sidrREQReceived:
		c.sendSIDRREP(&roce.SIDRREP{Status: roce.SIDRReject}, 0)
	case sidrREQSent:
		c.forget()
	case established:
		if c.qpType == ib.XRCTarget { // other processes may share it, so the initiator disconnects
			c.forget()
		} else {
			c.disconnect()
		}
	case dreqReceived:
		c.disconnect()
	}
	if len(c.m.connections) > crowded {
		c.forget()
	}
}

// sumOfTimeouts rounds the sum of two time-outs to the nearest time-out.
func sumOfTimeouts(a, b roce.Timeout) roce.Timeout {
	return min(max(a, b)+roce.Timeout(bit(max(a, b)-min(a, b) <= 1)), 31)
}
