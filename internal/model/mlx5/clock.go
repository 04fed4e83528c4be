package mlx5

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/model/connectx"
)

const (
	// A tick lasts tickMultiplier >> tickShift nanoseconds. The product of that and half an hour's ticks overflows.
	tickShift      = 23
	tickMultiplier = 1_000_000 << tickShift / clockKHz
	// infoPeriod is long, because a provider that finds the page changing soon gives up.
	infoPeriod = time.Minute
)

// deviceClock is the counter, and the page by which programs turn its counts into the time of day.
type deviceClock struct {
	connectx.Clock
	time     *clock.Clock
	info     []byte
	nextInfo clock.Time
}

func newClock(time *clock.Clock, p pages) deviceClock {
	return deviceClock{
		Clock: connectx.NewClock(time, clockKHz, p.page(abi.Mlx5ClockPage, 0)),
		time:  time, info: p.page(abi.Mlx5ClockInfoPage, 0),
	}
}

// sync brings both pages up to date, and returns the count.
func (c *deviceClock) sync() uint64 {
	if now := c.time.Now(); now >= c.nextInfo {
		c.nextInfo = now.Add(infoPeriod)
		c.writeInfo(now)
	}
	return c.Tick()
}

func (c *deviceClock) writeInfo(now clock.Time) {
	generation, info := abi.At[atomic.Uint32](c.info, 0), abi.At[abi.Mlx5ClockInfo](c.info, 0)
	generation.Add(1)
	info.Nsec, info.Cycles = uint64(c.time.Start.Add(time.Duration(now)).UnixNano()), c.At(now)
	info.Mult, info.Shift, info.Mask, info.OverflowPeriod = tickMultiplier, tickShift, math.MaxInt64, uint64(infoPeriod)
	generation.Add(1)
}
