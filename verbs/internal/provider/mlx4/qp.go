package mlx4

import (
	"math/bits"
	"sync/atomic"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/wire/roce"
)

type qp struct {
	storage
	qpn        roce.QPN
	capacities ib.Capacities
	sends      sendQueue
	receives   receiveQueue
	// shared is nil unless the QP uses an SRQ.
	shared *srq
	cqs    []*cq
}

func (c *context) CreateQP(
	spec provider.QPSpec, create func(ib.Capacities, channel.DriverData) (abi.CreateQPResp, error),
) (_ provider.QP, err error) {
	sends, receives := mlx4ring.SendShape(spec.Type, spec.Capacities), mlx4ring.Shape{}
	if spec.Capacities.ReceiveDepth > 0 {
		receives = mlx4ring.ReceiveShape(spec.Capacities.ReceiveDepth, spec.Capacities.ReceiveSGEs)
	}
	q := &qp{capacities: sends.SendCapacities(spec.Type), cqs: []*cq{cqOf(spec.SendCQ)}}
	q.capacities.Inline = min(q.capacities.Inline, maxInline)
	q.capacities.ReceiveDepth, q.capacities.ReceiveSGEs = receives.Count, receives.ReceiveSGEs()
	q.storage, err = c.newStorage(sends.Size() + receives.Size())
	if err != nil {
		return nil, err
	}
	request := abi.Mlx4CreateQP{
		BufAddr: abi.Address(q.buffer.Bytes), DBAddr: abi.Address(q.record),
		LogSQBBCount: uint8(bits.TrailingZeros32(sends.Count)), LogSQStride: uint8(bits.TrailingZeros32(sends.Stride)),
	}
	made, err := create(spec.Capacities, channel.DriverData{Request: abi.Bytes(&request)})
	if err != nil {
		q.free()
		return nil, err
	}
	q.qpn = roce.QPN(made.QPN)

	sendOffset, receiveOffset := mlx4ring.Offsets(sends, receives)
	q.sends.init(sends, q.buffer.Bytes[sendOffset:], q.capacities.SendDepth)
	q.sends.uar, q.sends.qpn, q.sends.pd = c.uar, q.qpn, spec.PD
	q.sends.format = mlx4ring.SendFormat{Type: spec.Type, InfiniBand: c.infiniBand}
	q.receives.init(receives, q.buffer.Bytes[receiveOffset:], receives.Count)
	q.receives.record = q.record
	sends.Unpost(q.sends.ring)

	q.shared, _ = spec.SRQ.(*srq)
	if second := cqOf(spec.RecvCQ); second != nil && second != q.cqs[0] {
		q.cqs = append(q.cqs, second)
	}
	for _, completions := range q.cqs {
		completions.qps.add(q.qpn, q)
	}
	return q, nil
}

func (q *qp) Capacities() ib.Capacities                  { return q.capacities }
func (q *qp) Sends() provider.Queue[provider.Send]       { return &q.sends }
func (q *qp) Receives() provider.Queue[provider.Receive] { return &q.receives }

func (q *qp) Moved(state ib.QPState) {
	if state != ib.Reset {
		return
	}
	q.purge()
	q.sends.rewind()
	q.sends.shape.Unpost(q.sends.ring)
	q.receives.rewind()
	mlx4ring.PutPosted(q.record, 0)
}

func (q *qp) purge() {
	for _, completions := range q.cqs {
		completions.purge(func(cqe *mlx4ring.Completion) bool {
			if cqe.QPN == q.qpn && cqe.Receive && q.shared != nil {
				q.shared.retire(cqe.Index)
			}
			return cqe.QPN == q.qpn
		})
	}
}

func (q *qp) Close() {
	q.purge()
	for _, completions := range q.cqs {
		completions.qps.remove(q.qpn)
	}
	q.free()
}

