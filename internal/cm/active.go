package cm

import (
	"syscall"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	qpnMask       = 1<<24 - 1
	maxRetryCount = 7
	permissiveLID = 0xffff
)

// transports holds the QP types that can ask for a connection.
var transports = map[ib.QPType]roce.CMTransport{
	ib.RC: roce.CMTransportRC, ib.UC: roce.CMTransportUC, ib.XRCInitiator: roce.CMTransportXRC,
}

// fillAddresses starts a request's private data with the IP addresses, and returns the room that is left.
func (id *endpoint) fillAddresses(room []byte) []byte {
	if id.local.Family == sockaddr.IB {
		return room
	}
	addresses := roce.CMAddresses{Src: id.local.AddrPort(), Dst: id.remote.IP}
	return room[len(addresses.Append(room[:0])):]
}

func (ch *channel) connect(_ *call, cmd *abi.CMConnect) error {
	id, err := ch.findLiveID(cmd.ID)
	switch {
	case err != nil:
		return err
	case id.state == connecting:
		return id.wrongState().Hint("An id connects once; create a new one to try again.")
	case id.state != routeResolved:
		return id.wrongState().Hint("Wait for RDMA_CM_EVENT_ROUTE_RESOLVED first.")
	case cmd.ConnParam.Valid == 0:
		return ib.Refuse(syscall.EINVAL, "the connection parameters are missing")
	case id.qpType == ib.UD:
		return id.sendSIDRREQ(&cmd.ConnParam)
	}
	return id.sendREQ(&cmd.ConnParam, cmd.ECE)
}

func (id *endpoint) beginConnection() *connection {
	id.lastCall = id.owner().Call
	c := id.manager().newConnection(id, id.device, id.route)
	c.id, id.connection, id.state = id, c, connecting
	c.route.path.Addressee, _ = id.localListener()
	return c
}

func (id *endpoint) sendREQ(param *abi.CMConnParam, ece abi.ECE) error {
	transport, ok := transports[id.qpType]
	if !ok {
		return ib.Refuse(syscall.EINVAL, "%v queue pairs cannot ask for a connection", id.qpType)
	}
	path := &id.route.path
	req := &roce.REQ{
		Service: id.remoteService(), GUID: id.device.GUID, VendorID: ece.VendorID, Transport: transport,
		QPN: roce.QPN(param.QPNum & qpnMask), InitiatorDepth: param.InitiatorDepth, FlowControl: param.FlowControl != 0,
		RemoteTimeout: responseTimeout, LocalTimeout: responseTimeout, MaxRetries: maxRetries,
		PKey: roce.DefaultPKey, MTU: uint8(id.route.mtu),
		Primary: roce.CMPath{
			LocalLID: permissiveLID, RemoteLID: permissiveLID, LocalGID: path.Src.As16(), RemoteGID: path.Dst.As16(),
			FlowLabel: path.FlowLabel, TrafficClass: path.TrafficClass, HopLimit: path.HopLimit, SL: path.SL,
			AckTimeout: sumOfTimeouts(ackDelay, id.route.lifetime+1),
		},
	}
	if path.DLID != 0 {
		req.Primary.LocalLID, req.Primary.RemoteLID, req.Primary.SubnetLocal = path.SLID, path.DLID, true
	}
	if id.qpType != ib.XRCInitiator { // whose peer never sends
		req.ResponderResources, req.SRQ = param.ResponderResources, param.SRQ != 0
		req.RetryCount, req.RNRRetry = min(param.RetryCount, maxRetryCount), min(param.RNRRetryCount, maxRetryCount)
	}
	extent, err := id.device.pack(id.fillAddresses(req.PrivateData[:]), privateData(param))
	if err != nil {
		return err
	}
	c := id.beginConnection()
	c.qpn, c.retryCount = req.QPN, min(param.RetryCount, maxRetryCount)
	c.responderResources, c.initiatorDepth = param.ResponderResources, param.InitiatorDepth
	req.Local, req.StartingPSN = c.ids.Local, c.receivePSN
	c.sendWith(req, ece.AttrMod, extent)
	c.await(reqSent)
	return nil
}

