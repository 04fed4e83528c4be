package mlx4

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

// events is the part of a CQ that raises completion events.
type events struct {
	nic.Arming
	// notify is nil if nobody hears them.
	notify func()
	// announced says that the client never hides a request from the device by overwriting it, and
	// does not rely on the CQ doorbell to be told of an entry that is there already.
	announced bool
	// armsSeen is the context's count of arms when the record was last read.
	armsSeen uint64
	// watched says that the CQ is in the context's group of unannounced ones.
	watched bool
}

func (q *completionQueue) startEvents(spec device.CQSpec) {
	q.events.Sequence, q.events.Retroactive = mlx4ring.FirstSequence, true
	// The Go library only ever widens a request, and polls after it.
	q.events.announced = q.context.env.Doorbells.Announced() || q.context.dma.Shares(q.publisher.Base)
	if !spec.NoChannel {
		q.events.notify = spec.Notify
	}
}

// published reports whether the entries that have just become visible raise an event.
func (q *completionQueue) published() bool {
	if q.events.notify == nil {
		return false
	}
	q.events.Fence()
	q.context.takeArm()
	// All CQs share the doorbell. The record can have changed only if that has rung.
	if q.events.armsSeen != q.context.arms {
		q.readArm()
	}
	return q.fire()
}

func (q *completionQueue) readArm() {
	record, err := q.context.record(q.record)
	if err == nil {
		q.request(record)
	}
}

func (q *completionQueue) request(record []byte) {
	arm := ib.Arm(mlx4ring.ArmOf(record))
	// Nothing shows whether it overwrote a request for any completion. An extra event is the lesser harm.
	arm.SolicitedOnly = arm.SolicitedOnly && q.events.announced
	q.events.Request(arm)
	q.events.armsSeen = q.context.arms
}

// fire reports whether to raise an event, and watches the CQ doorbell for as long as a request could call for one.
func (q *completionQueue) fire() bool {
	e := &q.events
	fired := e.Fire()
	watched := e.Pending() && !e.announced
	if watched && !e.watched {
		q.context.unannounced.Add(q)
	} else if !watched && e.watched {
		q.context.unannounced.Remove(q)
	}
	e.watched = watched
	return fired
}

// fireNow raises the event of a request that an entry in the ring meets. Staged entries leave that to Publish.
func (q *completionQueue) fireNow() bool {
	fired := q.events.notify != nil && !q.publisher.Staged() && q.fire()
	if fired {
		q.events.notify()
	}
	return fired
}

// Prompt implements [doorbell.Prompter].
func (q *completionQueue) Prompt() {
	q.events.announced = true
	q.context.takeArm()
	q.readArm()
	q.fireNow()
}

// Probe implements [doorbell.Queue].
func (q *completionQueue) Probe() (addr uint64, size int) {
	if q.events.armsSeen == q.context.arms {
		return 0, 0
	}
	return q.record, mlx4ring.CompletionRecordSize
}

// Probed implements [doorbell.Queue].
func (q *completionQueue) Probed(record []byte) bool {
	q.request(record)
	return q.fireNow()
}

func (q *completionQueue) Stranded() uint32 { return q.events.Stranded() }

func (q *completionQueue) Arm(bool) error {
	return ib.Refuse(syscall.EOPNOTSUPP, "an mlx4 CQ is armed through its doorbell")
}
