package connectx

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

// Completions is the geometry and the format of a completion queue.
type Completions interface {
	Geometry() mlx4ring.Shape
	// Prepare makes a zeroed buffer an empty ring.
	Prepare(ring []byte)
	// Read sets cqe to the entry of an index, and reports whether the device has written that.
	Read(cqe *CQE, ring []byte, index uint32) bool
	// Move makes the entry in a slot, of this ring or of its forerunner, the one of another index.
	Move(ring []byte, index uint32, from []byte)
	IsResizeMark(slot []byte) bool
}

// CQE is a completion entry.
type CQE struct {
	mlx4ring.Completion
	// XRC says that Source is the name of the XRC SRQ whose receive it is.
	XRC bool
}

type cq struct {
	storage
	ring       Completions
	timestamps bool
	number     uint32
	consumer   uint32
	events     uint8
	// cqe keeps the entry that is being read off the heap.
	cqe CQE

	qps       provider.Directory[roce.QPN, qp]
	xrcQueues provider.Directory[uint32, srq]
}

// CreateCQ implements [provider.Context].
func (c *Context) CreateCQ(
	spec provider.CQSpec, create func(uint32, channel.DriverData) (abi.CreateCQResp, error),
) (_ provider.CQ, err error) {
	q := &cq{ring: c.generation.Completions(spec.Depth, spec.Timestamps), timestamps: spec.Timestamps}
	q.storage, err = c.newStorage(q.ring.Geometry().Size())
	if err != nil {
		return nil, err
	}
	q.ring.Prepare(q.buffer.Bytes)
	var made abi.Mlx4NumberResp
	driver := channel.DriverData{Request: c.generation.CreateCQ(q.placement()), Response: abi.Bytes(&made)}
	if _, err := create(q.Depth(), driver); err != nil {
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

func (q *cq) Depth() uint32 { return q.ring.Geometry().Count - 1 }

func (q *cq) read(index uint32) bool { return q.ring.Read(&q.cqe, q.buffer.Bytes, index) }

func (q *cq) Next(c *provider.Completion) bool {
	for q.read(q.consumer) {
		q.consumer++
		if id, ok := q.retire(&q.cqe); ok {
			c.ID = id
			q.describe(c, &q.cqe)
			return true
		}
		q.Release()
	}
	return false
}

// retire frees the WQEs that a CQE stands for, and returns the ID of the last.
func (q *cq) retire(cqe *CQE) (id uint64, ok bool) {
	if cqe.XRC {
		if shared := q.xrcQueues.Find(cqe.Source); shared != nil {
			return shared.retire(cqe.Index), true
		}
		return 0, false
	}
	switch owner := q.qps.Find(cqe.QPN); {
	case owner == nil:
		return 0, false
	case !cqe.Receive:
		return owner.sends.Finish(cqe)
	case owner.shared != nil:
		return owner.shared.retire(cqe.Index), true
	default:
		return owner.receives.Retire(0)
	}
}

func (q *cq) describe(c *provider.Completion, cqe *CQE) {
	c.QPN, c.Status, c.Length, c.VendorError = cqe.QPN, cqe.Status, cqe.Length, uint32(cqe.VendorError)
	if q.timestamps {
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
	if !cqe.XRC {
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
	q.context.generation.Arm(q.record, q.number, solicitedOnly, q.events, q.consumer)
	return nil
}

func (q *cq) Notified() { q.events++ }

func (q *cq) Resize(depth uint32, resize func(uint32, channel.DriverData) (abi.ResizeCQResp, error)) error {
	generation := q.context.generation
	resized := generation.Completions(depth, q.timestamps)
	buffer, err := q.context.file.Alloc(resized.Geometry().Size())
	if err != nil {
		return err
	}
	resized.Prepare(buffer.Bytes)
	driver := channel.DriverData{Request: generation.ResizeCQ(abi.Address(buffer.Bytes))}
	if _, err := resize(resized.Geometry().Count-1, driver); err != nil {
		buffer.Free()
		return err
	}
	// The device has used up an index on its mark, so the unpolled entries move along by one.
	for index := q.consumer; q.read(index); index++ {
		if slot := q.ring.Geometry().Entry(q.buffer.Bytes, index); !q.ring.IsResizeMark(slot) {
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
func (q *cq) purge(doomed func(*CQE) bool) {
	ring, end := q.buffer.Bytes, q.consumer
	for q.read(end) {
		end++
	}
	kept := end
	for index := end; index != q.consumer; {
		index--
		q.read(index)
		if !doomed(&q.cqe) {
			kept--
			q.ring.Move(ring, kept, q.ring.Geometry().Entry(ring, index))
		}
	}
	q.consumer = kept
	q.Release()
}

func (q *cq) Close() { q.free() }
