package mlx4

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

// vacateBytes is how much of a new ring one write makes vacant.
const vacateBytes = 64 << 10

type completionQueue struct {
	*connectx.CQ
	context *context
	ring    mlx4ring.Completions
	// zeroed is the slots of a new ring that are still as the provider handed them over.
	zeroed zeroedSlots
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
	return c.DMA.Write(addr, c.filler)
}

func (c *context) CreateCQ(spec device.CQSpec, data *device.DriverData) (device.CQ, error) {
	request, err := connectx.RequestOf[abi.Mlx4CreateQueue](data)
	if err := cmp.Or(err, c.CheckRecord(request.DBAddr, mlx4ring.CompletionRecordSize)); err != nil {
		return nil, err
	}
	q := &completionQueue{context: c, ring: mlx4ring.Completions{
		Shape:      mlx4ring.CompletionShape(spec.Depth, c.cqeSize),
		InfiniBand: c.profile.InfiniBand, Timestamps: spec.Timestamps,
	}}
	q.zeroed.count = q.ring.Count
	if err := c.adoptRing(&q.ring, request.BufAddr, &q.zeroed); err != nil {
		return nil, err
	}
	q.CQ = c.NewCQ(spec, connectx.CQLayout{
		Ring: ringAt(request.BufAddr, q.ring.Shape), Record: request.DBAddr, OwnerBit: abi.Mlx4Owner,
		FirstSequence: mlx4ring.FirstSequence, ArmOf: armOf,
	}, data)
	data.Response = abi.Bytes(&abi.Mlx4NumberResp{Number: spec.Number})
	return q, nil
}

func armOf(record []byte) ib.Arm { return ib.Arm(mlx4ring.ArmOf(record)) }

// adoptRing checks a new ring, and makes it look empty.
func (c *context) adoptRing(ring *mlx4ring.Completions, addr uint64, zeroed *zeroedSlots) error {
	if err := c.CheckBuffer(addr, ring.Size()); err != nil {
		return err
	}
	if err := zeroed.vacateThrough(zeroed.first, c, ring, addr); err != nil {
		return ib.Refuse(syscall.EFAULT, "the CQ's buffer at %#x cannot be written: %v", addr, err)
	}
	return nil
}

func (q *completionQueue) Push(c *ib.Completion) bool {
	slot, index := q.Stage(c)
	if slot == nil {
		return false
	}
	q.encode(slot, index, c)
	return true
}

// PushBehind implements [transport.Follower].
func (q *completionQueue) PushBehind(spans []memory.Span, c *ib.Completion) bool {
	err := q.zeroed.vacateThrough(q.Publisher.Next+1, q.context, &q.ring, q.Publisher.Base)
	return err == nil && q.WriteBehind(spans, c, q.encode)
}

func (q *completionQueue) encode(slot []byte, index uint32, c *ib.Completion) {
	var timestamp uint64
	if q.ring.Timestamps {
		timestamp = q.context.clock.Tick()
	}
	format := mlx4entry.CompletionFormat{
		Count: q.ring.Count, InfiniBand: q.ring.InfiniBand, Timestamps: q.ring.Timestamps,
	}
	format.Encode(slot, index, c, timestamp)
}

// flush writes the staged entries, once the slot after them is vacant.
func (q *completionQueue) flush() error {
	err := q.zeroed.vacateThrough(q.Publisher.Next, q.context, &q.ring, q.Publisher.Base)
	return cmp.Or(err, q.Publisher.Flush())
}

func (q *completionQueue) Publish() (notify bool) { return q.Flushed(q.flush()) }

func (q *completionQueue) Resize(depth uint32, data *device.DriverData) error {
	request, err := connectx.RequestOf[abi.Mlx4ResizeCQ](data)
	if err != nil {
		return err
	}
	resized := q.ring
	resized.Shape = mlx4ring.CompletionShape(depth, q.ring.Stride)
	unpolled, err := q.Fit(resized.Count)
	if err != nil {
		return err
	}
	mark := q.Publisher.Next
	zeroed := zeroedSlots{first: mark + 1, count: resized.Count - unpolled}
	if err := q.context.adoptRing(&resized, request.BufAddr, &zeroed); err != nil {
		return err
	}
	q.ring.PutResizeMark(q.Publisher.Stage(), mark)
	if err := q.MoveTo(ringAt(request.BufAddr, resized.Shape), q.flush(), data); err != nil {
		return err
	}
	q.ring, q.zeroed = resized, zeroed
	return nil
}
