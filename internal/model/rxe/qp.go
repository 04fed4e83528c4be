package rxe

import (
	"encoding/binary"
	"math"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const atomicWriteSize = 8

type queuePair struct {
	context *context
	spec    device.QPSpec
	sends   sharedRing
	warmer  warmer
	receiveRing
}

func (c *context) CreateQP(spec device.QPSpec, data *device.DriverData) (device.QP, error) {
	// SGEs and inline data share the end of a slot, so each may use what the other asked for.
	caps := &spec.Capacities
	caps.Inline = max(caps.Inline, caps.SendSGEs*uint32(sgeSize))
	caps.SendSGEs = caps.Inline / uint32(sgeSize)
	sends, err := c.newRing(caps.SendDepth, abi.Size[abi.RxeSendWQE]()+int(max(caps.Inline, atomicWriteSize)))
	if err != nil {
		return nil, err
	}
	qp := &queuePair{context: c, sends: sends}
	if !spec.NoReceiveQueue {
		qp.receiveRing, err = c.newReceiveRing(caps.ReceiveDepth, caps.ReceiveSGEs)
		if err != nil {
			sends.free()
			return nil, err
		}
	}
	caps.SendDepth, caps.ReceiveDepth = sends.Depth(), qp.Depth()
	qp.spec, data.Response = spec, abi.Bytes(&abi.RxeCreateQPResp{RQ: qp.mapping(), SQ: sends.mapping()})
	return qp, nil
}

func (qp *queuePair) Prompt() { qp.spec.Schedule() }

func (qp *queuePair) Capacities() ib.Capacities { return qp.spec.Capacities }

func (qp *queuePair) Waiting() (sends, receives uint32) {
	if !qp.spec.NoReceiveQueue {
		receives = qp.receiveRing.Waiting()
	}
	return qp.sends.Waiting(), receives
}

func (qp *queuePair) Reset() {
	qp.sends.Discard()
	if !qp.spec.NoReceiveQueue {
		qp.Discard()
	}
}

func (qp *queuePair) Close() {
	qp.sends.free()
	qp.free()
}

func (qp *queuePair) ReleaseSends(n uint32) { qp.sends.Release(n) }

func (qp *queuePair) NextSend(r *ib.SendRequest) bool {
	qp.warmer.advance(&qp.sends.Ring)
	slot := qp.sends.Next()
	if slot == nil {
		return false
	}
	wqe := *abi.At[abi.RxeSendWQE](slot, 0)
	r.ID, r.Opcode = wqe.WRID, ib.Opcode(min(wqe.Opcode, math.MaxUint8))
	r.Signaled, r.Solicited = wqe.SendFlags&abi.SendSignaled != 0, wqe.SendFlags&abi.SendSolicited != 0
	r.Fence = wqe.SendFlags&abi.SendFence != 0
	r.Immediate, r.Invalidate = binary.BigEndian.Uint32(wqe.Ex[:]), roce.Key(binary.NativeEndian.Uint32(wqe.Ex[:]))
	qp.readOperands(r, &wqe)

	data, caps := slot[abi.Size[abi.RxeSendWQE]():], &qp.spec.Capacities
	switch length, count := wqe.DMA.Length, wqe.DMA.NumSGE; {
	case r.Opcode == ib.Nop:
		r.Reject(ib.LocalQPError, ib.Because("its opcode, %d, is unknown", wqe.Opcode))
	case r.Opcode == ib.AtomicWrite:
		r.Inline = append(r.Inline, data[:atomicWriteSize]...)
	case r.Opcode == ib.Flush || r.Opcode == ib.BindWindow || r.Opcode == ib.LocalInvalidate:
	// The provider's ibv_wr_set_inline_data never sets the flag.
	case wqe.SendFlags&abi.SendInline != 0 || count == 0:
		if length > caps.Inline {
			r.Reject(ib.LocalLengthError,
				ib.Because("it has %d bytes inline, and the QP was made for %d", length, caps.Inline))
		} else {
			r.Inline = append(r.Inline, data[:length]...)
		}
	case count > caps.SendSGEs:
		r.Reject(ib.LocalQPError, ib.Because("it has %d SGEs, and the QP was made for %d", count, caps.SendSGEs))
	default:
		// The entry's own total is ignored: older providers get it wrong for lists.
		r.SGEs = appendSGEs(r.SGEs, data, count)
	}
	return true
}

func (qp *queuePair) readOperands(r *ib.SendRequest, wqe *abi.RxeSendWQE) {
	operands := wqe.Operands[:]
	if qp.spec.Type == ib.UD {
		// Other operations have no address, and the transport says that UD cannot carry them.
		if r.Opcode == ib.Send || r.Opcode == ib.SendImmediate {
			qp.readDestination(r, operands)
		}
		return
	}
	switch r.Opcode {
	case ib.CompareSwap, ib.FetchAdd:
		atomic := abi.Decode[abi.RxeAtomic](operands)
		r.RemoteAddr, r.RKey, r.SwapAdd = atomic.RemoteAddr, roce.Key(atomic.RKey), atomic.CompareAdd
		if r.Opcode == ib.CompareSwap {
			r.SwapAdd, r.Compare = atomic.Swap, atomic.CompareAdd
		}
	case ib.BindWindow:
		const tag = 0xff
		bind := abi.Decode[abi.RxeBind](operands)
		r.More().Bind = ib.Bind{
			NewKey: roce.Key(bind.MWRKey&^tag | bind.RKey&tag), Region: roce.Key(bind.MRLKey),
			Addr: bind.Addr, Length: bind.Length, Access: ib.Access(bind.Access),
		}
	case ib.Flush:
		flush, more := abi.Decode[abi.RxeFlush](operands), r.More()
		r.RemoteAddr, r.RKey = flush.RemoteAddr, roce.Key(flush.RKey)
		more.FlushLength, more.Placement, more.Selectivity = wqe.DMA.Length, flush.Type, flush.Level
	default:
		rdma := abi.Decode[abi.RxeRDMA](operands)
		r.RemoteAddr, r.RKey = rdma.RemoteAddr, roce.Key(rdma.RKey)
	}
}

func (qp *queuePair) readDestination(r *ib.SendRequest, operands []byte) {
	ud, more := abi.Decode[abi.RxeUD](operands), r.More()
	more.DestQP, more.QKey = roce.QPN(ud.RemoteQPN), roce.QKey(ud.RemoteQKey)
	if ud.AHNum == 0 {
		// Before rdma-core 39, the provider copies the handle's address vector into each entry.
		av := abi.Decode[abi.RxeAV](operands[abi.RxeAVOffset:])
		more.Address = ib.Address{
			Global: true, GID: ib.GID(av.GRH.DGID), GIDIndex: av.GRH.SGIDIndex, Port: av.PortNum,
			FlowLabel: av.GRH.FlowLabel, HopLimit: av.GRH.HopLimit, TrafficClass: av.GRH.TrafficClass,
		}
		return
	}
	address, refusal := qp.context.Address(qp.spec.QPN, ud.AHNum)
	if refusal != nil {
		r.Reject(ib.LocalQPError, refusal.Reason)
		return
	}
	more.Address = *address
}
