package mlx5

import (
	"encoding/binary"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/modeltest"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	testBlocks   = 32
	testReceives = 8
	testStride   = 32
)

// rig is a context with its client.
type rig struct {
	*modeltest.Client
	*context
	uar []byte
}

func newRig(tb testing.TB) *rig {
	m, err := Kind().New("mlx5_0", nil)
	if err != nil {
		tb.Fatal(err)
	}
	client, opened := modeltest.Open(tb, m, nil, 1<<16)
	r := &rig{Client: client, context: opened.(*context)}
	r.uar, _ = r.pages.firstUARs()
	return r
}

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
	at := abi.Mlx5CreateQP{SQWQECount: testBlocks, RQWQECount: testReceives, RQWQEShift: 5, UIdx: uint32(r.Used)}
	at.BufAddr, q.ring = r.Alloc(testReceives*testStride + testBlocks*abi.Mlx5Block)
	at.DBAddr, q.counts = r.Alloc(mlx5entry.RecordSize)
	spec := device.QPSpec{QPN: roce.QPN(0x100 + r.Used), Type: t, Schedule: func() {}}
	made, err := r.CreateQP(spec, modeltest.Request(at))
	r.Check(err)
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
	at.BufAddr, q.ring = r.Alloc(int(spec.Depth+1) * 64)
	at.DBAddr, q.record = r.Alloc(mlx5entry.RecordSize)
	spec.Notify = func() { q.notified++ }
	var err error
	q.CQ, err = r.CreateCQ(spec, modeltest.Request(at))
	r.Check(err)
	return q
}
