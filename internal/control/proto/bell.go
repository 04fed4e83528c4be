package proto

import (
	"math/bits"
	"structs"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
)

const (
	// MaxQPs is how many handles a bell has room for.
	MaxQPs = 64 * 64 * 64
	// FirstCQ divides them. QPs' handles lie below it, and a CQ goes by its handle plus this.
	FirstCQ = MaxQPs / 2
)

// BellState tells a client how to announce work on a QP.
type BellState uint8

// The bell states.
const (
	// BellSlow means that the QP is not ready to send, or is under --strict, so a post waits for the
	// daemon: an rxe doorbell goes as a command, to get its errno, and others are followed by [OpPosted].
	// The daemon gives it to each new CQ too. From then on the client sets the CQ's state.
	BellSlow BellState = iota
	// BellReady means that ringing the bell is enough.
	BellReady
	// BellFailed means the same, and that ringing after posting a receive gets it flushed sooner.
	BellFailed
	// BellArmed means that a CQ has been armed, and not polled since.
	BellArmed
	// BellBacklogged means BellReady, and that posted sends are waiting for a network, so a poller may as well nap.
	BellBacklogged
)

// Bell is memory that one process shares with the daemon, to announce work on
// its QPs, and the arming of its CQs, without waiting for a reply. It is a bitmap by handle under two
// levels of summary. A client that corrupts it delays only itself.
type Bell struct {
	_ structs.HostLayout
	// Watched is 1 while the daemon will look at Summary without being woken.
	Watched atomic.Uint32
	// RingArms says that ringing for a CQ can stand in for the command that arms it for any completion.
	RingArms atomic.Bool
	// Publishing names the CQ that is getting entries, or is 0. A client that has
	// just rung to arm that one must wait for the daemon, with [OpPosted].
	Publishing atomic.Uint32
	_          [52]byte
	Summary    atomic.Uint64
	_          [56]byte
	Groups     [64]atomic.Uint64
	Rung       [64 * 64]atomic.Uint64
	States     [MaxQPs]BellState
}

// Ring announces work on a QP. If it returns true, the client must then write 1 to the eventfd.
func (b *Bell) Ring(qp abi.Handle) (wake bool) {
	b.Rung[qp/64].Or(1 << (qp % 64))
	b.Groups[qp/4096].Or(1 << (qp / 64 % 64))
	b.Summary.Or(1 << (qp / 4096))
	return b.Watched.Load() == 0 && b.Watched.Swap(1) == 0
}

// Take clears the bitmap and calls rung for each handle that was in it.
func (b *Bell) Take(rung func(abi.Handle)) {
	for summary := b.Summary.Swap(0); summary != 0; summary &= summary - 1 {
		g := bits.TrailingZeros64(summary)
		for group := b.Groups[g].Swap(0); group != 0; group &= group - 1 {
			w := g*64 + bits.TrailingZeros64(group)
			for word := b.Rung[w].Swap(0); word != 0; word &= word - 1 {
				rung(abi.Handle(w*64 + bits.TrailingZeros64(word)))
			}
		}
	}
}

// TakeOne clears one handle, and reports whether it was in the bitmap.
func (b *Bell) TakeOne(handle abi.Handle) bool {
	word, bit := &b.Rung[handle/64], uint64(1)<<(handle%64)
	if word.Load()&bit == 0 {
		return false
	}
	word.And(^bit)
	return true
}
