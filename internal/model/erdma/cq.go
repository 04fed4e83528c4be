package erdma

import (
	"encoding/binary"
	"errors"
	"math"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/entries/erdmaentry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/queue/erdmaring"
)

// noCQ is a doorbell that names no CQ, so those that share its word read their records.
const noCQ = math.MaxUint64

type completionQueue struct {
	context   *context
	spec      device.CQSpec
	publisher nic.Publisher
	arming    nic.Arming
	// doorbell is never emptied: it holds the last request of the CQs that share it.
	doorbell erdmaring.Word
	record   uint64
	// announced says that the device hears of each request before a narrower one overwrites it.
	// Otherwise it goes by requests, the number that the provider's next one bears.
	announced bool
	requests  uint8
	// reported says that the client has been told of a ring that cannot be written.
	reported bool
}

func (c *context) CreateCQ(spec device.CQSpec, data *device.DriverData) (device.CQ, error) {
	depth := erdmaring.CQDepth(spec.Depth)
	at, err := c.adopt(data, depth*erdmaring.BlockSize)
	if err != nil {
		return nil, err
	}
	data.Response = abi.Bytes(&abi.ErdmaCreateCQResp{CQID: spec.Number, NumCQE: depth})
	return &completionQueue{
		context: c, spec: spec, record: at.RecordAddr,
		doorbell: erdmaring.WordAt(c.armPage.Bytes, erdmaring.ArmOffset(spec.Number)),
		publisher: nic.NewPublisher(c.dma, nic.Ring{Base: at.BufferAddr, Count: depth, Stride: erdmaring.BlockSize},
			erdmaring.OwnerOffset, erdmaentry.OwnerBit),
	}, nil
}

func (q *completionQueue) Depth() uint32 { return q.publisher.Count }

// Push cannot find the ring full: the provider tells how far it has read only when it arms.
func (q *completionQueue) Push(c *ib.Completion) bool {
	q.stage(c)
	q.count(c)
	return true
}

// PushBehind implements [transport.Follower].
func (q *completionQueue) PushBehind(spans []memory.Span, c *ib.Completion) bool {
	if q.publisher.Staged() {
		return false
	}
	q.stage(c)
	written := q.publisher.FlushBehind(spans)
	if written {
		q.count(c)
	}
	return written
}

func (q *completionQueue) stage(c *ib.Completion) {
	owner := erdmaentry.Owner(q.publisher.Next, q.Depth())
	erdmaentry.EncodeCompletion(q.publisher.Stage(), owner, uint8(opcodeOf(c)), uint8(syndromeOf(c)), c)
}

func (q *completionQueue) count(c *ib.Completion) {
	q.arming.Add(c.Status != ib.Success || c.Receive && c.Solicited)
}

// Substitute implements [transport.Substituter].
func (q *completionQueue) Substitute(c *ib.Completion) ib.Status {
	status, _ := syndromeOf(c).Status()
	return ib.Status(status)
}

func (q *completionQueue) Publish() bool {
	err := q.publisher.Flush()
	if err != nil && !errors.Is(err, memory.ErrGone) && !q.reported {
		q.reported = true
		q.context.env.Report(ib.SeverityError, 0, nic.Unwritable(err))
	}
	if q.spec.NoChannel {
		return false
	}
	q.arming.Fence()
	q.readArm()
	return q.arming.Fire()
}

// Prompt implements [doorbell.Prompter]. An entry that is there already raises no event: Linux's driver, which has
// to report such entries, looks for them itself after arming.
func (q *completionQueue) Prompt() {
	q.announced = true
	q.readArm()
}

func (q *completionQueue) readArm() {
	value := q.doorbell.Load()
	arm, cq, count := erdmaentry.DecodeArm(value)
	if q.context.model.dropping() || value != 0 && cq != q.spec.Number {
		record, err := q.context.dma.Record(q.record, erdmaring.DoorbellSize)
		if err != nil {
			return
		}
		arm, _, count = erdmaentry.DecodeArm(binary.LittleEndian.Uint64(record))
	}
	if !arm.Requested {
		return
	}
	// A request that was overwritten unseen may have been for any completion. An extra event is the lesser harm.
	seen, next := count == q.requests-1, count == q.requests
	if !q.announced && !seen && !next {
		arm.SolicitedOnly = false
	}
	q.requests = count + 1
	q.arming.Request(arm)
}

func (q *completionQueue) Stranded() uint32 { return q.arming.Stranded() }

func (q *completionQueue) Arm(bool) error {
	return ib.Refuse(syscall.EOPNOTSUPP, "an erdma CQ is armed by its doorbell, not by a command")
}

func (q *completionQueue) Resize(uint32, *device.DriverData) error {
	return ib.Refuse(syscall.EOPNOTSUPP, "erdma cannot resize a CQ")
}

// Close keeps a later CQ of the same number from taking this one's request for its own.
func (q *completionQueue) Close() {
	if q.doorbell.Load() != 0 {
		q.doorbell.Store(noCQ)
	}
}
