package mlx4

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/wire/roce"
)

var sendOpcodes = [...]uint32{
	ib.Send: abi.WCSend, ib.SendImmediate: abi.WCSend, ib.SendInvalidate: abi.WCSend,
	ib.Write: abi.WCWrite, ib.WriteImmediate: abi.WCWrite, ib.Read: abi.WCRead,
	ib.CompareSwap: abi.WCCompareSwap, ib.FetchAdd: abi.WCFetchAdd,
	ib.BindWindow: abi.WCBindWindow, ib.LocalInvalidate: abi.WCInvalidate,
}

type cq struct {
	storage
	ring     mlx4ring.Completions
	number   uint32
	consumer uint32
	sequence uint8

	qps       directory[roce.QPN, qp]
	xrcQueues directory[roce.SRQN, srq]
}

func (c *context) CreateCQ(
	spec provider.CQSpec, create func(uint32, channel.DriverData) (abi.CreateCQResp, error),
) (_ provider.CQ, err error) {
	q := &cq{sequence: mlx4ring.FirstSequence, ring: mlx4ring.Completions{
		Shape: mlx4ring.CompletionShape(spec.Depth, c.cqeSize), InfiniBand: c.infiniBand, Timestamps: spec.Timestamps,
	}}
	q.storage, err = c.newStorage(q.ring.Size())
	if err != nil {
		return nil, err
	}
	var made abi.Mlx4NumberResp
	if _, err := create(q.Depth(), channel.DriverData{Request: q.request(), Response: abi.Bytes(&made)}); err != nil {
		q.free()
		return nil, err
	}
	q.number = made.Number
	return q, nil
}

// cqOf returns nil for a CQ that a queue does not have.
func cqOf(c provider.CQ) *cq {
	q, _ := c.(*cq)
	return q
}

func (q *cq) Depth() uint32 { return q.ring.Count - 1 }

func (q *cq) Next(c *provider.Completion) bool {
	for q.ring.Ready(q.buffer.Bytes, q.consumer) {
		cqe := q.ring.Get(q.buffer.Bytes, q.consumer)
		q.consumer++
		if id, ok := q.retire(&cqe); ok {
			c.ID = id
			q.describe(c, &cqe)
			return true
		}
		q.Release()
	}
	return false
}

// retire frees the WQEs that a CQE stands for, and returns the ID of the last.
func (q *cq) retire(cqe *mlx4ring.Completion) (id uint64, ok bool) {
	if cqe.QPN&mlx4ring.XRCTargetBit != 0 {
		if shared := q.xrcQueues.find(roce.SRQN(cqe.Source)); shared != nil {
			return shared.retire(cqe.Index), true
		}
		return 0, false
	}
	switch owner := q.qps.find(cqe.QPN); {
	case owner == nil:
		return 0, false
	case !cqe.Receive:
		return owner.sends.retire(uint32(cqe.Index - uint16(owner.sends.tail.Load())))
	case owner.shared != nil:
		return owner.shared.retire(cqe.Index), true
	default:
		return owner.receives.retire(0)
	}
}

func (q *cq) describe(c *provider.Completion, cqe *mlx4ring.Completion) {
	c.QPN, c.Status, c.Length, c.VendorError = cqe.QPN, cqe.Status, cqe.Length, uint32(cqe.VendorError)
	if q.ring.Timestamps {
		c.Timestamp = provider.Elapsed(cqe.Timestamp, q.context.clockKHz)
	}
	if !cqe.Receive {
		if cqe.Status == ib.Success {
			c.Opcode = sendOpcodes[cqe.Opcode]
		}
		return
	}
	c.Opcode = abi.WCRecv
	if cqe.Status != ib.Success {
		return
	}
	c.SL, c.SLID, c.VLAN = cqe.SL, cqe.SLID, cqe.VLAN
	if cqe.QPN&mlx4ring.XRCTargetBit == 0 {
		c.SrcQP = roce.QPN(cqe.Source)
	}
	switch cqe.Opcode {
	case ib.WriteImmediate:
		c.Opcode, c.Flags, c.Immediate = abi.WCRecvWithWrite, abi.WCWithImmediate, cqe.Immediate
	case ib.SendImmediate:
		c.Flags, c.Immediate = abi.WCWithImmediate, cqe.Immediate
	case ib.SendInvalidate:
		c.Flags, c.Invalidated = abi.WCWithInvalidate, roce.Key(cqe.Immediate)
	}
	if cqe.GRH {
		c.Flags |= abi.WCWithGRH
	}
	if cqe.ChecksumOK {
		c.Flags |= abi.WCChecksumOK
	}
}

func (q *cq) Release() { mlx4ring.PutConsumer(q.record, q.consumer) }

func (q *cq) Arm(solicitedOnly bool) error {
	q.context.uar.RingArm(q.record, q.number, mlx4ring.Arm{
		SolicitedOnly: solicitedOnly, Sequence: q.sequence, Consumer: q.consumer,
	})
	return nil
}

func (q *cq) Notified() { q.sequence++ }

func (q *cq) Resize(depth uint32, resize func(uint32, channel.DriverData) (abi.ResizeCQResp, error)) error {
	resized := q.ring
	resized.Shape = mlx4ring.CompletionShape(depth, q.ring.Stride)
	buffer, err := q.context.file.Alloc(resized.Size())
	if err != nil {
		return err
	}
	request := abi.Mlx4ResizeCQ{BufAddr: abi.Address(buffer.Bytes)}
	if _, err := resize(resized.Count-1, channel.DriverData{Request: abi.Bytes(&request)}); err != nil {
		buffer.Free()
		return err
	}
	// The device has used up an index on its mark, so the unpolled entries move along by one.
	for index := q.consumer; q.ring.Ready(q.buffer.Bytes, index); index++ {
		if slot := q.ring.Entry(q.buffer.Bytes, index); !q.ring.IsResizeMark(slot) {
			resized.Move(buffer.Bytes, index+1, slot)
		}
	}
	q.buffer.Free()
	q.ring, q.buffer = resized, buffer
	q.consumer++
	q.Release()
	return nil
}

// purge removes the CQEs of a queue that will get no more, by moving older entries up over them.
func (q *cq) purge(doomed func(*mlx4ring.Completion) bool) {
	ring, end := q.buffer.Bytes, q.consumer
	for q.ring.Ready(ring, end) {
		end++
	}
	kept := end
	for index := end; index != q.consumer; {
		index--
		if cqe := q.ring.Get(ring, index); !doomed(&cqe) {
			kept--
			q.ring.Move(ring, kept, q.ring.Entry(ring, index))
		}
	}
	q.consumer = kept
	q.Release()
}

func (q *cq) Close() { q.free() }
