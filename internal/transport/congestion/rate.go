package congestion

import (
	"time"

	"github.com/rxed-project/rxed/internal/clock"
)

// rateCredit is how far a sender may catch up after a pause. Without it, each late timer would lower the rate.
const rateCredit = time.Millisecond

// megabits holds the speeds of enum ibv_rate, per second.
var megabits = [...]time.Duration{
	2: 2_500, 5: 5_000, 3: 10_000, 11: 14_000, 6: 20_000, 15: 25_000, 19: 28_000, 4: 30_000, 7: 40_000, 20: 50_000,
	12: 56_000, 8: 60_000, 9: 80_000, 16: 100_000, 13: 112_000, 10: 120_000, 14: 168_000, 17: 200_000, 18: 300_000,
	21: 400_000, 22: 600_000,
}

// RateLimit holds one QP to the static rates of its address vectors. Its zero value lets it send.
type RateLimit struct{ due clock.Time }

// Due returns when the QP may send again.
func (l *RateLimit) Due() clock.Time { return l.due }

// Charge books bytes that were sent at a rate. A code that names no speed costs nothing.
func (l *RateLimit) Charge(now clock.Time, rate uint8, bytes int) {
	if int(rate) < len(megabits) && megabits[rate] != 0 {
		l.due = max(l.due, now.Add(-rateCredit)).Add(time.Duration(bytes) * 8 * time.Microsecond / megabits[rate])
	}
}
