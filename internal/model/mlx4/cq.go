package mlx4

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

// vacateBytes is how much of a new ring one write makes vacant.
const vacateBytes = 64 << 10

type completionQueue struct {
	context   *context
	ring      mlx4ring.Completions
	publisher nic.Publisher
	record    uint64
	// unpolled is an upper bound: the record is read only when the ring seems full.
	unpolled uint32
	// zeroed is the slots of a new ring that are still as the provider handed them over.
	zeroed zeroedSlots
	// overrun is for good, as on the hardware. Receives complete by their order, so none may follow a lost one.
	overrun bool
	// unwritable says that the client has been told of a ring that is no longer there.
	unwritable bool
	events     events
}

// zeroedSlots is a range of indices. Zeros look like CQEs, but the provider reads in order and stops at the first
// vacant slot, so it is enough to vacate them just ahead of the producer. That spares filling a huge ring at once.
type zeroedSlots struct{ first, count uint32 }

// vacateThrough makes the slots up to an index, and some after it, look as if their CQEs were still to come.
func (z *zeroedSlots) vacateThrough(index uint32, c *context, ring *mlx4ring.Completions, base uint64) error {
	for z.count > 0 && int32(index-z.first) >= 0 {
		slot := z.first & (ring.Count - 1)
		n := min(z.count, ring.Count-slot, vacateBytes/ring.Stride)
		if err := c.fill(base+uint64(slot)*uint64(ring.Stride), int(n*ring.Stride), ring.Vacant(z.first)); err != nil {
			return err
		}
		z.first, z.count = z.first+n, z.count-n
	}
	return nil
}

func (c *context) fill(addr uint64, size int, value byte) error {
	c.filler = slices.Grow(c.filler[:0], size)[:size]
	c.filler[0] = value
	for done := 1; done < size; done *= 2 {
		copy(c.filler[done:], c.filler[:done])
	}
	return c.dma.Write(addr, c.filler)
}

func (c *context) CreateCQ(spec device.CQSpec, data *device.DriverData) (device.CQ, error) {
	request, err := requestOf[abi.Mlx4CreateQueue](data)
	if err := cmp.Or(err, c.checkRecord(request.DBAddr, mlx4ring.CompletionRecordSize)); err != nil {
		return nil, err
	}
	q := &completionQueue{context: c, record: request.DBAddr, ring: mlx4ring.Completions{
		Shape:      mlx4ring.CompletionShape(spec.Depth, c.cqeSize),
		InfiniBand: c.profile.InfiniBand, Timestamps: spec.Timestamps,
	}}
	q.zeroed.count = q.ring.Count
	if err := c.adoptRing(&q.ring, request.BufAddr, &q.zeroed); err != nil {
		return nil, err
	}
	q.publisher = nic.NewPublisher(c.dma, ringAt(request.BufAddr, q.ring.Shape), q.ring.OwnerOffset())
	q.startEvents(spec)
	q.declareMemory(data)
	data.Response = abi.Bytes(&abi.Mlx4NumberResp{Number: spec.Number})
	return q, nil
}

func (q *completionQueue) declareMemory(data *device.DriverData) {
	data.Uses(q.publisher.Base, q.ring.Size())
	data.Uses(q.record, mlx4ring.CompletionRecordSize)
}

// adoptRing checks a new ring, and makes it look empty.
func (c *context) adoptRing(ring *mlx4ring.Completions, addr uint64, zeroed *zeroedSlots) error {
	if err := c.checkBuffer(addr, ring.Size()); err != nil {
		return err
	}
	if err := zeroed.vacateThrough(zeroed.first, c, ring, addr); err != nil {
		return ib.Refuse(syscall.EFAULT, "the CQ's buffer at %#x cannot be written: %v", addr, err)
	}
	return nil
}

func (q *completionQueue) Depth() uint32 { return q.ring.Count - 1 }

// recount lowers unpolled to what the record says. Just after a resize, the record is still one behind.
func (q *completionQueue) recount() {
	if record, err := q.context.record(q.record); err == nil {
		q.unpolled = min(q.unpolled, mlx4ring.Unpolled(record, q.publisher.Next))
	}
}

// Backlog implements [device.PurgedCQ].
func (q *completionQueue) Backlog() uint32 {
	q.recount()
	return q.unpolled
}

func (q *completionQueue) Push(c *ib.Completion) bool {
	if !q.overrun && q.unpolled >= q.Depth() {
		q.recount()
		q.overrun = q.unpolled >= q.Depth()
	}
	if q.overrun {
		return false
	}
	var timestamp uint64
	if q.ring.Timestamps {
		timestamp = q.context.tick()
	}
	format := mlx4entry.CompletionFormat{
		Count: q.ring.Count, InfiniBand: q.ring.InfiniBand, Timestamps: q.ring.Timestamps,
	}
	index := q.publisher.Next
	format.Encode(q.publisher.Stage(), index, c, timestamp)
	q.events.Add(c.Solicited || c.Status != ib.Success)
	q.unpolled++
	return true
}

// flush writes the staged entries, once the slot after them is vacant.
func (q *completionQueue) flush() error {
	err := q.zeroed.vacateThrough(q.publisher.Next, q.context, &q.ring, q.publisher.Base)
	return cmp.Or(err, q.publisher.Flush())
}

func (q *completionQueue) Publish() (notify bool) {
	if err := q.flush(); err != nil {
		if !q.unwritable && !gone(err) {
			q.context.env.Report(ib.SeverityError, 0, nic.Unwritable(err))
		}
		q.unwritable = true
		return false
	}
	return q.published()
}

// Resize ends the old ring with a mark. The provider then copies each unpolled CQE to the next index of the new one.
func (q *completionQueue) Resize(depth uint32, data *device.DriverData) error {
	request, err := requestOf[abi.Mlx4ResizeCQ](data)
	if err != nil {
		return err
	}
	resized := q.ring
	resized.Shape = mlx4ring.CompletionShape(depth, q.ring.Stride)
	q.recount()
	if q.unpolled >= resized.Count {
		return ib.Refuse(syscall.EINVAL, "the CQ holds %d unpolled completions, more than the %d that would fit",
			q.unpolled, resized.Count-1)
	}
	mark := q.publisher.Next
	zeroed := zeroedSlots{first: mark + 1, count: resized.Count - q.unpolled}
	if err := q.context.adoptRing(&resized, request.BufAddr, &zeroed); err != nil {
		return err
	}
	q.ring.PutResizeMark(q.publisher.Stage(), mark)
	if err := q.flush(); err != nil {
		q.publisher.Next = mark
		return ib.Refuse(syscall.EFAULT, "the CQ's old buffer cannot be written: %v", err)
	}
	q.ring, q.publisher.Ring, q.zeroed = resized, ringAt(request.BufAddr, resized.Shape), zeroed
	// A request that the device has not seen yet counts in the old indices.
	q.readArm()
	q.events.Shift()
	q.fireNow()
	q.declareMemory(data)
	return nil
}

func (q *completionQueue) Close() { q.context.unannounced.Remove(q) }
