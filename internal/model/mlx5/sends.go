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
type sendQueue struct {
	format   mlx5entry.SendFormat
	dma      *nic.DMA
	record   uint64
	register *register
	// prefetch holds only blocks that were posted before it was read.
	prefetch nic.Prefetch
	schedule func()
	// announced says that the process has rung its bell for the queue, and so does not write the ring itself.
	announced bool
	sendProgress
}

type sendProgress struct {
	// next is the first block of the next WQE. From there on, known blocks are posted.
	next, known uint32
	// current says that no doorbell has rung since the record was read.
	// It is false until the transport first reads the queue, so no rescan looks at one in RESET.
	current bool
	// batch is how many blocks the last fruitful read found.
	batch uint32
	// lost says that the ring or the record cannot be used.
	lost bool
}

// Prompt implements [doorbell.Prompter].
func (q *sendQueue) Prompt() {
	q.announced = true
	q.wake()
}

func (q *sendQueue) wake() {
	q.current = false
	q.schedule()
}

// Probe implements [doorbell.Queue].
func (q *sendQueue) Probe() (addr uint64, size int) {
	if !q.current || q.lost {
		return 0, 0
	}
	return q.record, mlx5entry.RecordSize
}

// Probed implements [doorbell.Queue].
func (q *sendQueue) Probed(record []byte) bool {
	posted := mlx5entry.UntakenBlocks(record, q.next) != q.known
	if posted {
		q.wake()
	}
	return posted
}

// read looks at the record, and in the same call copies up to n blocks.
func (q *sendQueue) read(n uint32) error {
	record, err := q.prefetch.RecordAndLoad(q.record, mlx5entry.RecordSize, q.next, n)
	if err != nil {
		return fmt.Errorf("it cannot be read: %w", err)
	}
	q.known, q.current = mlx5entry.UntakenBlocks(record, q.next), true
	if q.known > q.prefetch.Count {
		return fmt.Errorf("its doorbell record says %d, which is %d blocks beyond the next WQE, and it has %d",
			uint16(q.next+q.known), q.known, q.prefetch.Count)
	}
	q.prefetch.Keep(q.known)
	if q.known > 0 {
		q.batch = q.known
	}
	return nil
}

// fetch returns the copy from the next WQE on, which has all of it that is posted. It is empty if there is none.
func (q *sendQueue) fetch() ([]byte, error) {
	if q.known == 0 && !q.current {
		if err := q.read(max(q.batch, leastLookAhead)); err != nil {
			return nil, err
		}
	}
	if q.known == 0 {
		return nil, nil
	}
	if blocks := q.prefetch.From(q.next); len(blocks) > 0 {
		size, _ := mlx5entry.SendSize(blocks) // a bad size is explained later
		if size <= len(blocks) {
			return blocks, nil
		}
	}
	err := q.read(max(q.known, mlx5entry.MaxSendSize/abi.Mlx5Block))
	return q.prefetch.From(q.next), err
}

func (q *sendQueue) NextSend(r *ib.SendRequest) bool {
	if q.lost || q.prefetch.Count == 0 {
		return false
	}
	blocks, err := q.fetch()
	q.lost = err != nil
	if q.lost && connectx.Gone(err) || !q.lost && len(blocks) == 0 {
		return false
	}
	r.ID, r.Opcode = uint64(q.next), ib.Send
	if q.lost {
		r.Reject(ib.LocalQPError, ib.Because("the send queue cannot be used: %v", err).
			Hint("The record counts the 64-byte blocks that have been posted, big-endian, in its second word."))
		return true
	}
	taken, err := q.decode(r, blocks)
	if err != nil {
		r.Reject(ib.LocalQPError, ib.Because("it is malformed: %v", err))
	}
	q.next, q.known = q.next+taken, q.known-taken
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
	return mlx5entry.Blocks(size), q.format.Decode(r, blocks[:size], q.next)
}

// ReleaseSends has nothing to do: blocks return to the program only when it polls a completion.
func (q *sendQueue) ReleaseSends(uint32) {}

// waiting counts the posted WQEs that have not been taken, by a walk of its own.
func (q *sendQueue) waiting() (count uint32) {
	if q.prefetch.Count == 0 {
		return 0
	}
	walk := sendQueue{record: q.record, prefetch: nic.NewPrefetch(q.dma, q.prefetch.Ring)}
	for walk.next = q.next; walk.next-q.next < q.prefetch.Count; count++ {
		blocks, err := walk.fetch()
		if err != nil || len(blocks) == 0 {
			break
		}
		size, _ := mlx5entry.SendSize(blocks) // a WQE with a bad size counts as one block
		taken := min(max(mlx5entry.Blocks(size), 1), walk.known)
		walk.next, walk.known = walk.next+taken, walk.known-taken
	}
	return count
}
