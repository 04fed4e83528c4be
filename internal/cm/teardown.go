package cm

import (
	"errors"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

func (ch *channel) reject(_ *call, cmd *abi.CMReject) error {
	c, err := ch.findConnection(cmd.ID)
	if err != nil {
		return err
	}
	reason := roce.RejectReason(cmd.Reason)
	switch reason {
	case 0:
		reason = roce.RejectConsumer
	case roce.RejectConsumer, roce.RejectVendorOption:
	default:
		return ib.Refuse(syscall.EINVAL, "a program may not give reason %d", cmd.Reason)
	}
	return c.refuse(reason, cmd.PrivateData[:cmd.PrivateDataLen])
}

// refuse is the program's rejection of a connection or of a SIDR_REQ.
func (c *connection) refuse(reason roce.RejectReason, data []byte) error {
	switch {
	case c.state == sidrREQReceived:
		rep := &roce.SIDRREP{Status: roce.SIDRReject}
		if err := fillPrivateData(rep.PrivateData[:], data); err != nil {
			return err
		}
		c.sendSIDRREP(rep, 0)
		return nil
	case c.state >= established:
		return c.wrongState()
	}
	rej := &roce.REJ{Reason: reason}
	extent, err := c.device.pack(rej.PrivateData[:], data)
	if err == nil {
		c.sendREJ(rej, extent)
	}
	return err
}

func (c *connection) reject(reason roce.RejectReason) { c.sendREJ(&roce.REJ{Reason: reason}, extent{}) }

func (c *connection) sendREJ(rej *roce.REJ, e extent) {
	rej.CommIDs, rej.Subject = c.ids, roce.AboutOther
	switch c.state {
	case reqReceived:
		rej.Subject = roce.AboutRequest
	case repReceived:
		rej.Subject = roce.AboutReply
	}
	if rej.Reason == roce.RejectTimeout {
		// We may not know the peer's name for the connection, so it finds ours by our GUID.
		rej.InfoLen = uint8(copy(rej.Info[:], c.device.GUID[:]))
	}
	c.sendWith(rej, 0, e)
	c.close()
}

func (m *Manager) onREJ(a *arrival, rej *roce.REJ) {
	c := m.find(a, rej.CommIDs)
	if c == nil && rej.Remote == 0 {
		key := requestKey{a.path.Src, rej.Local}
		c = m.byRequest[key]
		m.unpark(key)
	}
	if c == nil || c.state > dreqSent {
		return
	}
	c.rejected(rej, a.extent, peerOf(a.path.Sender, a.path.Src), c.state == reqSent)
	c.last.Body = nil
	c.close()
}

// rejected tells the program. Only the failure of its own request can be its mistake.
func (c *connection) rejected(rej *roce.REJ, extent extent, by peer, ourRequest bool) {
	if c.id == nil {
		return
	}
	reason := ib.Because("the connection to %v was rejected: %v", c.id.remote, rej.Reason).WithID(ib.IDCMRejected)
	switch {
	case !ourRequest:
		c.log(reason)
	case rej.Reason == roce.RejectConsumer:
		c.failed(reason.Hint("The peer called rdma_reject, or destroyed the request's id or its listener: look there."),
			by)
	default:
		c.failed(reason, peer{})
	}
	// Only a program's rejection has private data.
	extent.stated = extent.stated || rej.Reason != roce.RejectConsumer
	e := connectionEvent(abi.CMRejected, abi.CMConnParam{}, c.unpack(rej.PrivateData[:], extent))
	if c.iWARP {
		c.resetOnRNIC(e, ourRequest)
		return
	}
	e.Status = int32(rej.Reason)
	c.id.raise(e)
}

func (ch *channel) disconnect(_ *call, cmd *abi.HandleOnly) error {
	c, err := ch.findConnection(cmd.Handle)
	if refusal, ok := errors.AsType[*ib.Refusal](err); ok && refusal.Errno == syscall.EINVAL {
		refusal.Blame = ib.Normal // cleanup code disconnects whatever it has
	}
	if err != nil {
		return err
	}
	c.disconnect()
	return nil
}

// disconnect asks the peer to end the connection, or agrees to its request.
func (c *connection) disconnect() {
	switch c.state {
	case established:
		c.releasePeerQP()
		c.tid = 1<<32 | uint64(c.ids.Local)
		c.send(&roce.DREQ{CommIDs: c.ids, RemoteQPN: c.peerQP.qpn}, 0)
		c.await(dreqSent)
	case dreqReceived:
		c.send(&roce.DREP{CommIDs: c.ids}, 0)
		c.enterTimeWait()
	}
}

func (m *Manager) onDREQ(a *arrival, req *roce.DREQ) {
	c := m.find(a, req.CommIDs)
	if c == nil || c.state == timeWait || c.state == closed {
		m.answer(a, &roce.DREP{CommIDs: roce.CommIDs{Local: req.Remote, Remote: req.Local}})
		return
	}
	if req.RemoteQPN != c.qpn || c.state != repSent && c.state != established && c.state != dreqSent {
		return
	}
	crossed, rnic := c.state == dreqSent, c.device.Model.Profile().RNIC
	c.timer.Stop()
	c.releasePeerQP()
	// Once our own side has disconnected, the program may have put the QP to another use.
	if rnic && !crossed {
		m.CloseQP(c.owner, c.qpn)
	}
	c.state, c.tid = dreqReceived, a.TID
	c.disconnected(0)
	// The answer waits for the program's own rdma_disconnect, except on an RNIC, which closes by itself.
	if crossed || rnic {
		c.disconnect()
	}
}

func (c *connection) disconnected(errno syscall.Errno) {
	c.id.raise(failure(abi.CMDisconnected, errno))
}

// enterTimeWait waits until no packet of the connection can be left in the network.
func (c *connection) enterTimeWait() {
	c.state = timeWait
	c.releasePeerQP()
	c.setTimer(c.ackTimeout.Duration())
}
