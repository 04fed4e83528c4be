package connectx

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/ib"
)

// SendQueue is the part of a send queue that does not depend on how its generation finds and decodes WQEs.
type SendQueue struct {
	Prefetch nic.Prefetch
	Schedule func()
	SendProgress
}

// SendProgress is how far a send queue has been read. It is zero after a reset.
type SendProgress struct {
	// Next is the first slot of the next WQE.
	Next uint32
	// Batch is how many slots the last fruitful read found, which the next takes for a guess.
	Batch uint32
	// Current says that all that was posted has been found, and that no doorbell has rung since.
	// It is false until the transport first reads the queue, so no rescan looks at one in RESET.
	Current bool
	// Lost says that the queue's memory cannot be used.
	Lost bool
}

// Wake has the transport look for new WQEs.
func (q *SendQueue) Wake() {
	q.Current = false
	q.Schedule()
}

// Asleep reports whether only a doorbell or a rescan would make the transport look.
func (q *SendQueue) Asleep() bool { return q.Current && !q.Lost }

// Lose gives the queue up after err. Unless the client has ended, it makes r a request that fails, and returns true.
func (q *SendQueue) Lose(r *ib.SendRequest, err error, reason ib.Reason) bool {
	q.Lost = true
	if Gone(err) {
		return false
	}
	r.ID, r.Opcode = uint64(q.Next), ib.Send
	r.Reject(ib.LocalQPError, reason)
	return true
}

// ReleaseSends has nothing to do: slots return to the program only when it polls a completion.
func (q *SendQueue) ReleaseSends(uint32) {}

// TakeDoorbell empties a big-endian word of a UAR page, and returns what it held.
// It writes only if there is something to take, to leave the cache line shared.
func TakeDoorbell(word *atomic.Uint32) uint32 {
	if word.Load() == 0 {
		return 0
	}
	var stored [4]byte
	binary.NativeEndian.PutUint32(stored[:], word.Swap(0))
	return binary.BigEndian.Uint32(stored[:])
}
