package erdma

import (
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/modeltest"
	"github.com/rxed-project/rxed/queue/erdmaring"
	"github.com/rxed-project/rxed/wire/roce"
)

// client plays the provider on one side of a context, and the transport on the other.
type client struct {
	*modeltest.Client
	*context
	opened  abi.ErdmaContextResp
	lastQPN roce.QPN
}

func newDevice(tb testing.TB, sendType string) *model {
	m, err := newModel(map[string]string{"doorbell": sendType})
	if err != nil {
		tb.Fatal(err)
	}
	return m.(*model)
}

func open(tb testing.TB, m *model) *client { return openAs(tb, m, new(ib.Owner)) }

func openAs(tb testing.TB, m *model, owner *ib.Owner) *client {
	c, opened := modeltest.Open(tb, m, owner, 0)
	return &client{
		Client: c, context: opened.(*context), opened: abi.Decode[abi.ErdmaContextResp](c.Response), lastQPN: 0x100,
	}
}

// alloc returns a queue's buffer, and a record that holds garbage.
func (c *client) alloc(size uint32) abi.ErdmaCreateQueue {
	addr := nictest.Base + uint64(len(c.Memory.Bytes))
	c.Memory.Bytes = append(c.Memory.Bytes, make([]byte, size)...)
	c.Memory.Bytes = append(c.Memory.Bytes, "whatever the heap held till now."...)
	return abi.ErdmaCreateQueue{BufferAddr: addr, BufferSize: size, RecordAddr: addr + uint64(size)}
}

func (c *client) store(addr, value uint64) { erdmaring.WordAt(c.Memory.At(addr, 8), 0).Store(value) }

// calls returns how many reads and writes of the client's memory f makes.
func (c *client) calls(f func()) int {
	c.Memory.Reads, c.Memory.Writes = 0, 0
	f()
	return c.Memory.Reads + c.Memory.Writes
}

type testQP struct {
	device.QP
	erdmaring.Geometry
	c               *client
	qpn             roce.QPN
	at              abi.ErdmaCreateQueue
	sends, receives uint16
	rung            bool
}

func (c *client) newQP(depth uint32) *testQP {
	for fits := false; !fits; {
		c.lastQPN, fits = c.FitQPN(ib.RC, c.lastQPN+1)
	}
	q := &testQP{c: c, qpn: c.lastQPN, Geometry: erdmaring.NewGeometry(depth, depth)}
	q.at = c.alloc(q.Size())
	spec := device.QPSpec{
		QPN: q.qpn, Capacities: ib.Capacities{SendDepth: depth, ReceiveDepth: depth},
		Schedule: func() { q.rung = true },
	}
	var err error
	if q.QP, err = c.CreateQP(spec, &device.DriverData{Request: abi.Bytes(&q.at)}); err != nil {
		c.Fatal(err)
	}
	return q
}

func (q *testQP) block(index uint16) []byte {
	return q.c.Memory.At(q.at.BufferAddr+uint64(uint32(index)%q.SendBlocks)*erdmaring.BlockSize, erdmaring.BlockSize)
}

// stage writes a send and its record, and returns the send's index.
func (q *testQP) stage(s *erdmaring.Send) uint64 {
	var entry [erdmaring.MaxBlocks * erdmaring.BlockSize]byte
	index := q.sends
	for i := range s.Encode(&entry, q.qpn, index) {
		copy(q.block(q.sends), entry[i*erdmaring.BlockSize:])
		q.sends++
	}
	q.c.store(q.at.RecordAddr, uint64(erdmaring.NewDoorbell(q.qpn, q.sends)))
	return uint64(index)
}

func (q *testQP) ringSends(producer uint16) {
	offset := erdmaring.SendType(q.c.opened.SDBType).Offset(q.c.opened.SDBOffset, q.qpn)
	erdmaring.WordAt(q.c.sendPage.Bytes, offset).Store(uint64(erdmaring.NewDoorbell(q.qpn, producer)))
}

// post posts a send of the given number of inline bytes.
func (q *testQP) post(size int) uint64 {
	var data [erdmaring.MaxInline]byte
	defer func() { q.ringSends(q.sends) }()
	return q.stage(&erdmaring.Send{Opcode: erdmaring.OpSend, Inline: data[:size]})
}

func (q *testQP) postReceive(buffer erdmaring.SGE) {
	addr := q.at.BufferAddr + uint64(q.ReceiveOffset+uint32(q.receives)%q.Receives*erdmaring.BlockSize)
	erdmaring.EncodeReceive(q.c.Memory.At(addr, erdmaring.BlockSize), q.qpn, q.receives, buffer)
	q.receives++
	value := uint64(erdmaring.NewDoorbell(q.qpn, q.receives))
	q.c.store(q.at.RecordAddr+erdmaring.ReceiveRecord, value)
	erdmaring.WordAt(q.c.receivePage.Bytes, erdmaring.ReceiveOffset(q.qpn)).Store(value)
}

// serve takes and releases the sends of a QP that has been rung, as the transport would.
func (q *testQP) serve() (taken []ib.SendRequest) {
	for q.rung {
		var r ib.SendRequest
		q.rung = q.NextSend(&r)
		if q.rung {
			taken = append(taken, r)
			q.ReleaseSends(1)
		}
	}
	return taken
}

// yields requires the QP to give exactly the sends with the given indices.
func (q *testQP) yields(want ...uint64) {
	q.c.Helper()
	taken := q.serve()
	if len(taken) != len(want) {
		q.c.Fatalf("QP %#x gave %d sends, want %v", q.qpn, len(taken), want)
	}
	for i := range taken {
		if _, rejected := taken[i].Rejection(); taken[i].ID != want[i] || rejected {
			q.c.Fatalf("QP %#x gave %+v, want send %d", q.qpn, taken[i], want[i])
		}
	}
}

type testCQ struct {
	device.CQ
	c      *client
	at     abi.ErdmaCreateQueue
	number uint32
	arms   uint8
}

func (c *client) newCQ(number uint32) *testCQ {
	q := &testCQ{c: c, number: number, at: c.alloc(64 * erdmaring.BlockSize)}
	var err error
	if q.CQ, err = c.CreateCQ(device.CQSpec{Number: number, Depth: 1},
		&device.DriverData{Request: abi.Bytes(&q.at)}); err != nil {
		c.Fatal(err)
	}
	return q
}

func (q *testCQ) arm(arm erdmaring.Arm) {
	arm.CQ, arm.Requested, arm.Count = q.number, true, q.arms
	q.arms++
	q.c.store(q.at.RecordAddr, arm.Encode())
	erdmaring.WordAt(q.c.armPage.Bytes, erdmaring.ArmOffset(q.number)).Store(arm.Encode())
}

func (q *testCQ) complete(c ib.Completion) (event bool) { return q.Push(&c) && q.Publish() }

func (q *testCQ) entry(index uint32) (c erdmaring.Completion) {
	q.c.Helper()
	if !c.Poll(q.c.Memory.At(q.at.BufferAddr, int(q.at.BufferSize)), index) {
		q.c.Fatalf("completion %d is missing", index)
	}
	return c
}
