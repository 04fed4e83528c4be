package rxe

import (
	"encoding/binary"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
)

type completionQueue struct {
	sharedRing
	context *context
	// stamped says that entries get timestamps, each of which costs a reading of the clock.
	stamped bool
	armed   nic.Scope
	// wakes is the narrowest scope that the entries since the last Publish meet.
	wakes  nic.Scope
	notify func()
	// armBit may be nil.
	armBit *doorbell.ArmBit

	// After a resize, the entries in backlog and then those in waiting have yet to reach the ring.
	backlog backlog
	waiting []abi.RxeCQE
	mover   *clock.Timer
}

func (c *context) CreateCQ(spec device.CQSpec, data *device.DriverData) (device.CQ, error) {
	ring, err := c.newRing(spec.Depth, abi.Size[abi.RxeCQE]())
	if err != nil {
		return nil, err
	}
	data.Response = abi.Bytes(new(ring.mapping()))
	q := &completionQueue{
		sharedRing: ring, context: c, stamped: spec.Timestamps, notify: spec.Notify, armBit: spec.ArmBit,
	}
	q.mover = c.Clock.NewTimer(q.moveLater)
	return q, nil
}

var sendOpcodes = [256]uint8{
	ib.Write: abi.WCWrite, ib.WriteImmediate: abi.WCWrite, ib.Read: abi.WCRead,
	ib.CompareSwap: abi.WCCompareSwap, ib.FetchAdd: abi.WCFetchAdd, ib.BindWindow: abi.WCBindWindow,
	ib.LocalInvalidate: abi.WCInvalidate, ib.Flush: abi.WCFlush, ib.AtomicWrite: abi.WCAtomicWrite,
}

// held returns how many entries have yet to reach the ring.
func (q *completionQueue) held() uint32 { return q.backlog.count + uint32(len(q.waiting)) }

func (q *completionQueue) Push(c *ib.Completion) bool {
	if held := q.held(); held > 0 {
		if q.Unreleased()+held >= q.Depth() {
			return false
		}
		q.waiting = append(q.waiting, abi.RxeCQE{})
		q.describe(&q.waiting[len(q.waiting)-1], c)
		return true
	}
	slot := q.Reserve()
	if slot == nil {
		return false
	}
	q.describe(abi.At[abi.RxeCQE](slot, 0), c)
	if c.Solicited || c.Status != ib.Success {
		q.wakes = nic.Solicited
	} else if q.wakes == nic.Unarmed {
		q.wakes = nic.Any
	}
	return true
}

func (q *completionQueue) describe(entry *abi.RxeCQE, c *ib.Completion) {
	*entry = abi.RxeCQE{
		WC: abi.WC{
			WRID: c.ID, Status: uint32(c.Status), Opcode: uint32(sendOpcodes[c.Opcode]), ByteLen: c.Length,
			QPNum: uint32(c.QPN), PortNum: 1,
		},
	}
	if q.stamped {
		now := q.context.Clock.Stamp()
		entry.Timestamp, entry.Realtime = uint64(now), uint64(q.context.Clock.Start.UnixNano()+int64(now))
	}
	if c.Receive {
		describeReceive(&entry.WC, c)
	}
}

func describeReceive(wc *abi.WC, c *ib.Completion) {
	wc.Opcode, wc.SrcQP, wc.SL = abi.WCRecv, uint32(c.SrcQP), c.SL
	var flags uint32
	switch c.Opcode {
	case ib.WriteImmediate:
		wc.Opcode = abi.WCRecvWithWrite
		fallthrough
	case ib.SendImmediate:
		flags = abi.WCWithImmediate
		binary.BigEndian.PutUint32(wc.Ex[:], c.Immediate)
	case ib.SendInvalidate:
		flags = abi.WCWithInvalidate
		binary.NativeEndian.PutUint32(wc.Ex[:], uint32(c.Invalidated))
	}
	if c.GRH {
		flags |= abi.WCWithGRH
	}
	wc.WCFlags = flags
}

func (q *completionQueue) Publish() bool {
	if q.armBit != nil {
		if q.armBit.BeginPublishing() {
			q.Prompt()
		}
		defer q.armBit.EndPublishing()
	}
	q.Ring.Publish()
	notify := q.wakes != nic.Unarmed && q.armed >= q.wakes
	if notify {
		q.armed = nic.Unarmed
	}
	q.wakes = nic.Unarmed
	return notify
}

// Prompt implements [doorbell.Prompter]. The ring holds no record of a request, so the bell's bit is the request.
func (q *completionQueue) Prompt() { q.armed = nic.Any }

func (q *completionQueue) Arm(solicitedOnly bool) error {
	q.armed = max(q.armed, nic.ScopeOf(solicitedOnly))
	return nil
}

// Unpolled implements [device.PollCounter].
func (q *completionQueue) Unpolled() uint32 { return q.Unreleased() + q.held() }

func (q *completionQueue) Stranded() uint32 {
	if q.armed != nic.Any {
		return 0
	}
	return q.Unreleased()
}

func (q *completionQueue) Resize(depth uint32, data *device.DriverData) error {
	unread := q.Unreleased()
	if total := unread + q.held(); total > depth {
		return ib.Refuse(syscall.EINVAL, "the CQ holds %d completions, which do not fit in %d", total, depth)
	}
	ring, err := q.context.newRing(depth, abi.Size[abi.RxeCQE]())
	if err != nil {
		return err
	}
	q.backlog.prepend(q.sharedRing, unread)
	q.sharedRing, data.Response = ring, abi.Bytes(new(ring.mapping()))
	q.move()
	return nil
}

// move puts some of the held entries in the ring, and arranges for the rest to follow.
func (q *completionQueue) move() {
	for range min(q.held(), movedAtOnce) {
		// The client can make even a new ring look full, and then loses the entry.
		slot := q.Reserve()
		if q.backlog.count > 0 {
			copy(slot, q.backlog.oldest())
			q.backlog.drop()
		} else {
			copy(slot, abi.Bytes(&q.waiting[0]))
			q.waiting = q.waiting[1:]
		}
	}
	q.Ring.Publish()
	if q.held() > 0 {
		q.mover.Set(0)
	} else {
		q.waiting = nil
	}
}

// moveLater meets any request for an event: the client may have polled the ring empty, and gone to sleep.
// That holds too if another resize has moved the rest meanwhile.
func (q *completionQueue) moveLater() {
	q.move()
	q.wakes = nic.Solicited
	if q.Publish() {
		q.notify()
	}
}

func (q *completionQueue) Close() {
	q.mover.Stop()
	q.backlog.free()
	q.free()
}
