package objects

import (
	"structs"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// libraryReceive is libibverbs' struct ibv_recv_wr.
type libraryReceive struct {
	_              structs.HostLayout
	ID, Next, SGEs uint64
	NumSGEs        int32
	_              uint32
}

// librarySend is the start of struct ibv_send_wr.
type librarySend struct {
	_              structs.HostLayout
	ID, Next, SGEs uint64
	NumSGEs        int32
	Opcode, Flags  uint32
	_              uint32
	RemoteAddr     uint64
}

// librarySGE is struct ibv_sge.
type librarySGE struct {
	_           structs.HostLayout
	Addr        uint64
	Length, Key uint32
}

const (
	atomicSize   = 8
	moreSGEs     = "Ask for more in ibv_create_qp, or split the request."
	moreInline   = "Ask for more in ibv_create_qp, or leave IBV_SEND_INLINE out."
	refusedInERR = "the QP is in ERR, where this provider takes no more requests"
	queryTheQP   = "Post nothing after moving it there or seeing that state; the requests before are flushed."
)

// Refused explains a post that the provider would not put in the ring of the QP or SRQ with a handle.
func (c *Client) Refused(handle abi.Handle, post proto.RefusedPost) {
	if post.Call == proto.PostRecovered {
		c.full.forget()
		return
	}
	c.Serve()
	if post.Call == proto.PostSRQRecv {
		if srq := c.srqs.at(handle); srq != nil {
			srq.explainRefused(post)
		}
		return
	}
	qp := c.qps.at(handle)
	if qp == nil || qp.context.failure != nil {
		return
	}
	// One provider refuses these as if the queue were full.
	if post.Call != proto.PostRecv && qp.rings != nil && qp.reportEarlyPost(post.Call) {
		return
	}
	var reason ib.Reason
	switch post.Call {
	case proto.PostSend:
		reason = qp.whyNoSend(post)
	case proto.PostRecv:
		reason = qp.whyNoReceive(post)
	case proto.PostBind, proto.PostBatch:
		reason = qp.whyNoBatch(post)
	}
	switch {
	case reason.Text != "":
		qp.context.report(ib.SeverityError, qp.Number(), inCall(post, reason))
	case post.QueueFull() && post.Call == proto.PostRecv:
		qp.context.holdFull(nil, qp.Number(), inCall(post, receivesFull("max_recv_wr", qp.Capacities().ReceiveDepth)))
	case post.QueueFull():
		qp.context.holdFull(qp, qp.Number(), inCall(post, qp.sendsFull()))
	}
}

func inCall(post proto.RefusedPost, reason ib.Reason) ib.Reason {
	reason.Text = post.Call.String() + ": " + reason.Text
	return reason.WithID(ib.IDPostRefused)
}

func (c *Client) read(addr uint64, into []byte) bool {
	_, err := c.process.Memory().Read([]memory.Span{{Addr: addr, Data: into}})
	return err == nil
}

// whyNoSend has nothing to say of a queue that may be full only for a while.
func (qp *QP) whyNoSend(post proto.RefusedPost) (none ib.Reason) {
	var request librarySend
	client, caps := qp.context.client, qp.Capacities()
	switch {
	case qp.rings == nil:
		return ib.Because("an XRC target has no send queue").Hint("Send from a QP of type IBV_QPT_XRC_SEND.")
	case !client.read(post.Request, abi.Bytes(&request)):
		return none
	case uint32(request.NumSGEs) > caps.SendSGEs:
		return tooManySGEs(request.ID, request.NumSGEs, "QP's max_send_sge", caps.SendSGEs).Hint(moreSGEs)
	}
	var length uint64
	for i := range uint64(request.NumSGEs) {
		var sge librarySGE
		if !client.read(request.SGEs+i*uint64(abi.Size[librarySGE]()), abi.Bytes(&sge)) {
			return none
		}
		length += uint64(sge.Length)
	}
	opcode := ib.Opcode(min(request.Opcode, 0xff))
	atomic := opcode == ib.CompareSwap || opcode == ib.FetchAdd
	switch {
	case request.Flags&abi.SendInline != 0 && length > uint64(caps.Inline):
		return ib.Because("wr_id %d has %d bytes inline, and the QP's max_inline_data is %d",
			request.ID, length, caps.Inline).Hint(moreInline)
	case post.QueueFull():
		return qp.fullForEver()
	case request.Flags&abi.SendChecksum != 0 && !qp.transport.Type.Connected() && !qp.transport.Checksums:
		return ib.Because("wr_id %d has IBV_SEND_IP_CSUM, and this QP has no checksum offload", request.ID).
			Hint("Look for IBV_DEVICE_UD_IP_CSUM or IBV_DEVICE_RAW_IP_CSUM in device_cap_flags.")
	case atomic && request.RemoteAddr%atomicSize != 0:
		return ib.Because("the address %#x of the atomic wr_id %d is misaligned", request.RemoteAddr, request.ID).
			Hint("Use an address that is a multiple of 8.")
	case atomic && length < atomicSize:
		return ib.Because("the atomic wr_id %d needs a buffer of 8 bytes, and has one of %d", request.ID, length)
	case post.Errno == abi.LinuxErrno(syscall.EIO):
		return ib.Because(refusedInERR).Hint(queryTheQP)
	case opcode == ib.BindWindow && qp.context.Profile.Caps&abi.CapWindows != 0:
		return ib.Because("wr_id %d binds a window, and has data, or names no window", request.ID).
			Hint("Set num_sge and imm_data to 0, and fill in bind_mw.")
	}
	return ib.Because("the provider of %s does not take the opcode of wr_id %d, which is %d (%v)",
		qp.context.Device.Name, request.ID, request.Opcode, opcode).Hint("Use another operation, or another device.")
}

func tooManySGEs(id uint64, count int32, limit string, most uint32) ib.Reason {
	return ib.Because("wr_id %d has a num_sge of %d, and the %s is %d", id, count, limit, most)
}

func (qp *QP) fullForEver() (none ib.Reason) {
	n := qp.transport.Unsignalled()
	if n < qp.postLimit || !qp.context.doorbells.Polled() {
		return none
	}
	return ib.Because("the send queue is full for ever: its %d requests are all unsignalled, "+
		"and only polling a later completion frees their slots", n).
		Hint("Signal a request, and poll its completion, before the queue fills.")
}

// whyNoBatch is for the calls that have no struct ibv_send_wr. The doorbell has explained a QP that is not in RTS.
func (qp *QP) whyNoBatch(post proto.RefusedPost) (none ib.Reason) {
	caps := qp.Capacities()
	switch {
	case post.SGEs > caps.SendSGEs:
		return ib.Because("a request has %d SGEs, and the QP's max_send_sge is %d", post.SGEs, caps.SendSGEs).
			Hint(moreSGEs)
	case post.Inline > caps.Inline:
		return ib.Because("a request has %d bytes inline, and the QP's max_inline_data is %d", post.Inline,
			caps.Inline).
			Hint("Ask for more in ibv_create_qp, or use ibv_wr_set_sge.")
	case post.QueueFull():
		return qp.fullForEver()
	case post.Call == proto.PostBind && qp.transport.State() >= ib.RTS:
		return ib.Because("this provider binds no window of type 1 with IBV_ACCESS_ZERO_BASED").
			Hint("Leave the flag out, or use a window of type 2.")
	}
	return none
}

func (qp *QP) whyNoReceive(post proto.RefusedPost) (none ib.Reason) {
	var request libraryReceive
	most := qp.Capacities().ReceiveSGEs
	switch {
	case qp.transport.Receives == nil:
		return ib.Because("the QP has no receive queue of its own").Hint("Post to an SRQ, with ibv_post_srq_recv.")
	case !qp.context.client.read(post.Request, abi.Bytes(&request)):
		return none
	case uint32(request.NumSGEs) > most:
		return tooManySGEs(request.ID, request.NumSGEs, "QP's max_recv_sge", most).Hint(moreSGEs)
	case post.QueueFull():
		return none
	case post.Errno == abi.LinuxErrno(syscall.EIO):
		return ib.Because(refusedInERR).Hint(queryTheQP)
	}
	return ib.Because("the QP is in %v, and takes receives only from INIT on", qp.transport.State()).
		Hint("Move it to INIT first.")
}

func (srq *SRQ) explainRefused(post proto.RefusedPost) {
	var request libraryReceive
	c, size := srq.context, srq.Attributes()
	switch {
	case !c.client.read(post.Request, abi.Bytes(&request)):
	case uint32(request.NumSGEs) > size.SGEs:
		reason := tooManySGEs(request.ID, request.NumSGEs, "SRQ's max_sge", size.SGEs)
		c.report(ib.SeverityError, 0, inCall(post, reason.Hint("Ask for more in ibv_create_srq.")))
	case post.QueueFull():
		c.holdFull(nil, 0, inCall(post, receivesFull("max_wr", size.Depth)))
	}
}
