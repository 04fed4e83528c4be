package mlx5

import (
	"encoding/binary"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	testBlocks   = 32
	testReceives = 8
	testStride   = 32
)

// rig is a context with the memory of a client, whose provider the tests play.
type rig struct {
	testing.TB
	*context
	memory  *nictest.Memory
	time    clock.Clock
	process *doorbell.Process
	uar     []byte
	used    uint64
}

func newRig(tb testing.TB) *rig {
	r := &rig{TB: tb, memory: &nictest.Memory{Bytes: make([]byte, 1<<16)}}
	m, err := Kind().New("mlx5_0", nil)
	r.check(err)
	r.process = doorbell.NewWatcher(&r.time, doorbell.Polled).Attach(new(proto.Bell))
	opened, err := m.Open(device.Env{
		Memory: r.memory, File: &nictest.Arena{}, Clock: &r.time, Doorbells: r.process.NewContext(r.memory),
		Report: func(ib.Severity, roce.QPN, ib.Reason) {},
	}, &device.DriverData{})
	r.check(err)
	r.context = opened.(*context)
	r.uar, _ = r.pages.firstUARs()
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) alloc(size int) (uint64, []byte) {
	addr := nictest.Base + r.used
	r.used += uint64(size+63) &^ 63
	return addr, r.memory.At(addr, size)
}

func request[T any](v T) *device.DriverData { return &device.DriverData{Request: abi.Bytes(&v)} }

type testQP struct {
	*queuePair
	rig          *rig
	ring, counts []byte
	posted       uint32
	wqe          [mlx5entry.MaxSendSize]byte
	request      ib.SendRequest
}

// newQP returns a QP as it is in RTS: the transport has looked at it once.
func (r *rig) newQP(t ib.QPType) *testQP {
	q := &testQP{rig: r}
	at := abi.Mlx5CreateQP{SQWQECount: testBlocks, RQWQECount: testReceives, RQWQEShift: 5, UIdx: uint32(r.used)}
	at.BufAddr, q.ring = r.alloc(testReceives*testStride + testBlocks*abi.Mlx5Block)
	at.DBAddr, q.counts = r.alloc(mlx5entry.RecordSize)
	made, err := r.CreateQP(device.QPSpec{QPN: roce.QPN(0x100 + r.used), Type: t, Schedule: func() {}}, request(at))
	r.check(err)
	q.queuePair, q.ring = made.(*queuePair), q.ring[testReceives*testStride:]
	q.expectEmpty()
	return q
}

// post posts a write of inline data, and rings the doorbell.
func (q *testQP) post(data []byte) {
	size := q.format.Put(q.wqe[:], q.posted, &ib.SendRequest{Opcode: ib.Write, Inline: data})
	for block := range mlx5entry.Blocks(size) {
		copy(q.ring[q.posted%testBlocks*abi.Mlx5Block:], q.wqe[block*abi.Mlx5Block:][:abi.Mlx5Block])
		q.posted++
	}
	q.announce(q.posted)
}

func (q *testQP) announce(blocks uint32) {
	binary.BigEndian.PutUint32(q.counts[mlx5entry.SendCountOffset:], blocks&0xffff)
	copy(q.rig.uar[mlx5entry.RegistersOffset:], q.wqe[:8])
}

func (q *testQP) take() *ib.SendRequest {
	q.request.Clear()
	if !q.NextSend(&q.request) {
		q.rig.Fatal("the queue is empty")
	}
	return &q.request
}

func (q *testQP) expectEmpty() {
	q.request.Clear()
	if q.NextSend(&q.request) {
		q.rig.Fatalf("got %+v from an empty queue", q.request)
	}
}

type testCQ struct {
	device.CQ
	ring, record []byte
	// notified counts the events that were raised outside Publish.
	notified int
}

func (r *rig) newCQ(spec device.CQSpec) *testCQ {
	q, at := &testCQ{}, abi.Mlx5CreateCQ{CQESize: 64}
	at.BufAddr, q.ring = r.alloc(int(spec.Depth+1) * 64)
	at.DBAddr, q.record = r.alloc(mlx5entry.RecordSize)
	spec.Notify = func() { q.notified++ }
	var err error
	q.CQ, err = r.CreateCQ(spec, request(at))
	r.check(err)
	return q
}
