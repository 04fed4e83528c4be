package cm

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// request is a connection that waits in its listener's backlog. It gets an id when the program fetches it.
type request struct {
	connection    *connection
	local, remote sockaddr.Addr
}

// targets holds the QP type that serves each requested transport.
var targets = map[roce.CMTransport]ib.QPType{
	roce.CMTransportRC: ib.RC, roce.CMTransportUC: ib.UC, roce.CMTransportXRC: ib.XRCTarget,
}

// explain gives a requester in this daemon the cause of its failure.
func (m *Manager) explain(a *arrival, requester roce.CommID, why ib.Reason) {
	if c := m.connections[requester]; c != nil && c.owner == a.path.Sender {
		c.why = why
	}
}

// repeated answers a request that has arrived before, and reports whether it has.
func (m *Manager) repeated(a *arrival, requester roce.CommID) bool {
	c := m.byRequest[requestKey{a.path.Src, requester}]
	if c == nil {
		return false
	}
	switch {
	case c.state == reqReceived:
		c.sendMRA(roce.AboutRequest)
	case c.state == repSent, c.state == closed && c.last.Body != nil:
		c.repeat()
	}
	return true
}

// full reports whether the listener's backlog has no room. The request is then dropped, and its sender repeats it.
func (o *offer) full() bool { return o.listener.waiting >= o.listener.backlog }

func (o *offer) explainFull(a *arrival, requester roce.CommID) {
	l := o.listener
	why := ib.Because("the backlog of %s, %d requests, was full", l.owner().Process(), l.backlog)
	l.manager().explain(a, requester,
		why.Hint("Fetch connection requests sooner, or give rdma_listen a larger backlog."))
}

// reportLimit tells a listener that has too many ids of the request that it has lost.
func (o *offer) reportLimit() {
	l := o.listener
	refusal := l.channel.client.roomForID()
	l.manager().Report(ib.Finding{
		Severity: ib.SeverityError, Owner: l.owner(), Device: o.device.Name,
		Reason: ib.Because("a connection request was rejected: %s", refusal.Text).
			Hint(refusal.Remedy).WithID(refusal.ID),
	})
}

func (o *offer) newConnection(a *arrival, requester roce.CommID, r route) *connection {
	m := o.listener.manager()
	c := m.newConnection(o.listener, o.device, r)
	c.ids.Remote, c.knowsPeer, c.tid = requester, true, a.TID
	m.byRequest[requestKey{a.path.Src, requester}] = c
	return c
}

func (o *offer) enqueue(c *connection, e abi.CMEvent) {
	l := o.listener
	l.waiting++
	l.channel.client.requests++
	e.UID = l.uid
	l.channel.push(&event{CMEvent: e, id: l, request: &request{c, o.local, o.remote}})
}

func (id *endpoint) dequeueRequest() {
	id.waiting--
	id.channel.client.requests--
}

// adopt makes the id for a request of this listener.
func (id *endpoint) adopt(r *request) *endpoint {
	id.dequeueRequest()
	m, c := id.manager(), r.connection
	child := id.channel.newID(id.space, c.qpType)
	child.state, child.device, child.route, child.local, child.remote = connecting, c.device, c.route, r.local, r.remote
	child.connection, c.id = c, child
	child.countAccepted(id.holds)
	at := c.device.Port.IndexOf(r.local.IP)
	if at >= 0 && r.local.IP.Is6() && r.local.IP.IsLinkLocalUnicast() && m.InterfaceIndex != nil {
		scope := m.InterfaceIndex(c.device.Port.GIDs()[at].Interface)
		child.local.Scope, child.remote.Scope = scope, scope
	}
	return child
}

