package mlx4

import (
	"cmp"
	"fmt"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

// receives is what both kinds of receive queue share. Posting rings no doorbell:
// a record counts the WQEs, and is read again only when those it told of are used up.
type receives struct {
	context *context
	record  uint64
	depth   uint32
	// copies starts at the slot first.
	prefetch nic.Prefetch
	first    uint32
	receiveProgress
}

type receiveProgress struct {
	taken uint32
	// known is how many more WQEs were posted when the record was last read.
	known  uint32
	broken bool
}

func (c *context) newReceives(ring nic.Ring, record uint64, depth uint32) receives {
	return receives{context: c, record: record, depth: depth, prefetch: nic.NewPrefetch(c.dma, ring)}
}

func (q *receives) untaken() (n uint32, err error) {
	// A read that meets the provider's store half-way must not condemn the queue.
	for range 2 {
		record, err := q.context.record(q.record)
		if err != nil {
			return 0, err
		}
		n = mlx4ring.Untaken(record, q.taken)
		if n <= q.depth {
			return n, nil
		}
	}
	return 0, fmt.Errorf("its doorbell record counts %d requests, and it holds %d", n, q.depth)
}

func (q *receives) waiting() uint32 {
	n, _ := q.untaken() // a broken queue has nothing to give
	return n
}

// take returns the next WQE, which lies in the given slot, or nil if there is none.
func (q *receives) take(slot uint32) (wqe []byte, err error) {
	if q.known == 0 {
		q.known, err = q.untaken()
		if q.known == 0 {
			return nil, err
		}
		q.prefetch.Keep(0)
	}
	wqe = q.prefetch.From(q.first + (slot-q.first)&(q.prefetch.Count-1))
	if len(wqe) == 0 {
		if err := q.prefetch.Load(slot, q.known); err != nil {
			return nil, err
		}
		q.first, wqe = slot, q.prefetch.From(slot)
	}
	q.taken, q.known = q.taken+1, q.known-1
	return wqe[:q.prefetch.Stride], nil
}

// next is take for the transport. A queue that cannot be read yields one malformed request, and then no more.
func (q *receives) next(r *ib.ReceiveRequest, slot uint32) (wqe []byte, ok bool) {
	if q.broken {
		return nil, false
	}
	r.ID = uint64(slot)
	wqe, err := q.take(slot)
	q.broken = err != nil
	if q.broken && !gone(err) {
		r.Malformed = new(ib.Because("the receive queue cannot be used: %v", err))
		return nil, true
	}
	return wqe, wqe != nil
}

// receiveQueue is that of a QP, whose WQEs are used in the order of their slots.
type receiveQueue struct{ receives }

func (q *receiveQueue) NextReceive(r *ib.ReceiveRequest) bool {
	wqe, ok := q.next(r, q.taken)
	r.SGEs = mlx4ring.AppendScatter(r.SGEs, wqe)
	return ok
}

// sharedQueue is a linked list: polling a completion puts its WQE at the end.
type sharedQueue struct {
	receives
	shape mlx4ring.Shape
	sges  uint32
	head  uint32
}

func (c *context) CreateSRQ(spec device.SRQSpec, data *device.DriverData) (device.SRQ, error) {
	request, err := requestOf[abi.Mlx4CreateQueue](data)
	shape := mlx4ring.SharedShape(spec.Depth, spec.SGEs)
	err = cmp.Or(err,
		c.checkBuffer(request.BufAddr, shape.Size()), c.checkRecord(request.DBAddr, mlx4ring.ReceiveRecordSize))
	if err != nil {
		return nil, err
	}
	data.Uses(request.BufAddr, shape.Size())
	data.Uses(request.DBAddr, mlx4ring.ReceiveRecordSize)
	data.Response = abi.Bytes(&abi.Mlx4NumberResp{Number: uint32(spec.Number)})
	ring := c.newReceives(ringAt(request.BufAddr, shape), request.DBAddr, shape.Count-1)
	return &sharedQueue{receives: ring, shape: shape, sges: spec.SGEs}, nil
}

func (q *sharedQueue) NextReceive(r *ib.ReceiveRequest) bool {
	wqe, ok := q.next(r, q.head)
	if wqe != nil {
		q.head = q.shape.Link(wqe)
		r.SGEs = mlx4ring.AppendScatter(r.SGEs, mlx4ring.SharedScatter(wqe)[:int(q.sges)*abi.Size[abi.Mlx4Data]()])
	}
	return ok
}

func (q *sharedQueue) Size() (depth, sges uint32) { return q.depth, q.sges }

func (q *sharedQueue) Waiting() uint32 { return q.waiting() }

func (q *sharedQueue) Resize(uint32, *device.DriverData) error {
	return ib.Refuse(syscall.EINVAL, "an mlx4 SRQ cannot be resized")
}

func (q *sharedQueue) Close() {}
