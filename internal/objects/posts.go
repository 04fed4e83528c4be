package objects

import (
	"structs"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// libraryRequest is the start of libibverbs' struct ibv_send_wr.
type libraryRequest struct {
	_              structs.HostLayout
	ID, Next, SGEs uint64
	NumSGEs        uint32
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
	inlineFlag = 1 << 3
	reachRTS   = "Move it through INIT and RTR to RTS first."
)

// RingDoorbell is the doorbell of a client that waits for its outcome.
func (qp *QP) RingDoorbell() error {
	if state := qp.transport.State(); state < ib.RTS {
		return ib.Refuse(syscall.EINVAL, "QP %#x is in %v, and can send only from RTS on", qp.Number(), state).
			Hint(reachRTS).WithID(ib.IDPostTooEarly)
	}
	qp.transport.Serve()
	return nil
}

// Posted serves a post on a QP. If the provider refused a request, refused is its address, and else 0.
func (c *Client) Posted(handle abi.Handle, refused uint64) {
	c.Serve()
	qp := c.qps.at(handle)
	if qp == nil {
		return
	}
	var reason ib.Reason
	if refused != 0 {
		reason = c.explainRefused(qp, refused).WithID(ib.IDPostRefused)
	}
	// A doorbell that is not polled has been refused already.
	if state := qp.transport.State(); reason.Text == "" && state < ib.RTS && qp.context.doorbells.Polled() {
		reason = ib.Because("the QP is in %v, and can send only from RTS on", state).
			Hint(reachRTS).WithID(ib.IDPostTooEarly)
	}
	if reason.Text != "" {
		reason.Text = "ibv_post_send: " + reason.Text
		qp.context.report(ib.SeverityError, qp.Number(), reason)
	}
}

// explainRefused says what is wrong with a request that the provider would not put in the ring.
// It says nothing of a queue that is full for a while, which correct programs meet.
func (c *Client) explainRefused(qp *QP, addr uint64) (none ib.Reason) {
	var request libraryRequest
	if !c.read(addr, abi.Bytes(&request)) {
		return none
	}
	caps := qp.Capacities()
	if request.NumSGEs > caps.SendSGEs {
		return ib.Because("wr_id %d has a num_sge of %d, and the QP's max_send_sge is %d", request.ID, int32(request.NumSGEs), caps.SendSGEs).
			Hint("Ask for more in ibv_create_qp.")
	}
	var length uint64
	for i := range uint64(request.NumSGEs) {
		var sge librarySGE
		if !c.read(request.SGEs+i*uint64(abi.Size[librarySGE]()), abi.Bytes(&sge)) {
			return none
		}
		length += uint64(sge.Length)
	}
	const wordSize = 8
	switch atomic := request.Opcode == uint32(ib.CompareSwap) || request.Opcode == uint32(ib.FetchAdd); {
	case request.Flags&inlineFlag != 0 && length > uint64(caps.Inline):
		return ib.Because("wr_id %d has %d bytes inline, and the QP's max_inline_data is %d", request.ID, length, caps.Inline).
			Hint("Ask for more in ibv_create_qp, or leave IBV_SEND_INLINE out.")
	case atomic && request.RemoteAddr%wordSize != 0:
		return ib.Because("the address %#x of the atomic wr_id %d is misaligned", request.RemoteAddr, request.ID).
			Hint("Use an address that is a multiple of 8.")
	case atomic && length < wordSize:
		return ib.Because("the atomic wr_id %d needs a buffer of 8 bytes, and has one of %d", request.ID, length)
	case qp.transport.Unsignalled() >= caps.SendDepth:
		return ib.Because("the send queue is full for ever: its %d requests are all unsignalled, and only polling a later completion frees their slots",
			qp.transport.Unsignalled()).Hint("Signal a request, and poll its completion, before the queue fills.")
	}
	return none
}

func (c *Client) read(addr uint64, into []byte) bool {
	_, err := c.process.Memory().Read([]memory.Span{{Addr: addr, Data: into}})
	return err == nil
}
