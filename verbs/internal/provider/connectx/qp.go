package connectx

import (
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/wire/roce"
)

// Sends is the send queue of a QP. Its methods are first called in their order here.
type Sends interface {
	// Layout returns the size of the QP's buffer, and where the receive queue starts in it.
	Layout(receives mlx4ring.Shape) (size, receiveOffset int)
	// CreateQP returns the driver's part of the command.
	CreateQP(at Placement, receives mlx4ring.Shape) []byte
	// Start gives it the QP's memory and number.
	Start(buffer, record []byte, receives mlx4ring.Shape, qpn roce.QPN)

	provider.Queue[provider.Send]
	// Finish frees the requests that a CQE stands for, and returns the ID of the last.
	Finish(cqe *CQE) (id uint64, ok bool)
	// Reset empties it.
	Reset()
}

// CheckLength refuses a length that the device would take for inline data. It fails any other that is too long itself.
func CheckLength(s *provider.Send) error {
	if s.Length >= abi.Mlx4Inline {
		return &channel.Refusal{Errno: syscall.EINVAL, Reason: "it has 2 GiB, and the longest message has 1 GiB"}
	}
	return nil
}

type qp struct {
	storage
	qpn        roce.QPN
	capacities ib.Capacities
	sends      Sends
	receives   receiveQueue
	// shared is nil unless the QP uses an SRQ.
	shared *srq
	cqs    []*cq
}

// CreateQP implements [provider.Context].
func (c *Context) CreateQP(
	spec provider.QPSpec, create func(ib.Capacities, channel.DriverData) (abi.CreateQPResp, error),
) (_ provider.QP, err error) {
	q := &qp{cqs: []*cq{cqOf(spec.SendCQ)}}
	q.sends, q.capacities, err = c.generation.NewSends(&spec)
	if err != nil {
		return nil, err
	}
	var receives mlx4ring.Shape
	if spec.Capacities.ReceiveDepth > 0 {
		receives = mlx4ring.ReceiveShape(spec.Capacities.ReceiveDepth, spec.Capacities.ReceiveSGEs)
	}
	q.capacities.ReceiveDepth, q.capacities.ReceiveSGEs = receives.Count, receives.ReceiveSGEs()
	size, receiveOffset := q.sends.Layout(receives)
	q.storage, err = c.newStorage(size)
	if err != nil {
		return nil, err
	}
	made, err := create(spec.Capacities, channel.DriverData{Request: q.sends.CreateQP(q.placement(), receives)})
	if err != nil {
		q.free()
		return nil, err
	}
	q.qpn = roce.QPN(made.QPN)
	q.sends.Start(q.buffer.Bytes, q.record, receives, q.qpn)
	q.receives.Init(receives.Count)
	q.receives.shape, q.receives.ring, q.receives.record = receives, q.buffer.Bytes[receiveOffset:], q.record

	q.shared, _ = spec.SRQ.(*srq)
	if second := cqOf(spec.RecvCQ); second != nil && second != q.cqs[0] {
		q.cqs = append(q.cqs, second)
	}
	for _, completions := range q.cqs {
		completions.qps.Add(q.qpn, q)
	}
	return q, nil
}

func (q *qp) Capacities() ib.Capacities                  { return q.capacities }
func (q *qp) Sends() provider.Queue[provider.Send]       { return q.sends }
func (q *qp) Receives() provider.Queue[provider.Receive] { return &q.receives }

func (q *qp) Moved(state ib.QPState) {
	if state != ib.Reset {
		return
	}
	q.purge()
	q.sends.Reset()
	q.receives.Rewind()
	mlx4ring.PutPosted(q.record, 0)
}

func (q *qp) purge() {
	for _, completions := range q.cqs {
		completions.purge(func(cqe *CQE) bool {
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
		completions.qps.Remove(q.qpn)
	}
	q.free()
}

type receiveQueue struct {
	WorkQueue
	shape        mlx4ring.Shape
	ring, record []byte
}

func (q *receiveQueue) Stage(r *provider.Receive) error {
	index, ok := q.Reserve(r.ID)
	if !ok {
		return provider.ErrQueueFull
	}
	mlx4ring.PutScatter(q.shape.Entry(q.ring, index), r.SGEs)
	return nil
}

func (q *receiveQueue) Commit() error {
	_, end := q.Publish()
	mlx4ring.PutPosted(q.record, end)
	return nil
}
