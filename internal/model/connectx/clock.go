package connectx

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
)

// Clock is the adapter's free-running counter, which providers read from a page.
type Clock struct {
	time *clock.Clock
	kHz  uint64
	word *atomic.Uint64
}

// NewClock returns a counter that shows at the start of a page.
func NewClock(time *clock.Clock, kHz uint64, page []byte) Clock {
	return Clock{time: time, kHz: kHz, word: abi.At[atomic.Uint64](page, 0)}
}

// At returns the count at a time. Its low word wraps after half a second, so that short runs meet that too.
func (c *Clock) At(t clock.Time) uint64 {
	const millisecond = 1_000_000
	return 1<<32 - c.kHz*500 + uint64(t)/millisecond*c.kHz + uint64(t)%millisecond*c.kHz/millisecond
}

// Tick brings the page up to date, and returns its count.
func (c *Clock) Tick() uint64 {
	ticks := c.At(c.time.Stamp())
	var word [8]byte
	binary.BigEndian.PutUint64(word[:], ticks)
	c.word.Store(binary.NativeEndian.Uint64(word[:]))
	return ticks
}
