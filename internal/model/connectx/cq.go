package connectx

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

// CQLayout is where a CQ lies, and how its generation marks entries and requests.
type CQLayout struct {
	Ring   nic.Ring
	Record uint64
	// OwnerBit lies in the last byte of an entry.
	OwnerBit uint8
	// FirstSequence is the number of the first arm request. ArmOf finds the request in a copy of the record.
	FirstSequence uint8
	ArmOf         func(record []byte) ib.Arm
}

// CQ is a completion ring, but for the content of its entries.
type CQ struct {
	Publisher nic.Publisher

	context *Context
	record  uint64
	// unpolled is an upper bound: the record is read only when the ring seems full.
	unpolled uint32
	// onRecord is recountFrom, bound once so that passing it allocates nothing.
	onRecord func(record []byte)
	// ignoresOverrun says that the program need not tell how far it has polled.
	ignoresOverrun bool
	// overrun is for good, as on the hardware. Receives complete by their order, so none may follow a lost one.
	overrun bool
	// unwritable says that the client has been told of a ring that is no longer there.
	unwritable bool
	events     events
}

// NewCQ returns an empty CQ in memory that has been checked.
func (c *Context) NewCQ(spec device.CQSpec, layout CQLayout, data *device.DriverData) *CQ {
	q := &CQ{
		Publisher: nic.NewPublisher(c.DMA, layout.Ring, int(layout.Ring.Stride)-1, layout.OwnerBit),
		context:   c, record: layout.Record, ignoresOverrun: spec.IgnoreOverrun,
	}
	q.onRecord = q.recountFrom
	q.startEvents(spec, &layout)
	q.declareMemory(data)
	return q
}

func (q *CQ) declareMemory(data *device.DriverData) {
	data.Uses(q.Publisher.Base, q.Publisher.Size())
	data.Uses(q.record, mlx4ring.CompletionRecordSize)
}

// Depth implements [device.CQ].
func (q *CQ) Depth() uint32 { return q.Publisher.Count - 1 }

func (q *CQ) recount() {
	if record, err := q.context.Record(q.record); err == nil {
		q.recountFrom(record)
	}
}

// recountFrom lowers unpolled to what the record says. Just after a resize, the record is still one behind.
func (q *CQ) recountFrom(record []byte) {
	q.unpolled = min(q.unpolled, mlx4ring.Unpolled(record, q.Publisher.Next))
}

// Backlog implements [device.PurgedCQ].
func (q *CQ) Backlog() uint32 {
	if q.ignoresOverrun {
		return 0
	}
	q.recount()
	return q.unpolled
}

// Stage returns the zeroed slot for a completion, and its index. The slot is nil if the ring is full.
func (q *CQ) Stage(c *ib.Completion) (slot []byte, index uint32) {
	if !q.ignoresOverrun && !q.overrun && q.unpolled >= q.Depth() {
		q.recount()
		q.overrun = q.unpolled >= q.Depth()
	}
	if q.overrun {
		return nil, 0
	}
	q.count(c)
	index = q.Publisher.Next
	return q.Publisher.Stage(), index
}

// Encoder fills the zeroed slot of an index with a completion.
type Encoder func(slot []byte, index uint32, c *ib.Completion)

// WriteBehind does the work of [transport.Follower]. It declines where the ring may be full.
func (q *CQ) WriteBehind(spans []memory.Span, c *ib.Completion, encode Encoder) bool {
	if q.overrun || !q.ignoresOverrun && q.unpolled >= q.Depth() || q.Publisher.Staged() {
		return false
	}
	index := q.Publisher.Next
	encode(q.Publisher.Stage(), index, c)
	written := q.Publisher.FlushBehind(spans)
	if written {
		q.count(c)
	}
	return written
}

func (q *CQ) count(c *ib.Completion) {
	q.events.Add(c.Solicited || c.Status != ib.Success)
	q.unpolled = min(q.unpolled+1, q.Depth())
	if q.unpolled == q.Depth() && !q.ignoresOverrun {
		// A small CQ seems full after each completion, and its program mostly polls before it posts again.
		q.context.DMA.ReadAlong(q.record, q.onRecord)
	}
}

// Flushed takes the outcome of writing the staged entries, and reports whether they raise an event.
func (q *CQ) Flushed(err error) (notify bool) {
	if err == nil {
		return q.published()
	}
	if !q.unwritable && !Gone(err) {
		q.context.Report(ib.SeverityError, 0, nic.Unwritable(err))
	}
	q.unwritable = true
	return false
}

// Fit refuses a new ring of count slots that is too small, and else returns how many entries will move there.
func (q *CQ) Fit(count uint32) (unpolled uint32, err error) {
	q.recount()
	if q.unpolled >= count {
		return 0, ib.Refuse(syscall.EINVAL, "the CQ holds %d unpolled completions, more than the %d that would fit",
			q.unpolled, count-1)
	}
	return q.unpolled, nil
}

// MoveTo goes on in a new ring. It takes the outcome of writing the mark that ends the old one.
// The provider then copies each unpolled CQE to the next index of the new ring.
func (q *CQ) MoveTo(ring nic.Ring, marked error, data *device.DriverData) error {
	if marked != nil {
		q.Publisher.Next--
		return ib.Refuse(syscall.EFAULT, "the CQ's old buffer cannot be written: %v", marked)
	}
	q.Publisher.Ring = ring
	// A request that the device has not seen yet counts in the old indices.
	q.readArm()
	q.events.Shift()
	q.fireNow()
	q.declareMemory(data)
	return nil
}

// Close implements [device.CQ].
func (q *CQ) Close() { q.context.unannounced.Remove(q) }
