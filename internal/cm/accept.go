package cm

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

func (c *connection) sendSIDRREP(rep *roce.SIDRREP, modifier uint32) {
	rep.Request, rep.Service = c.ids.Remote, c.service
	c.send(rep, modifier)
	c.close()
}

func (ch *channel) accept(_ *call, cmd *abi.CMAccept) error {
	c, err := ch.findConnection(cmd.ID)
	if err != nil {
		return err
	}
	hasParam := cmd.ConnParam.Valid != 0
	switch {
	case c.state == repReceived && !hasParam:
		c.sendRTU()
		return nil
	case c.state == reqReceived && hasParam:
		err = c.sendREP(&cmd.ConnParam, cmd.ECE)
	case c.state == sidrREQReceived:
		rep := &roce.SIDRREP{
			QPN: roce.QPN(cmd.ConnParam.QPNum & qpnMask), QKey: abi.CMDatagramQKey, VendorID: cmd.ECE.VendorID,
		}
		err = fillPrivateData(rep.PrivateData[:], privateData(&cmd.ConnParam))
		if err == nil {
			c.sendSIDRREP(rep, cmd.ECE.AttrMod)
		}
	default:
		return c.wrongState()
	}
	if err != nil {
		// As on Linux, the peer need not wait for an answer that has failed.
		_ = c.refuse(roce.RejectConsumer, nil)
		return err
	}
	c.id.uid = cmd.UID
	ch.client.noteAccepted(peerOf(c.peerQP.sender, c.peerQP.gid))
	return nil
}

func (c *connection) sendREP(param *abi.CMConnParam, ece abi.ECE) error {
	const noFailover = 1
	c.qpn = roce.QPN(param.QPNum & qpnMask)
	rep := &roce.REP{
		CommIDs: c.ids, GUID: c.device.GUID, VendorID: ece.VendorID, StartingPSN: c.receivePSN,
		AckDelay: ackDelay, Failover: noFailover,
		ResponderResources: param.ResponderResources, RNRRetry: min(param.RNRRetryCount, maxRetryCount),
	}
	if c.qpType == ib.XRCTarget {
		rep.XRCQPN, rep.SRQ = c.qpn, true
	} else {
		rep.QPN, rep.SRQ = c.qpn, param.SRQ != 0
		rep.InitiatorDepth, rep.FlowControl = param.InitiatorDepth, param.FlowControl != 0
	}
	extent, err := c.device.pack(rep.PrivateData[:], privateData(param))
	if err != nil {
		return err
	}
	c.responderResources, c.initiatorDepth = param.ResponderResources, param.InitiatorDepth
	c.connectQP()
	c.sendWith(rep, ece.AttrMod, extent)
	c.await(repSent)
	return nil
}

func (c *connection) establish() {
	c.timer.Stop()
	c.state = established
	c.id.raise(abi.CMEvent{Event: abi.CMEstablished})
}

// notify lets a program that has seen data arrive establish the connection without the peer's RTU.
func (ch *channel) notify(_ *call, cmd *abi.CMOrder) error {
	c, err := ch.findConnection(cmd.ID)
	switch {
	case err != nil:
		return err
	case ib.Event(cmd.Arg) != ib.EventEstablished:
		return ib.Refuse(syscall.EINVAL, "event %d is not IBV_EVENT_COMM_EST", cmd.Arg).Blamed(ib.Normal)
	case c.state == established:
		return ib.Refuse(syscall.EISCONN, "the connection is established").Blamed(ib.Normal)
	case c.state != repSent:
		return c.wrongState().Blamed(ib.Normal)
	}
	c.establish()
	return nil
}
