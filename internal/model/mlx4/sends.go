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
	shape    mlx4ring.Shape
	format   mlx4entry.SendFormat
	prefetch nic.Prefetch
	schedule func()
	sendProgress
}

type sendProgress struct {
	// The WQEs from next up to copied are whole in the prefetch, and those up to found are posted.
	next, copied, found uint32
	// ended says that the slot at found was not posted, and that no doorbell has rung since.
	// It is false until the transport first reads the queue, so no rescan looks at one in RESET.
	ended bool
	// batch is how many WQEs the last fruitful read held.
	batch uint32
	// lost says that the ring could not be read.
	lost bool
}

// Prompt implements [doorbell.Prompter].
func (q *sendQueue) Prompt() {
	q.ended = false
	q.schedule()
}

// Probe implements [doorbell.Queue].
func (q *sendQueue) Probe() (addr uint64, size int) {
	if !q.ended || q.lost {
		return 0, 0
	}
	return q.prefetch.Addr(q.found), 1
}

// Probed implements [doorbell.Queue].
func (q *sendQueue) Probed(data []byte) bool {
	posted := q.shape.Posted(data[0], q.found)
	if posted {
		q.Prompt()
	}
	return posted
}

// read copies the WQEs that have been found, as far as they fit the prefetch, and looks for more.
func (q *sendQueue) read() error {
	if err := q.load(); err != nil {
		return err
	}
	fetched := uint32(len(q.prefetch.From(q.next))) / q.shape.Stride
	q.copied = q.next + min(q.found-q.next, fetched)
	for rest := q.prefetch.From(q.found); len(rest) > 0; rest = rest[q.shape.Stride:] {
		q.ended = !q.shape.Posted(rest[0], q.found)
		if q.ended {
			break
		}
		q.found++
	}
	if q.found != q.next {
		q.batch = min(q.found-q.next, fetched)
	}
	return nil
}

// load fills the prefetch. If no WQE has been found, it first looks for one, which spares a lone WQE a second read.
func (q *sendQueue) load() error {
	known, ahead := q.found-q.next, max(2*q.batch, leastLookAhead)
	if known > 0 {
		return q.prefetch.Load(q.next, known+ahead)
	}
	owner, err := q.prefetch.ProbeAndLoad(q.next, ahead)
	if err == nil && q.shape.Posted(owner, q.next) {
		q.found++
	}
	return err
}

func (q *sendQueue) NextSend(r *ib.SendRequest) bool {
	for q.next == q.copied {
		if q.lost || q.next == q.found && q.ended {
			return false
		}
		if err := q.read(); err != nil {
			q.lost = true
			if connectx.Gone(err) {
				return false
			}
			r.ID, r.Opcode = uint64(q.next), ib.Send
			r.Reject(ib.LocalQPError, ib.Because("the send queue cannot be read: %v", err))
			return true
		}
	}
	r.ID = uint64(q.next)
	if err := q.decode(r, q.prefetch.From(q.next)[:q.shape.Stride]); err != nil {
		r.Reject(ib.LocalQPError, ib.Because("the WQE is malformed: %v", err))
	}
	q.next++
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

// ReleaseSends has nothing to do: slots return to the provider only when it polls a completion.
func (q *sendQueue) ReleaseSends(uint32) {}

// waiting counts the posted WQEs that have not been taken. They are consecutive, so a bisection finds their end.
func (q *sendQueue) waiting(dma *nic.DMA) uint32 {
	return uint32(sort.Search(int(q.shape.Count), func(ahead int) bool {
		index := q.next + uint32(ahead)
		first, err := dma.Record(q.prefetch.Addr(index), 1)
		return err != nil || !q.shape.Posted(first[0], index)
	}))
}
