package mlx5

import (
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/connectx"
)

// leastLookAhead is the blocks of most WQEs, so that one read brings both the record and a lone WQE.
const leastLookAhead = 4

// sendQueue finds WQEs by the doorbell record, which counts their blocks.
// Its prefetch holds only blocks that were posted before it was read.
type sendQueue struct {
	connectx.SendQueue
	format   mlx5entry.SendFormat
	record   uint64
	register *register
	// known is how many blocks are posted from Next on.
	known uint32
	// announced says that the process has rung its bell for the queue, and so does not write the ring itself.
	announced bool
}

// Prompt implements [doorbell.Prompter].
func (q *sendQueue) Prompt() {
	q.announced = true
	q.Wake()
}

// Probe implements [doorbell.Queue].
func (q *sendQueue) Probe() (addr uint64, size int) {
	if !q.Asleep() {
		return 0, 0
	}
	return q.record, mlx5entry.RecordSize
}

// Probed implements [doorbell.Queue].
func (q *sendQueue) Probed(record []byte) bool {
	posted := mlx5entry.UntakenBlocks(record, q.Next) != q.known
	if posted {
		q.Wake()
	}
	return posted
}

// read looks at the record, and in the same call copies up to n blocks.
func (q *sendQueue) read(n uint32) error {
	record, err := q.Prefetch.RecordAndLoad(q.record, mlx5entry.RecordSize, q.Next, n)
	if err != nil {
		return fmt.Errorf("it cannot be read: %w", err)
	}
	q.known, q.Current = mlx5entry.UntakenBlocks(record, q.Next), true
	if q.known > q.Prefetch.Count {
		return fmt.Errorf("its doorbell record says %d, which is %d blocks beyond the next WQE, and it has %d",
			uint16(q.Next+q.known), q.known, q.Prefetch.Count)
	}
	q.Prefetch.Keep(q.known)
	if q.known > 0 {
		q.Batch = q.known
	}
	return nil
}

// fetch returns the copy from the next WQE on, which has all of it that is posted. It is empty if there is none.
func (q *sendQueue) fetch() ([]byte, error) {
	if q.known == 0 && !q.Current {
		if err := q.read(max(q.Batch, leastLookAhead)); err != nil {
			return nil, err
		}
	}
	if q.known == 0 {
		return nil, nil
	}
	if blocks := q.Prefetch.From(q.Next); len(blocks) > 0 {
		size, _ := mlx5entry.SendSize(blocks) // a bad size is explained later
		if size <= len(blocks) {
			return blocks, nil
		}
	}
	err := q.read(max(q.known, mlx5entry.MaxSendSize/abi.Mlx5Block))
	return q.Prefetch.From(q.Next), err
}

func (q *sendQueue) NextSend(r *ib.SendRequest) bool {
	if q.Lost || q.Prefetch.Count == 0 {
		return false
	}
	blocks, err := q.fetch()
	if err != nil {
		return q.Lose(r, err, ib.Because("the send queue cannot be used: %v", err).
			Hint("The record counts the 64-byte blocks that have been posted, big-endian, in its second word."))
	}
	if len(blocks) == 0 {
		return false
	}
	r.ID, r.Opcode = uint64(q.Next), ib.Send
	taken, err := q.decode(r, blocks)
	if err != nil {
		r.Reject(ib.LocalQPError, ib.Because("it is malformed: %v", err))
	}
	q.Next, q.known = q.Next+taken, q.known-taken
	return true
}

// decode returns how many blocks the WQE has. If its size is wrong, nothing shows where the next starts.
func (q *sendQueue) decode(r *ib.SendRequest, blocks []byte) (taken uint32, err error) {
	size, err := mlx5entry.SendSize(blocks)
	if err != nil {
		return q.known, err
	}
	if size > len(blocks) {
		return q.known, fmt.Errorf("control segment at byte 0: its ds of %d makes %d blocks of 64 bytes, "+
			"and the doorbell record counts only %d", size/mlx5entry.Unit, mlx5entry.Blocks(size), q.known)
	}
	return mlx5entry.Blocks(size), q.format.Decode(r, blocks[:size], q.Next)
}

// waiting counts the posted WQEs that have not been taken, by a walk of its own.
func (q *sendQueue) waiting(dma *nic.DMA) (count uint32) {
	if q.Prefetch.Count == 0 {
		return 0
	}
	walk := sendQueue{record: q.record}
	walk.Prefetch = nic.NewPrefetch(dma, q.Prefetch.Ring)
	for walk.Next = q.Next; walk.Next-q.Next < q.Prefetch.Count; count++ {
		blocks, err := walk.fetch()
		if err != nil || len(blocks) == 0 {
			break
		}
		size, _ := mlx5entry.SendSize(blocks) // a WQE with a bad size counts as one block
		taken := min(max(mlx5entry.Blocks(size), 1), walk.known)
		walk.Next, walk.known = walk.Next+taken, walk.known-taken
	}
	return count
}
