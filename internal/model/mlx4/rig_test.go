package mlx4

import (
	"math/bits"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/modeltest"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/wire/roce"
)

// rig is a context with its client.
type rig struct {
	*modeltest.Client
	*context
}

func newRig(tb testing.TB, size int, options map[string]string) *rig {
	m, err := Kind().New("mlx4_0", options)
	if err != nil {
		tb.Fatal(err)
	}
	client, opened := modeltest.Open(tb, m, nil, size)
	return &rig{client, opened.(*context)}
}

type testQP struct {
	device.QP
	rig                     *rig
	qpn                     roce.QPN
	format                  mlx4ring.SendFormat
	sends, receives         mlx4ring.Shape
	sendRing, receiveRing   []byte
	record                  []byte
	posted, stocked, nRings uint32
}

// newQP returns a QP as it is in RTS: the transport has looked at it once.
func (r *rig) newQP(t ib.QPType, want ib.Capacities) *testQP {
	q := &testQP{
		rig: r, qpn: roce.QPN(0x100 + r.Used/64), format: mlx4ring.SendFormat{Type: t},
		sends: mlx4ring.SendShape(t, want), receives: mlx4ring.ReceiveShape(want.ReceiveDepth, want.ReceiveSGEs),
	}
	addr, buffer := r.Alloc(q.sends.Size() + q.receives.Size())
	recordAddr, record := r.Alloc(mlx4ring.ReceiveRecordSize)
	sendOffset, receiveOffset := mlx4ring.Offsets(q.sends, q.receives)
	q.sendRing, q.receiveRing, q.record = buffer[sendOffset:], buffer[receiveOffset:], record
	var err error
	q.QP, err = r.CreateQP(device.QPSpec{QPN: q.qpn, Type: t, Capacities: want, Schedule: func() { q.nRings++ }},
		modeltest.Request(abi.Mlx4CreateQP{
			BufAddr: addr, DBAddr: recordAddr,
			LogSQBBCount: uint8(bits.TrailingZeros32(q.sends.Count)),
			LogSQStride:  uint8(bits.TrailingZeros32(q.sends.Stride)),
		}))
	r.Check(err)
	q.sends.Unpost(q.sendRing)
	q.expectSends(0, 0)
	return q
}

// post posts n writes, each with its own index as the address, and rings the doorbell.
func (q *testQP) post(n uint32) {
	for i := range n {
		send := mlx4ring.Send{Opcode: ib.Write, RemoteAddr: uint64(q.posted + i)}
		mlx4ring.PutSend[ib.SGE](q.sends.Entry(q.sendRing, q.posted+i), q.format, &send, nil, nil)
	}
	q.sends.Post(q.sendRing, q.posted, q.posted+n)
	q.posted += n
	q.rig.uar.RingSend(q.qpn)
}

var scratch struct {
	send    ib.SendRequest
	receive ib.ReceiveRequest
	sges    [1]ib.SGE
}

// expectSends requires the queue to give the n writes from first on, and no more.
func (q *testQP) expectSends(first, n uint32) {
	s := &scratch.send
	for index := uint64(first); index < uint64(first+n); index++ {
		if *s = (ib.SendRequest{}); !q.NextSend(s) || s.ID != index || s.RemoteAddr != index || s.Opcode != ib.Write {
			q.rig.Fatalf("got %+v, want write %d", s, index)
		}
	}
	if q.NextSend(s) {
		q.rig.Fatalf("got %+v from an empty queue", s)
	}
}

func putReceive(list []byte, addr uint32) {
	scratch.sges[0] = ib.SGE{Addr: uint64(addr), Length: 1, Key: 0x200}
	mlx4ring.PutScatter(list, scratch.sges[:])
}

func (q *testQP) stock(n uint32) {
	for range n {
		putReceive(q.receives.Entry(q.receiveRing, q.stocked), q.stocked)
		q.stocked++
	}
	mlx4ring.PutPosted(q.record, q.stocked)
}

func (r *rig) expectReceive(q transport.ReceiveQueue, id, addr uint32) {
	got := &scratch.receive
	*got = ib.ReceiveRequest{SGEs: got.SGEs[:0]}
	if !q.NextReceive(got) || got.ID != uint64(id) || len(got.SGEs) != 1 || got.SGEs[0].Addr != uint64(addr) {
		r.Fatalf("got %+v, want receive %d at %d", got, id, addr)
	}
}

type testCQ struct {
	device.CQ
	rig            *rig
	ring           mlx4ring.Completions
	buffer, record []byte
	consumer       uint32
	entry          ib.Completion
	// notified counts the events that were raised outside Publish.
	notified int
}

func (r *rig) newCQ(spec device.CQSpec) *testCQ {
	q := &testCQ{
		rig: r, ring: mlx4ring.Completions{
			Shape: mlx4ring.CompletionShape(spec.Depth, r.cqeSize), Timestamps: spec.Timestamps,
		},
	}
	var at abi.Mlx4CreateQueue
	at.BufAddr, q.buffer = r.Alloc(q.ring.Size())
	at.DBAddr, q.record = r.Alloc(mlx4ring.CompletionRecordSize)
	spec.Notify = func() { q.notified++ }
	var err error
	q.CQ, err = r.CreateCQ(spec, modeltest.Request(at))
	r.Check(err)
	return q
}

// complete publishes n completions with indices from first on, and reports whether they raise an event.
func (q *testCQ) complete(first, n uint32) bool {
	for i := range n {
		q.entry.ID = uint64(first + i)
		if !q.Push(&q.entry) {
			q.rig.Fatalf("completion %d overran the CQ", first+i)
		}
	}
	return q.Publish()
}

// poll requires the ring to hold the n completions from first on, and no more.
func (q *testCQ) poll(first, n uint32) {
	for i := range n {
		got := q.ring.Get(q.buffer, q.consumer)
		if !q.ring.Ready(q.buffer, q.consumer) || got.Index != uint16(first+i) {
			q.rig.Fatalf("got %+v, want completion %d", got, first+i)
		}
		q.consumer++
	}
	if q.ring.Ready(q.buffer, q.consumer) {
		q.rig.Fatalf("got %+v from an empty CQ", q.ring.Get(q.buffer, q.consumer))
	}
	mlx4ring.PutConsumer(q.record, q.consumer)
}

// arm asks for an event as the provider does.
func (q *testCQ) arm(sequence uint8, solicitedOnly bool) {
	q.rig.uar.RingArm(q.record, 0, mlx4ring.Arm{Sequence: sequence, SolicitedOnly: solicitedOnly, Consumer: q.consumer})
}
