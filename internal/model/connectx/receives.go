package connectx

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
	context *Context
	record  uint64
	depth   uint32
	// prefetch starts at the slot first.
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

func (c *Context) newReceives(ring nic.Ring, record uint64, depth uint32) receives {
	return receives{context: c, record: record, depth: depth, prefetch: nic.NewPrefetch(c.DMA, ring)}
}

func (q *receives) untaken() (n uint32, err error) {
	// A read that meets the provider's store half-way must not condemn the queue.
	for range 2 {
		record, err := q.context.Record(q.record)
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

// Waiting returns how many entries are posted and not yet taken.
func (q *receives) Waiting() uint32 {
	if q.depth == 0 {
		return 0
	}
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
	if q.broken && !Gone(err) {
		r.Malformed = new(ib.Because("the receive queue cannot be used: %v", err))
		return nil, true
	}
	return wqe, wqe != nil
}

// ReceiveQueue is that of a QP, whose WQEs are used in the order of their slots.
type ReceiveQueue struct {
	receives
	// header is how many bytes of a WQE precede its scatter list.
	header int
}

// NewReceiveQueue returns a queue in memory that has been checked. The ring may have no entries.
func (c *Context) NewReceiveQueue(ring nic.Ring, record uint64, header int) ReceiveQueue {
	return ReceiveQueue{c.newReceives(ring, record, ring.Count), header}
}

// NextReceive implements [device.QP].
func (q *ReceiveQueue) NextReceive(r *ib.ReceiveRequest) bool {
	wqe, ok := q.next(r, q.taken)
	if wqe != nil {
		r.SGEs = mlx4ring.AppendScatter(r.SGEs, wqe[q.header:])
	}
	return ok
}

// Reset forgets all entries.
func (q *ReceiveQueue) Reset() { q.receiveProgress = receiveProgress{} }

// sharedQueue is a linked list: polling a completion puts its WQE at the end.
type sharedQueue struct {
	receives
	shape mlx4ring.Shape
	sges  uint32
	head  uint32
}

// NewSRQ returns a shared receive queue, or refuses its memory.
func (c *Context) NewSRQ(spec device.SRQSpec, buffer, record uint64, data *device.DriverData) (device.SRQ, error) {
	shape := mlx4ring.SharedShape(spec.Depth, spec.SGEs)
	err := cmp.Or(c.CheckBuffer(buffer, shape.Size()), c.CheckRecord(record, mlx4ring.ReceiveRecordSize))
	if err != nil {
		return nil, err
	}
	data.Uses(buffer, shape.Size())
	data.Uses(record, mlx4ring.ReceiveRecordSize)
	ring := nic.Ring{Base: buffer, Count: shape.Count, Stride: shape.Stride}
	return &sharedQueue{receives: c.newReceives(ring, record, shape.Count-1), shape: shape, sges: spec.SGEs}, nil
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

func (q *sharedQueue) Resize(uint32, *device.DriverData) error {
	return ib.Refuse(syscall.EINVAL, "this device's SRQs cannot be resized")
}

func (q *sharedQueue) Close() {}
