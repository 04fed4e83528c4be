package loop

import (
	"time"

	"github.com/rxed-project/rxed/internal/clock"
)

const (
	// Before it sleeps, the loop looks for more work for a multiple of what the last took,
	// which follows the machine's speed.
	lingerRounds                  = 8
	shortestLinger, longestLinger = 40 * time.Microsecond, time.Millisecond
	// yieldAfter is how long it first spins, as a client on another processor answers that soon.
	yieldAfter = time.Microsecond
	// fewestYields lets it outlast its limit where each yield goes round other threads that yield too.
	fewestYields = 8
	// A loop that shares its process waits longer on both counts, since its client may be using other loops in turn.
	shortestSharedLinger, sharedYieldAfter = 300 * time.Microsecond, 10 * time.Microsecond
	// A yield that overruns that time by longYield went to a thread that keeps its processor.
	longYield = 300 * time.Microsecond
	// After lingering in vain, the loop sleeps at once for a multiple of the time lost.
	firstPenalty, worstPenalty = 2, 512
	longestPause               = 250 * time.Millisecond
	// forgiveAfter is how many finds in a row halve the penalty.
	forgiveAfter = 16
)

// lingering decides whether an idle loop yields or sleeps. Yielding is quicker
// among clients that yield too, but beside one that spins it costs a time
// slice, whereas a sleeper preempts the spinner. Only trying tells which it is.
type lingering struct {
	shortest time.Duration

	lastWork, resumeAt clock.Time
	// lastLook is when the loop last found no work, and yields counts how often it has yielded since it found some.
	lastLook clock.Time
	yields   int
	limit    time.Duration
	active   bool
	penalty  int
	finds    int
}

// again reports whether an idle loop should look for work once more.
func (l *lingering) again(now clock.Time) bool {
	idle := now.Sub(l.lastWork)
	over := idle >= l.limit && (!l.active || l.yields >= fewestYields || l.overran(now))
	if over && l.active {
		l.giveUp(now, idle)
	}
	l.active, l.lastLook = !over && now >= l.resumeAt, now
	if idle >= yieldAfter {
		l.yields++
	}
	return l.active
}

// overran reports whether the last yield went to a thread that keeps its processor.
func (l *lingering) overran(now clock.Time) bool { return now.Sub(l.lastLook) >= l.limit+longYield }

// worked notes a round of work.
func (l *lingering) worked(start, end clock.Time) {
	switch {
	case !l.active:
	case l.overran(start):
		l.giveUp(start, start.Sub(l.lastWork))
	default:
		l.finds++
		if l.finds == forgiveAfter {
			l.finds, l.penalty = 0, l.penalty/2
		}
	}
	l.active, l.lastWork, l.yields = false, end, 0
	l.limit = min(max(lingerRounds*end.Sub(start), l.shortest), longestLinger)
}

func (l *lingering) giveUp(now clock.Time, lost time.Duration) {
	l.finds, l.penalty = 0, min(max(2*l.penalty, firstPenalty), worstPenalty)
	l.resumeAt = now.Add(min(lost*time.Duration(l.penalty), longestPause))
}
