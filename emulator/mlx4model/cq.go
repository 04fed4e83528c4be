package mlx4model

import (
	"bytes"
	"cmp"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

// fillChunk is the most that one write fills of a new ring.
const fillChunk = 256 << 10

type completionQueue struct {
	context   *context
	ring      mlx4ring.Completions
	publisher nic.Publisher
	record    uint64
	// unpolled is an upper bound: the record is read only when the ring seems full.
	unpolled uint32
	// overrun is for good, as on the hardware. Receives complete by their order, so none may follow a lost one.
	overrun bool
	// unwritable says that the client has been told of a ring that is no longer there.
	unwritable bool

	silent bool
	arming nic.Arming
	// arm is the record's request as of the context's arms count armsSeen.
	arm      nic.Arm
	armsSeen uint64
}

func (c *context) CreateCQ(spec device.CQSpec, data *device.DriverData) (device.CQ, error) {
	request, err := requestOf[abi.Mlx4CreateQueue](data)
	if err := cmp.Or(err, c.checkRecord(request.DBAddr, mlx4ring.CompletionRecordSize)); err != nil {
		return nil, err
	}
	q := &completionQueue{context: c, record: request.DBAddr, silent: spec.NoChannel, ring: mlx4ring.Completions{
		Shape: mlx4ring.CompletionShape(spec.Depth, c.cqeSize), InfiniBand: c.profile.InfiniBand, Timestamps: spec.Timestamps,
	}}
	if err := c.vacate(&q.ring, request.BufAddr, 0); err != nil {
		return nil, err
	}
	q.publisher = nic.NewPublisher(c.host, ringAt(request.BufAddr, q.ring.Shape), q.ring.OwnerOffset())
	q.arming.Sequence = mlx4ring.FirstSequence
	data.Response = abi.Bytes(&abi.Mlx4NumberResp{Number: spec.Number})
	return q, nil
}

// vacate makes a new ring empty from an index on. The provider hands over zeros, which look like CQEs.
func (c *context) vacate(ring *mlx4ring.Completions, addr uint64, first uint32) error {
	if err := c.checkBuffer(addr, ring.Size()); err != nil {
		return err
	}
	split := int(first&(ring.Count-1)) * int(ring.Stride)
	err := cmp.Or(c.fill(addr, split, ring.Vacant(first+ring.Count)), c.fill(addr+uint64(split), ring.Size()-split, ring.Vacant(first)))
	if err != nil {
		return ib.Refuse(syscall.EFAULT, "the CQ's buffer at %#x cannot be written: %v", addr, err)
	}
	return nil
}

func (c *context) fill(addr uint64, size int, value byte) (err error) {
	chunk := bytes.Repeat([]byte{value}, min(size, fillChunk))
	for done := 0; done < size && err == nil; done += len(chunk) {
		err = c.host.Write(addr+uint64(done), chunk[:min(len(chunk), size-done)])
	}
	return err
}

func (q *completionQueue) Depth() uint32 { return q.ring.Count - 1 }

// recount lowers unpolled to what the record says. Just after a resize, the record is still one behind.
func (q *completionQueue) recount() {
	if record, err := q.context.record(q.record); err == nil {
		q.unpolled = min(q.unpolled, mlx4ring.Unpolled(record, q.publisher.Next))
	}
}

func (q *completionQueue) Push(c *ib.Completion) bool {
	if !q.overrun && q.unpolled >= q.Depth() {
		q.recount()
		q.overrun = q.unpolled >= q.Depth()
	}
	if q.overrun {
		return false
	}
	cqe := mlx4ring.Completion{
		QPN: c.QPN, Status: c.Status, Opcode: c.Opcode, Receive: c.Receive, Index: uint16(c.ID), Length: c.Length,
		Immediate: c.Immediate, Source: uint32(c.SrcQP), GRH: c.GRH, SL: c.SL, SLID: c.SLID,
	}
	if c.Opcode == ib.SendInvalidate {
		cqe.Immediate = uint32(c.Invalidated)
	}
	if c.QPN&mlx4ring.XRCTargetBit != 0 {
		cqe.Source = uint32(c.SRQ)
	}
	if q.ring.Timestamps {
		cqe.Timestamp = q.context.tick()
	}
	index := q.publisher.Next
	q.ring.Put(q.publisher.Stage(), index, &cqe)
	q.arming.Add(index, c.Solicited || c.Status != ib.Success)
	q.unpolled++
	return true
}

func (q *completionQueue) Publish() (notify bool) {
	if err := q.publisher.Flush(); err != nil {
		if !q.unwritable && !gone(err) {
			q.context.env.Report(ib.SeverityError, 0, ib.Because("completions are being lost, because the CQ cannot be written: %v", err))
		}
		q.unwritable = true
		return false
	}
	return !q.silent && q.arming.Fire(q.readArm)
}

// readArm reads the record only if some CQ has rung the doorbell since it last did.
func (q *completionQueue) readArm() nic.Arm {
	c := q.context
	if c.uar.TakeArm() {
		c.arms++
	}
	if q.armsSeen != c.arms {
		if record, err := c.record(q.record); err == nil {
			q.arm, q.armsSeen = nic.Arm(mlx4ring.ArmOf(record)), c.arms
		}
	}
	return q.arm
}

func (q *completionQueue) Arm(bool) error {
	return ib.Refuse(syscall.EOPNOTSUPP, "an mlx4 CQ is armed through its doorbell")
}

// Resize ends the old ring with a mark. The provider then copies each unpolled CQE to the next index of the new one.
func (q *completionQueue) Resize(depth uint32, data *device.DriverData) error {
	request, err := requestOf[abi.Mlx4ResizeCQ](data)
	if err != nil {
		return err
	}
	resized := q.ring
	resized.Shape = mlx4ring.CompletionShape(depth, q.ring.Stride)
	if q.recount(); q.unpolled >= resized.Count {
		return ib.Refuse(syscall.EINVAL, "the CQ holds %d unpolled completions, more than the %d that would fit", q.unpolled, resized.Count-1)
	}
	mark := q.publisher.Next
	if err := q.context.vacate(&resized, request.BufAddr, mark+1); err != nil {
		return err
	}
	q.ring.PutResizeMark(q.publisher.Stage(), mark)
	if err := q.publisher.Flush(); err != nil {
		q.publisher.Next = mark
		return ib.Refuse(syscall.EFAULT, "the CQ's old buffer cannot be written: %v", err)
	}
	q.ring, q.publisher.Ring = resized, ringAt(request.BufAddr, resized.Shape)
	return nil
}

func (q *completionQueue) Close() {}
