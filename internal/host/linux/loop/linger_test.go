package loop

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
)

// play runs rounds in which work comes after a sleep of slept, or after a
// yield of yielded. It returns the part of the rounds that yielded, and the mean round.
func play(l *lingering, now *clock.Time, slept, yielded time.Duration) (part float64, mean time.Duration) {
	const rounds = 1_000_000
	start, yields := *now, 0
	for range rounds {
		took := slept
		if l.again(*now) {
			yields, took = yields+1, yielded
		}
		*now = now.Add(took)
		l.worked(*now, *now)
	}
	return float64(yields) / rounds, now.Sub(start) / rounds
}

func TestLingeringFollowsWhatPays(t *testing.T) {
	l := lingering{shortest: shortestLinger, limit: shortestLinger}
	var now clock.Time
	const slept, quick, timeSlice = 10 * time.Microsecond, 5 * time.Microsecond, 4 * time.Millisecond
	if part, _ := play(&l, &now, slept, quick); part != 1 {
		t.Errorf("among clients that yield, %.3f of the rounds yielded", part)
	}
	if _, mean := play(&l, &now, slept, timeSlice); mean > slept*102/100 {
		t.Errorf("beside a spinner a round takes %v, and sleeping alone %v", mean, slept)
	}
	if part, _ := play(&l, &now, slept, quick); part < 0.85 {
		t.Errorf("after the spinner has gone, only %.3f of the rounds yielded", part)
	}
}

func TestSparseWorkCostsLittleLingering(t *testing.T) {
	const rounds, gap = 10_000, time.Millisecond
	l := lingering{shortest: shortestLinger}
	var lingered time.Duration
	for round := range rounds {
		lastWork := clock.Time(round) * clock.Time(gap)
		l.worked(lastWork, lastWork)
		for now := lastWork; l.again(now); now = now.Add(time.Microsecond) {
			lingered += time.Microsecond
		}
	}
	if part := float64(lingered) / float64(rounds*gap); part == 0 || part > 0.005 {
		t.Errorf("the loop lingered for %.4f of the time", part)
	}
}

func TestLingeringOutlastsRoundsOfThreadsThatYield(t *testing.T) {
	const round = 60 * time.Microsecond
	l := lingering{shortest: shortestLinger, limit: shortestLinger}
	var now clock.Time
	for range 100 {
		for range 3 {
			if !l.again(now) {
				t.Fatalf("it went to sleep after %v", now)
			}
			now = now.Add(round)
		}
		l.worked(now, now)
	}
}
