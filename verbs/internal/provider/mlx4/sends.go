package mlx4

import (
	"math/bits"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/verbs/internal/provider/connectx"
	"github.com/rxed-project/rxed/wire/roce"
)

type sendQueue struct {
	connectx.WorkQueue
	shape  mlx4ring.Shape
	ring   []byte
	format mlx4ring.SendFormat
	uar    mlx4ring.UAR
	qpn    roce.QPN
	pd     uint32
}

func (g *generation) NewSends(spec *provider.QPSpec) (connectx.Sends, ib.Capacities, error) {
	q := &sendQueue{
		shape: mlx4ring.SendShape(spec.Type, spec.Capacities), uar: g.UAR, pd: spec.PD,
		format: mlx4ring.SendFormat{Type: spec.Type, InfiniBand: g.InfiniBand},
	}
	capacities := q.shape.SendCapacities(spec.Type)
	capacities.Inline = min(capacities.Inline, maxInline)
	q.Init(capacities.SendDepth)
	return q, capacities, nil
}

func (q *sendQueue) Layout(receives mlx4ring.Shape) (size, receiveOffset int) {
	_, receiveOffset = mlx4ring.Offsets(q.shape, receives)
	return q.shape.Size() + receives.Size(), receiveOffset
}

func (q *sendQueue) CreateQP(at connectx.Placement, _ mlx4ring.Shape) []byte {
	return abi.Bytes(&abi.Mlx4CreateQP{
		BufAddr: at.Buffer, DBAddr: at.Record,
		LogSQBBCount: uint8(bits.TrailingZeros32(q.shape.Count)),
		LogSQStride:  uint8(bits.TrailingZeros32(q.shape.Stride)),
	})
}

func (q *sendQueue) Start(buffer, _ []byte, receives mlx4ring.Shape, qpn roce.QPN) {
	offset, _ := mlx4ring.Offsets(q.shape, receives)
	q.ring, q.qpn = buffer[offset:], qpn
	q.Reset()
}

func (q *sendQueue) Stage(s *provider.Send) error {
	if err := connectx.CheckLength(s); err != nil {
		return err
	}
	index, ok := q.Reserve(s.ID)
	if !ok {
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
	mlx4ring.PutSend(q.shape.Entry(q.ring, index), q.format, &send, s.SGEs, s.Inline)
	return nil
}

func (q *sendQueue) Commit() error {
	first, end := q.Publish()
	q.shape.Post(q.ring, first, end)
	q.uar.RingSend(q.qpn)
	return nil
}

func (q *sendQueue) Finish(cqe *connectx.CQE) (id uint64, ok bool) {
	first, _ := q.Unfinished()
	return q.Retire(uint32(cqe.Index - uint16(first)))
}

func (q *sendQueue) Reset() {
	q.Rewind()
	q.shape.Unpost(q.ring)
}