func (c *connection) onREP(a *arrival, rep *roce.REP) {
	_, rejected := c.last.Body.(*roce.REJ)
	switch {
	case c.state == repReceived:
		c.sendMRA(roce.AboutReply)
	case c.state == established:
		c.send(&roce.RTU{CommIDs: c.ids}, 0)
	case rejected:
		c.repeat()
	}
	if c.state != reqSent {
		return
	}
	c.timer.Stop()
	c.state, c.ids.Remote, c.knowsPeer = repReceived, rep.Local, true
	qpn := rep.QPN
	if c.qpType == ib.XRCInitiator {
		qpn = rep.XRCQPN
	}
	if !c.claimPeerQP(a, rep.GUID, qpn) {
		c.reject(roce.RejectStale)
		c.rejected(&roce.REJ{Reason: roce.RejectStale}, extent{}, peer{}, true)
		return
	}
	c.sendPSN, c.rnrRetry = rep.StartingPSN, rep.RNRRetry
	c.responderResources, c.initiatorDepth = rep.InitiatorDepth, rep.ResponderResources
	c.ackTimeout = sumOfTimeouts(rep.AckDelay, c.ackTimeout)
	e := connectionEvent(abi.CMConnectResponse, abi.CMConnParam{
		QPNum: uint32(qpn), ResponderResources: c.responderResources, InitiatorDepth: c.initiatorDepth,
		SRQ: bit(rep.SRQ), FlowControl: bit(rep.FlowControl), RNRRetryCount: rep.RNRRetry,
	}, c.unpack(rep.PrivateData[:], a.extent))
	e.ECE = abi.ECE{VendorID: rep.VendorID, AttrMod: a.Modifier}
	if c.iWARP {
		c.m.Fabric.Defer(func() { c.acceptedOnRNIC(e) })
	} else {
		c.id.raise(e)
	}
}

// sendRTU sends the RTU, once the program has prepared its QP. librdmacm raises this end's ESTABLISHED itself.
func (c *connection) sendRTU() {
	c.state = established
	c.send(&roce.RTU{CommIDs: c.ids}, 0)
	c.id.channel.client.noteSuccess(c.id.remote.AddrPort())
}

func (id *endpoint) sendSIDRREQ(param *abi.CMConnParam) error {
	req := &roce.SIDRREQ{PKey: roce.DefaultPKey, Service: id.remoteService()}
	if err := fillPrivateData(id.fillAddresses(req.PrivateData[:]), privateData(param)); err != nil {
		return err
	}
	c := id.beginConnection()
	req.Request = c.ids.Local
	c.send(req, 0)
	c.await(sidrREQSent)
	return nil
}

func (c *connection) onSIDRREP(rep *roce.SIDRREP) {
	c.state = closed
	c.forget()
	if rep.Status == roce.SIDRSuccess {
		c.id.channel.client.noteSuccess(c.id.remote.AddrPort())
		c.id.raise(datagramEvent(abi.CMEstablished, abi.CMUDParam{
			QPNum: uint32(rep.QPN), QKey: uint32(rep.QKey), AHAttr: addressVector(c.device.Port, &c.route.path),
		}, rep.PrivateData[:]))
		return
	}
	what := "the peer refused"
	if rep.Status == roce.SIDRUnsupported {
		what = "nothing listens on that port"
	}
	c.failed(ib.Because("the datagram service at %v is unreachable: %s (status %d)", c.id.remote, what, rep.Status).
		WithID(ib.IDCMUnreachable), peer{})
	e := datagramEvent(abi.CMUnreachable, abi.CMUDParam{}, rep.PrivateData[:])
	e.Status = int32(rep.Status)
	c.id.raise(e)
}

// failed notes why our request came to nothing, adding what a local peer knows.
func (c *connection) failed(reason ib.Reason, rejecter peer) {
	if c.why.Text != "" {
		reason.Cause += c.why.Cause
		reason.Text, reason.Remedy = reason.Text+"; "+c.why.Text, c.why.Remedy
	}
	c.id.channel.client.noteConnectError(c.id, reason, rejecter)
}

func (c *connection) timedOut() {
	waited := (time.Duration(c.retried+1) * c.responseTime).Round(time.Second)
	far := c.m.Fabric.Reached(c.device.Port, &c.route.path)
	cut := far != nil && far.PartedFrom(c.device.Port)
	switch {
	case c.state == repSent:
		c.log(ib.Because("%v did not confirm the accepted connection within %v", c.id.remote, waited))
	case cut:
		c.failed(ib.Because("%v is unreachable: a fault rule has cut the way there or back", c.id.remote).
			WithID(ib.IDInjected), peer{})
	case c.limit > c.retries:
		why := ib.Because("%v received the request, but neither accepted nor rejected it in %v", c.id.remote, waited)
		c.failed(why.WithID(ib.IDCMUnreachable), peer{})
	default:
		why := ib.Because("%v is unreachable: %d requests in %v got no answer", c.id.remote, c.retries+1, waited).
			Hint("Check that the peer runs a RoCE v2 device with that address, and that UDP port 4791 gets through.")
		c.failed(why.WithID(ib.IDCMUnreachable), peer{})
	}
	c.id.raise(failure(abi.CMUnreachable, syscall.ETIMEDOUT))
	if c.state == sidrREQSent {
		c.close()
	} else {
		c.reject(roce.RejectTimeout)
	}
}
