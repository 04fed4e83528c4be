package rxe

import (
	"encoding/binary"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
)

type arming uint8

const (
	unarmed arming = iota
	armedForSolicited
	armedForAny
)

type completionQueue struct {
	sharedRing
	context *context
	armed   arming
	// wakes is the least arming that the entries since the last Publish satisfy.
	wakes arming
}

func (c *context) CreateCQ(spec device.CQSpec, data *device.DriverData) (device.CQ, error) {
	ring, err := c.newRing(spec.Depth, abi.Size[abi.RxeCQE]())
	if err != nil {
		return nil, err
	}
	data.Response = abi.Bytes(new(ring.mapping()))
	return &completionQueue{sharedRing: ring, context: c}, nil
}

var sendOpcodes = [256]uint8{
	ib.Write: abi.WCWrite, ib.WriteImmediate: abi.WCWrite, ib.Read: abi.WCRead,
	ib.CompareSwap: abi.WCCompareSwap, ib.FetchAdd: abi.WCFetchAdd, ib.BindWindow: abi.WCBindWindow,
	ib.LocalInvalidate: abi.WCInvalidate, ib.Flush: abi.WCFlush, ib.AtomicWrite: abi.WCAtomicWrite,
}

func (q *completionQueue) Push(c *ib.Completion) bool {
	slot := q.Reserve()
	if slot == nil {
		return false
	}
	now := q.context.Clock.Stamp()
	entry := abi.At[abi.RxeCQE](slot, 0)
	*entry = abi.RxeCQE{
		WC:        abi.WC{WRID: c.ID, Status: uint32(c.Status), Opcode: uint32(sendOpcodes[c.Opcode]), ByteLen: c.Length, QPNum: uint32(c.QPN), PortNum: 1},
		Timestamp: uint64(now), Realtime: uint64(q.context.Clock.Start.UnixNano() + int64(now)),
	}
	if c.Receive {
		describeReceive(&entry.WC, c)
	}
	if c.Solicited || c.Status != ib.Success {
		q.wakes = armedForSolicited
	} else if q.wakes == unarmed {
		q.wakes = armedForAny
	}
	return true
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

func (q *completionQueue) Publish() (notify bool) {
	q.Ring.Publish()
	if notify = q.wakes != unarmed && q.armed >= q.wakes; notify {
		q.armed = unarmed
	}
	q.wakes = unarmed
	return notify
}

func (q *completionQueue) Arm(solicitedOnly bool) error {
	if q.armed = max(q.armed, armedForSolicited); !solicitedOnly {
		q.armed = armedForAny
	}
	return nil
}

func (q *completionQueue) Resize(depth uint32, data *device.DriverData) error {
	unread := q.Unread()
	if len(unread) > int(depth) {
		return ib.Refuse(syscall.EINVAL, "the CQ holds %d completions, which do not fit in %d", len(unread), depth)
	}
	ring, err := q.context.newRing(depth, abi.Size[abi.RxeCQE]())
	if err != nil {
		return err
	}
	for _, slot := range unread {
		// The client can make even a new ring look full.
		copy(ring.Reserve(), slot)
	}
	ring.Publish()
	q.free()
	q.sharedRing, data.Response = ring, abi.Bytes(new(ring.mapping()))
	return nil
}

func (q *completionQueue) Close() { q.free() }
