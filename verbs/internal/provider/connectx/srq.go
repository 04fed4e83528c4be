package connectx

import (
	"cmp"
	"errors"
	"sync"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// srq is a list of free WQEs, linked in the order in which the device will use them.
type srq struct {
	storage
	shape mlx4ring.Shape
	sges  uint32
	// name is how CQEs refer to it.
	name uint32
	// cq is nil unless the queue belongs to an XRC domain.
	cq *cq

	staged, committed place
	// mu guards what polling touches: the IDs, the tail and the links.
	mu   sync.Mutex
	ids  []uint64
	tail uint32
}

// place is the next slot to post in, after a count of posts.
type place struct{ slot, count uint32 }

// CreateSRQ implements [provider.Context].
func (c *Context) CreateSRQ(
	spec provider.SRQSpec, create func(uint32, uint32, channel.DriverData) (abi.CreateSRQResp, error),
) (_ provider.SRQ, err error) {
	shape := mlx4ring.SharedShape(spec.Depth, spec.SGEs)
	q := &srq{shape: shape, sges: spec.SGEs, cq: cqOf(spec.CQ), ids: make([]uint64, shape.Count), tail: shape.Count - 1}
	q.storage, err = c.newStorage(shape.Size())
	if err != nil {
		return nil, err
	}
	for slot := range shape.Count {
		shape.PutLink(q.entry(slot), slot+1)
	}
	request, name := c.generation.CreateSRQ(q.placement(), q.cq != nil)
	made, err := create(spec.Depth, spec.SGEs, channel.DriverData{Request: request})
	if err != nil {
		q.free()
		return nil, err
	}
	q.name = cmp.Or(name, made.SRQN)
	if q.cq != nil {
		q.cq.xrcQueues.Add(q.name, q)
	}
	return q, nil
}

func (q *srq) entry(slot uint32) []byte { return q.shape.Entry(q.buffer.Bytes, slot) }

func (q *srq) Size() (depth, sges uint32) { return q.shape.Count - 1, q.sges }

func (q *srq) Stage(r *provider.Receive) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	// The tail is never posted, because its link is still to be written.
	if q.staged.slot == q.tail {
		return provider.ErrQueueFull
	}
	wqe := q.entry(q.staged.slot)
	q.ids[q.staged.slot] = r.ID
	mlx4ring.PutScatter(mlx4ring.SharedScatter(wqe), r.SGEs)
	q.staged = place{q.shape.Link(wqe), q.staged.count + 1}
	return nil
}

func (q *srq) Commit() error {
	q.committed = q.staged
	mlx4ring.PutPosted(q.record, q.staged.count)
	return nil
}

func (q *srq) Abort() { q.staged = q.committed }

// retire puts a WQE at the end of the list, and returns the ID that it had.
func (q *srq) retire(index uint16) uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	slot := uint32(index) & (q.shape.Count - 1)
	q.shape.PutLink(q.entry(q.tail), slot)
	q.tail = slot
	return q.ids[slot]
}

func (q *srq) Resize(func(channel.DriverData) error) error { return errors.ErrUnsupported }

func (q *srq) Close() {
	if q.cq != nil {
		q.cq.purge(func(cqe *CQE) bool { return cqe.XRC && cqe.Source == q.name })
		q.cq.xrcQueues.Remove(q.name)
	}
	q.free()
}