// workQueue is a ring whose slots return when their completions are polled.
// Posting and polling have different locks, and meet in head and tail.
type workQueue struct {
	shape mlx4ring.Shape
	ring  []byte
	depth uint32
	// ids holds the ID of each slot's request, for which a WQE has no room.
	ids        []uint64
	staged     uint32
	head, tail atomic.Uint32
}

func (q *workQueue) init(shape mlx4ring.Shape, ring []byte, depth uint32) {
	q.shape, q.ring, q.depth, q.ids = shape, ring, depth, make([]uint64, shape.Count)
}

// reserve returns the next slot, or nil if the queue is full.
func (q *workQueue) reserve(id uint64) []byte {
	index := q.staged
	if index-q.tail.Load() >= q.depth {
		return nil
	}
	q.staged++
	q.ids[index&(q.shape.Count-1)] = id
	return q.shape.Entry(q.ring, index)
}

func (q *workQueue) Abort() { q.staged = q.head.Load() }

// retire frees the oldest request that has a completion, with the unsignaled ones before it, and returns its ID.
func (q *workQueue) retire(unsignaled uint32) (id uint64, ok bool) {
	tail := q.tail.Load()
	if unsignaled >= q.head.Load()-tail {
		return 0, false
	}
	id = q.ids[(tail+unsignaled)&(q.shape.Count-1)]
	q.tail.Store(tail + unsignaled + 1)
	return id, true
}

func (q *workQueue) rewind() {
	q.staged = 0
	q.head.Store(0)
	q.tail.Store(0)
}

type sendQueue struct {
	workQueue
	format mlx4ring.SendFormat
	uar    mlx4ring.UAR
	qpn    roce.QPN
	pd     uint32
}

func (q *sendQueue) Stage(s *provider.Send) error {
	// The device fails any other message that is too long, but would take this length for inline data.
	if s.Length >= abi.Mlx4Inline {
		return &channel.Refusal{Errno: syscall.EINVAL, Reason: "it has 2 GiB, and mlx4's longest message has 1 GiB"}
	}
	wqe := q.reserve(s.ID)
	if wqe == nil {
		return provider.ErrQueueFull
	}
	send := mlx4ring.Send{
		Opcode: s.Opcode, Signaled: s.Flags&abi.SendSignaled != 0, Solicited: s.Flags&abi.SendSolicited != 0,
		Fence: s.Flags&abi.SendFence != 0, Checksum: s.Flags&abi.SendChecksum != 0,
		SRQ: s.SRQ, Immediate: s.Immediate, Invalidate: s.Invalidate,
		RemoteAddr: s.RemoteAddr, RKey: s.RKey, SwapAdd: s.SwapAdd, Compare: s.Compare,
	}
	if to := &s.Datagram; q.format.Type == ib.UD {
		send.Datagram = mlx4ring.Datagram{Address: to.Address, PD: q.pd, QPN: to.QPN, QKey: to.QKey}
	} else if b := &s.Bind; s.Opcode == ib.BindWindow {
		send.Bind = mlx4ring.Bind{
			Type2: b.Type2, NewKey: b.NewKey, Region: b.Region, Addr: b.Addr, Length: b.Length, Access: b.Access,
		}
	}
	mlx4ring.PutSend(wqe, q.format, &send, s.SGEs, s.Inline)
	return nil
}

func (q *sendQueue) Commit() error {
	q.shape.Post(q.ring, q.head.Swap(q.staged), q.staged)
	q.uar.RingSend(q.qpn)
	return nil
}

type receiveQueue struct {
	workQueue
	record []byte
}

func (q *receiveQueue) Stage(r *provider.Receive) error {
	wqe := q.reserve(r.ID)
	if wqe == nil {
		return provider.ErrQueueFull
	}
	mlx4ring.PutScatter(wqe, r.SGEs)
	return nil
}

func (q *receiveQueue) Commit() error {
	q.head.Store(q.staged)
	mlx4ring.PutPosted(q.record, q.staged)
	return nil
}
