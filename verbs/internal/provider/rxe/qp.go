package rxe

import (
	"encoding/binary"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

type qp struct {
	capacities ib.Capacities
	sends      sendQueue
	receives   receiveQueue
}

func (c *context) CreateQP(
	spec provider.QPSpec, create func(ib.Capacities, channel.DriverData) (abi.CreateQPResp, error),
) (provider.QP, error) {
	var at abi.RxeCreateQPResp
	made, err := create(spec.Capacities, channel.DriverData{Response: abi.Bytes(&at)})
	if err != nil {
		return nil, err
	}
	q := &qp{
		capacities: ib.Capacities{
			SendDepth: made.MaxSendWR, SendSGEs: made.MaxSendSGE, Inline: made.MaxInlineData,
			ReceiveDepth: made.MaxRecvWR, ReceiveSGEs: made.MaxRecvSGE,
		},
		sends:    sendQueue{c.producer(), spec.Type == ib.UD},
		receives: receiveQueue{c.producer()},
	}
	err = q.sends.remap(at.SQ)
	if err == nil && spec.SRQ == nil {
		err = q.receives.remap(at.RQ)
	}
	if err != nil {
		q.Close()
		return nil, err
	}
	return q, nil
}

func (q *qp) Capacities() ib.Capacities                  { return q.capacities }
func (q *qp) Sends() provider.Queue[provider.Send]       { return &q.sends }
func (q *qp) Receives() provider.Queue[provider.Receive] { return &q.receives }

// Moved has nothing to do: on a reset, the device catches up with the producer.
func (q *qp) Moved(ib.QPState) {}

func (q *qp) Close() {
	q.sends.Close()
	q.receives.Close()
}

type sendQueue struct {
	ring
	datagrams bool
}

func (q *sendQueue) Stage(s *provider.Send) error {
	slot := q.Reserve()
	if slot == nil {
		return provider.ErrQueueFull
	}
	wqe := abi.At[abi.RxeSendWQE](slot, 0)
	*wqe = abi.RxeSendWQE{WRID: s.ID, Opcode: uint32(s.Opcode), SendFlags: s.Flags, IOVA: s.RemoteAddr}
	wqe.DMA = abi.RxeDMA{Length: s.Length, Resid: s.Length, NumSGE: uint32(len(s.SGEs))}
	data := slot[abi.Size[abi.RxeSendWQE]():]
	putSGEs(data, s.SGEs)
	copy(data, s.Inline)

	if s.Opcode == ib.SendInvalidate || s.Opcode == ib.LocalInvalidate {
		binary.NativeEndian.PutUint32(wqe.Ex[:], uint32(s.Invalidate))
	} else {
		binary.BigEndian.PutUint32(wqe.Ex[:], s.Immediate)
	}
	switch operands := wqe.Operands[:]; {
	case q.datagrams:
		to := &s.Datagram
		*abi.At[abi.RxeUD](operands, 0) = abi.RxeUD{
			RemoteQPN: uint32(to.QPN), RemoteQKey: uint32(to.QKey), AHNum: to.AH,
		}
	case s.Opcode == ib.CompareSwap:
		*abi.At[abi.RxeAtomic](operands, 0) = abi.RxeAtomic{
			RemoteAddr: s.RemoteAddr, RKey: uint32(s.RKey), CompareAdd: s.Compare, Swap: s.SwapAdd,
		}
	case s.Opcode == ib.FetchAdd:
		*abi.At[abi.RxeAtomic](operands, 0) = abi.RxeAtomic{
			RemoteAddr: s.RemoteAddr, RKey: uint32(s.RKey), CompareAdd: s.SwapAdd,
		}
	case s.Opcode == ib.BindWindow:
		b := &s.Bind
		*abi.At[abi.RxeBind](operands, 0) = abi.RxeBind{
			Addr: b.Addr, Length: b.Length, Access: uint32(b.Access),
			MRLKey: uint32(b.Region), MWRKey: uint32(b.OldKey), RKey: uint32(b.NewKey),
		}
	case s.Opcode == ib.Flush:
		*abi.At[abi.RxeFlush](operands, 0) = abi.RxeFlush{
			RemoteAddr: s.RemoteAddr, RKey: uint32(s.RKey), Length: s.Length, Type: s.Placement, Level: s.Selectivity,
		}
	default:
		*abi.At[abi.RxeRDMA](operands, 0) = abi.RxeRDMA{RemoteAddr: s.RemoteAddr, RKey: uint32(s.RKey)}
	}
	return nil
}

func putSGEs(data []byte, sges []provider.SGE) {
	for i, sge := range sges {
		*abi.At[abi.RxeSGE](data, i*abi.Size[abi.RxeSGE]()) = abi.RxeSGE{
			Addr: sge.Addr, Length: sge.Length, LKey: uint32(sge.Key),
		}
	}
}

type receiveQueue struct{ ring }

func (q *receiveQueue) Stage(r *provider.Receive) error {
	slot := q.Reserve()
	if slot == nil {
		return provider.ErrQueueFull
	}
	*abi.At[abi.RxeRecvWQE](slot, 0) = abi.RxeRecvWQE{
		WRID: r.ID,
		DMA:  abi.RxeDMA{Length: r.Length, Resid: r.Length, NumSGE: uint32(len(r.SGEs))},
	}
	putSGEs(slot[abi.Size[abi.RxeRecvWQE]():], r.SGEs)
	return nil
}

type srq struct {
	receiveQueue
	sges uint32
}

func (c *context) CreateSRQ(
	spec provider.SRQSpec, create func(uint32, uint32, channel.DriverData) (abi.CreateSRQResp, error),
) (provider.SRQ, error) {
	var at abi.RxeCreateSRQResp
	made, err := create(spec.Depth, spec.SGEs, channel.DriverData{Response: abi.Bytes(&at)})
	if err != nil {
		return nil, err
	}
	q := &srq{receiveQueue{c.producer()}, made.MaxSGE}
	return q, q.remap(at.Mapping)
}

func (q *srq) Size() (depth, sges uint32) { return q.Depth(), q.sges }

func (q *srq) Resize(modify func(channel.DriverData) error) error {
	var at abi.RxeMapping
	request := abi.RxeModifySRQ{MappingAddr: abi.Address(abi.Bytes(&at))}
	if err := modify(channel.DriverData{Request: abi.Bytes(&request), Response: abi.Bytes(&at)}); err != nil {
		return err
	}
	return q.remap(at)
}