func (m *Manager) onREQ(a *arrival, req *roce.REQ) {
	if m.repeated(a, req.Local) {
		return
	}
	o, reason, why := m.screen(a, req)
	if reason == roce.RejectNoListener && m.park(a, req) {
		return
	}
	m.unpark(requestKey{a.path.Src, req.Local})
	if reason != 0 {
		m.explain(a, req.Local, why)
		m.answer(a, &roce.REJ{CommIDs: roce.CommIDs{Remote: req.Local}, Subject: roce.AboutRequest, Reason: reason})
		return
	}
	if o.full() {
		o.explainFull(a, req.Local)
		return
	}
	r := route{path: a.returnPath(), mtu: ib.MTU(req.MTU), lifetime: max(req.Primary.AckTimeout, 1) - 1}
	r.path.FlowLabel, r.path.TrafficClass, r.path.SL = req.Primary.FlowLabel, req.Primary.TrafficClass, req.Primary.SL
	c := o.newConnection(a, req.Local, r)
	c.state, c.qpType = reqReceived, targets[req.Transport]
	if !c.claimPeerQP(a, req.GUID, req.QPN) {
		m.explain(a, req.Local, ib.Because("QP %#x still had a connection, which has now been ended", req.QPN).
			Hint("Give each connection a QP of its own, and disconnect before using one again."))
		c.reject(roce.RejectStale)
		c.abandon()
		return
	}
	c.responseTime, c.retries = max(req.LocalTimeout, leastTimeout).Duration(), int(req.MaxRetries)
	c.sendPSN, c.retryCount, c.rnrRetry = req.StartingPSN, req.RetryCount, req.RNRRetry
	c.responderResources, c.initiatorDepth = req.InitiatorDepth, req.ResponderResources
	param := abi.CMConnParam{
		QPNum: uint32(req.QPN), ResponderResources: c.responderResources, InitiatorDepth: c.initiatorDepth,
		SRQ: bit(req.SRQ), FlowControl: bit(req.FlowControl), RetryCount: req.RetryCount, RNRRetryCount: req.RNRRetry,
	}
	if c.iWARP && a.stated {
		param = c.offerDepths()
	}
	e := connectionEvent(abi.CMConnectRequest, param, c.unpack(o.data, a.extent))
	e.ECE = abi.ECE{VendorID: req.VendorID, AttrMod: a.Modifier}
	o.enqueue(c, e)
}

// screen finds the listener of a request, or the reason to reject it.
func (m *Manager) screen(a *arrival, req *roce.REQ) (offer, roce.RejectReason, ib.Reason) {
	o, ok := m.findListener(a, req.Service, req.PrivateData[:])
	if !ok {
		return o, roce.RejectNoListener, m.whyNoListener(req.Service, a.path.Sender)
	}
	qpType, mtu := targets[req.Transport], ib.MTU(req.MTU)
	switch {
	case qpType == 0 || qpType != o.listener.qpType && o.listener.qpType != 0:
		return o, roce.RejectTransport, ib.Because("%s listens for %v", o.listener.owner().Process(), o.listener.qpType)
	case ib.GID(req.Primary.RemoteGID) != a.path.Dst || ib.GID(req.Primary.LocalGID) != a.path.Src:
		return o, roce.RejectGID, ib.Reason{}
	case mtu < ib.MTU256 || mtu > o.device.Port.MTU():
		return o, roce.RejectMTU, ib.Because("the MTU of %s is %d", o.device.Name, o.device.Port.MTU().Bytes())
	}
	if o.listener.channel.client.roomForID() != nil {
		o.reportLimit()
		return o, roce.RejectNoResources, ib.Because("%s has too many ids", o.listener.owner().Process())
	}
	return o, 0, ib.Reason{}
}

func (m *Manager) onSIDRREQ(a *arrival, req *roce.SIDRREQ) {
	if m.repeated(a, req.Request) {
		return
	}
	refuse := func(status roce.SIDRStatus) {
		m.answer(a, &roce.SIDRREP{Request: req.Request, Service: req.Service, Status: status})
	}
	o, ok := m.findListener(a, req.Service, req.PrivateData[:])
	switch {
	case !ok:
		m.explain(a, req.Request, m.whyNoListener(req.Service, a.path.Sender))
		refuse(roce.SIDRUnsupported)
	case o.listener.qpType != ib.UD:
		refuse(roce.SIDRReject)
	case o.listener.channel.client.roomForID() != nil:
		o.reportLimit()
		refuse(roce.SIDRReject)
	case o.full():
		o.explainFull(a, req.Request)
	default:
		c := o.newConnection(a, req.Request,
			route{path: a.returnPath(), mtu: o.device.Port.MTU(), lifetime: packetLifetime})
		c.state, c.service = sidrREQReceived, req.Service
		o.enqueue(c, datagramEvent(abi.CMConnectRequest, abi.CMUDParam{}, o.data))
	}
}
