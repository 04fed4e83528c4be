package mlx5

import (
	"cmp"
	"encoding/binary"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

// completionQueue never fills its ring: the provider has marked the slots as invalid.
type completionQueue struct {
	*connectx.CQ
	context *context
	// Programs may read timestamps without having asked for them. Then a batch of entries shares one.
	exactTimestamps bool
	// timestamp and user are those of the entry that is being made.
	timestamp uint64
	user      uint32
}

func (c *context) CreateCQ(spec device.CQSpec, data *device.DriverData) (device.CQ, error) {
	request, err := connectx.RequestOf[abi.Mlx5CreateCQ](data)
	if err != nil {
		return nil, err
	}
	if request.CQECompEn != 0 || request.Flags&^abi.Mlx5CQPadded != 0 {
		return nil, ib.Refuse(syscall.EOPNOTSUPP, "the device has no compressed CQEs, and no CQ flag but padding")
	}
	ring, err := c.completionRing(request.BufAddr, spec.Depth, request.CQESize)
	if err := cmp.Or(err, c.CheckRecord(request.DBAddr, mlx5entry.RecordSize)); err != nil {
		return nil, err
	}
	unarmed := binary.BigEndian.AppendUint32(nil, mlx5entry.NoRequest)
	if err := c.DMA.Write(request.DBAddr+mlx5entry.ArmOffset, unarmed); err != nil {
		return nil, ib.Refuse(syscall.EFAULT, "the doorbell record at %#x cannot be written: %v", request.DBAddr, err)
	}
	layout := connectx.CQLayout{Ring: ring, Record: request.DBAddr, OwnerBit: abi.Mlx5Owner, ArmOf: mlx5entry.ArmOf}
	data.Response = abi.Bytes(&abi.Mlx5NumberResp{Number: spec.Number})
	return &completionQueue{CQ: c.NewCQ(spec, layout, data), context: c, exactTimestamps: spec.Timestamps}, nil
}

func (c *context) completionRing(addr uint64, depth, entrySize uint32) (nic.Ring, error) {
	if size := uint32(abi.Size[abi.Mlx5CQE]()); entrySize != size && entrySize != 2*size {
		return nic.Ring{}, ib.Refuse(syscall.EINVAL, "cqe_size is %d, and the device has %d and %d",
			entrySize, size, 2*size)
	}
	ring := nic.Ring{Base: addr, Count: mlx4ring.CompletionShape(depth, entrySize).Count, Stride: entrySize}
	return ring, c.CheckBuffer(addr, ring.Size())
}

// prepare finds the user index and the time of a completion. It returns false if its queue is gone.
func (q *completionQueue) prepare(c *ib.Completion) (exists bool) {
	if q.user, exists = q.context.users[uint32(c.QPN)]; !exists {
		// An XRC target has no index, so its receives bear that of their SRQ.
		q.user, exists = q.context.users[uint32(c.SRQ)]
	}
	if exists && (q.exactTimestamps || !q.Publisher.Staged()) {
		q.timestamp = q.context.clock.sync()
	}
	return exists
}

func (q *completionQueue) encode(slot []byte, index uint32, c *ib.Completion) {
	mlx5entry.Encode(slot, mlx5entry.Owner(index, q.Publisher.Count), c, q.user, q.timestamp)
}

func (q *completionQueue) Push(c *ib.Completion) bool {
	if !q.prepare(c) {
		// The provider has given the queue's index to another, or would fail the poll.
		return true
	}
	slot, index := q.Stage(c)
	if slot != nil {
		q.encode(slot, index, c)
	}
	return slot != nil
}

// PushBehind implements [transport.Follower].
func (q *completionQueue) PushBehind(spans []memory.Span, c *ib.Completion) bool {
	return q.prepare(c) && q.WriteBehind(spans, c, q.encode)
}

func (q *completionQueue) Publish() (notify bool) { return q.Flushed(q.Publisher.Flush()) }

func (q *completionQueue) Resize(depth uint32, data *device.DriverData) error {
	request, err := connectx.RequestOf[abi.Mlx5ResizeCQ](data)
	if err != nil {
		return err
	}
	if uint32(request.CQESize) != q.Publisher.Stride {
		return ib.Refuse(syscall.EINVAL, "cqe_size is %d, and the CQ's entries have %d bytes",
			request.CQESize, q.Publisher.Stride)
	}
	ring, err := q.context.completionRing(request.BufAddr, depth, q.Publisher.Stride)
	if err != nil {
		return err
	}
	if _, err := q.Fit(ring.Count); err != nil {
		return err
	}
	owner := mlx5entry.Owner(q.Publisher.Next, q.Publisher.Count)
	mlx5entry.PutResizeMark(q.Publisher.Stage(), owner)
	return q.MoveTo(ring, q.Publisher.Flush(), data)
}
