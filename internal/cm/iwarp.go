package cm

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
)

// This file has the events of iWARP, which an RNIC's programs get although its messages are InfiniBand's.

// iWARPOn reports whether the id's connections follow iWARP's rules on a device.
func (id *endpoint) iWARPOn(d *devicePort) bool { return d.Model.Profile().RNIC && !id.fromGo }

// offerDepths replaces a request's parameters with what an RNIC reports: its own limits.
// The handshake of iWARP does not carry the peer's.
func (c *connection) offerDepths() abi.CMConnParam {
	p := c.device.Model.Profile()
	return abi.CMConnParam{ResponderResources: p.MaxResponderReads, InitiatorDepth: p.MaxInitiatorReads}
}

// connectQP takes the QP to RTS, as an RNIC's driver does, if its program has left that to the driver.
// Nothing has checked the read depths, which may be the peer's word.
func (c *connection) connectQP() bool {
	path, p := &c.route.path, c.device.Model.Profile()
	return c.iWARP && c.m.ConnectQP(c.owner, c.qpn, ib.Attributes{
		Access: c.access(), PathMTU: c.route.mtu, DestQPN: c.peerQP.qpn, ReceivePSN: c.receivePSN, SendPSN: c.sendPSN,
		Timeout: uint8(c.ackTimeout), RetryCount: maxRetryCount, RNRRetry: c.rnrRetry,
		MaxReads:     min(c.initiatorDepth, p.MaxInitiatorReads),
		MaxDestReads: min(c.responderResources, p.MaxResponderReads),
		Address: ib.Address{
			Global: true, GID: path.Dst, GIDIndex: uint8(c.device.Port.IndexOf(path.Src)), Port: c.device.Port.Number,
			FlowLabel: path.FlowLabel, HopLimit: path.HopLimit, TrafficClass: path.TrafficClass,
		},
	})
}

// acceptedOnRNIC tells the program that its request was accepted. It changes a QP, and so must be deferred.
// Where the program or librdmacm is to connect the QP, the event is still InfiniBand's.
func (c *connection) acceptedOnRNIC(response abi.CMEvent) {
	if c.state != repReceived {
		return
	}
	if c.connectQP() {
		c.sendRTU()
		response.Event = abi.CMEstablished
	}
	c.id.raise(response)
}

// resetOnRNIC tells the program of a rejection, which on iWARP closes a TCP connection whatever its reason.
func (c *connection) resetOnRNIC(rejection abi.CMEvent, ourRequest bool) {
	if ourRequest || c.state == repReceived {
		rejection.Status = -abi.LinuxErrno(syscall.ECONNRESET)
		c.id.raise(rejection)
		return
	}
	if c.state == repSent { // accepting has established it
		c.id.raise(abi.CMEvent{Event: abi.CMEstablished})
	}
	if c.state != reqReceived {
		c.m.CloseQP(c.owner, c.qpn)
		c.disconnected(0)
	}
}
