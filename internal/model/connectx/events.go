package connectx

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
	armOf func(record []byte) ib.Arm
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

func (q *CQ) startEvents(spec device.CQSpec, layout *CQLayout) {
	q.events.Sequence, q.events.Retroactive, q.events.armOf = layout.FirstSequence, true, layout.ArmOf
	// The Go library only ever widens a request, and polls after it.
	q.events.announced = q.context.Doorbells.Announced() || q.context.DMA.Shares(q.Publisher.Base)
	if !spec.NoChannel {
		q.events.notify = spec.Notify
	}
}

// published reports whether the entries that have just become visible raise an event.
func (q *CQ) published() bool {
	if q.events.notify == nil {
		return false
	}
	q.events.Fence()
	q.context.PollArms()
	// All CQs share the doorbell. The record can have changed only if that has rung, and can only widen a request.
	if q.events.armsSeen != q.context.arms && !q.events.ArmedForAny() {
		q.readArm()
	}
	return q.fire()
}

func (q *CQ) readArm() {
	record, err := q.context.Record(q.record)
	if err == nil {
		q.request(record)
	}
}

func (q *CQ) request(record []byte) {
	arm := q.events.armOf(record)
	// Nothing shows whether it overwrote a request for any completion. An extra event is the lesser harm.
	arm.SolicitedOnly = arm.SolicitedOnly && q.events.announced
	q.events.Request(arm)
	q.events.armsSeen = q.context.arms
}

// fire reports whether to raise an event, and watches the CQ doorbell for as long as a request could call for one.
func (q *CQ) fire() bool {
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
func (q *CQ) fireNow() bool {
	fired := q.events.notify != nil && !q.Publisher.Staged() && q.fire()
	if fired {
		q.events.notify()
	}
	return fired
}

// Prompt implements [doorbell.Prompter].
func (q *CQ) Prompt() {
	q.events.announced = true
	q.context.PollArms()
	q.readArm()
	q.fireNow()
}

// Probe implements [doorbell.Queue].
func (q *CQ) Probe() (addr uint64, size int) {
	if q.events.armsSeen == q.context.arms {
		return 0, 0
	}
	return q.record, mlx4ring.CompletionRecordSize
}

// Probed implements [doorbell.Queue].
func (q *CQ) Probed(record []byte) bool {
	q.request(record)
	return q.fireNow()
}

// Stranded implements [device.CQ].
func (q *CQ) Stranded() uint32 { return q.events.Stranded() }

// Arm implements [device.CQ].
func (q *CQ) Arm(bool) error {
	return ib.Refuse(syscall.EOPNOTSUPP, "this device's CQs are armed through their doorbell")
}
