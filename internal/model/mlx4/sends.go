package mlx4

import (
	"sort"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

// leastLookAhead shows, in one read, both a lone WQE and that nothing follows it.
const leastLookAhead = 2

// sendQueue finds WQEs by their owner bits, since the doorbell carries no index.
// One read may see a new owner bit beside an old body, so a WQE is taken only
// from a later copy than the one that found it. Each read also looks further ahead.
type sendQueue struct {
	connectx.SendQueue
	shape  mlx4ring.Shape
	format mlx4entry.SendFormat
	// The WQEs from Next up to copied are whole in the prefetch, and those up to found are posted.
	copied, found uint32
}

// Prompt implements [doorbell.Prompter].
func (q *sendQueue) Prompt() { q.Wake() }

// Probe implements [doorbell.Queue].
func (q *sendQueue) Probe() (addr uint64, size int) {
	if !q.Asleep() {
		return 0, 0
	}
	return q.Prefetch.Addr(q.found), 1
}

// Probed implements [doorbell.Queue].
func (q *sendQueue) Probed(data []byte) bool {
	posted := q.shape.Posted(data[0], q.found)
	if posted {
		q.Wake()
	}
	return posted
}

// read copies the WQEs that have been found, as far as they fit the prefetch, and looks for more.
func (q *sendQueue) read() error {
	if err := q.load(); err != nil {
		return err
	}
	fetched := uint32(len(q.Prefetch.From(q.Next))) / q.shape.Stride
	q.copied = q.Next + min(q.found-q.Next, fetched)
	for rest := q.Prefetch.From(q.found); len(rest) > 0; rest = rest[q.shape.Stride:] {
		q.Current = !q.shape.Posted(rest[0], q.found)
		if q.Current {
			break
		}
		q.found++
	}
	if q.found != q.Next {
		q.Batch = min(q.found-q.Next, fetched)
	}
	return nil
}

// load fills the prefetch. If no WQE has been found, it first looks for one, which spares a lone WQE a second read.
func (q *sendQueue) load() error {
	known, ahead := q.found-q.Next, max(2*q.Batch, leastLookAhead)
	if known > 0 {
		return q.Prefetch.Load(q.Next, known+ahead)
	}
	owner, err := q.Prefetch.ProbeAndLoad(q.Next, ahead)
	if err == nil && q.shape.Posted(owner, q.Next) {
		q.found++
	}
	return err
}

func (q *sendQueue) NextSend(r *ib.SendRequest) bool {
	for q.Next == q.copied {
		if q.Lost || q.Next == q.found && q.Current {
			return false
		}
		if err := q.read(); err != nil {
			return q.Lose(r, err, ib.Because("the send queue cannot be read: %v", err))
		}
	}
	r.ID = uint64(q.Next)
	if err := q.decode(r, q.Prefetch.From(q.Next)[:q.shape.Stride]); err != nil {
		r.Reject(ib.LocalQPError, ib.Because("the WQE is malformed: %v", err))
	}
	q.Next++
	return true
}

func (q *sendQueue) decode(r *ib.SendRequest, wqe []byte) error {
	payload, err := q.format.Decode(r, wqe)
	if err != nil {
		return err
	}
	r.SGEs, r.Inline, err = mlx4ring.AppendPayload(r.SGEs, r.Inline, payload)
	if len(r.SGEs) > 0 && len(r.Inline) > 0 {
		r.Reject(ib.LocalQPError, ib.Because("it has both inline data and SGEs"))
	}
	if err == nil && r.Opcode == ib.Read && len(r.Inline) == 0 && len(payload) > len(r.SGEs)*abi.Size[abi.Mlx4Data]() {
		r.Reject(ib.LocalQPError, ib.Because("it has an SGE of length 0, which mlx4 takes for inline data").
			Hint("Leave empty SGEs out of a read; for an empty read, set num_sge to 0."))
	}
	return err
}

// waiting counts the posted WQEs that have not been taken. They are consecutive, so a bisection finds their end.
func (q *sendQueue) waiting(dma *nic.DMA) uint32 {
	return uint32(sort.Search(int(q.shape.Count), func(ahead int) bool {
		index := q.Next + uint32(ahead)
		first, err := dma.Record(q.Prefetch.Addr(index), 1)
		return err != nil || !q.shape.Posted(first[0], index)
	}))
}
