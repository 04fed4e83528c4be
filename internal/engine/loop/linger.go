package loop

import (
	"time"

	"github.com/rxed-project/rxed/internal/engine/clock"
)

const (
	// lingerFor is how long the loop looks for more work before it sleeps. Waking it costs several microseconds.
	lingerFor = 40 * time.Microsecond
	// yieldAfter is how long it first spins, as a client on another processor answers that soon.
	yieldAfter = 3 * time.Microsecond
	// A yield that lasts longYield went to a thread that keeps its processor.
	longYield = 300 * time.Microsecond
	// After lingering in vain, the loop sleeps at once for a multiple of the time lost.
	firstPenalty, worstPenalty = 2, 512
	longestPause               = time.Second
	// forgiveAfter is how many finds in a row halve the penalty.
	forgiveAfter = 16
)

// lingering decides whether an idle loop yields or sleeps. Yielding is quicker
// among clients that yield too, but beside one that spins it costs a time
// slice, whereas a sleeper preempts the spinner. Only trying tells which it is.
type lingering struct {
	resumeAt clock.Time
	active   bool
	penalty  time.Duration
	finds    int
}

// again reports whether to yield once more, in a loop that has been idle since lastWork.
func (l *lingering) again(now, lastWork clock.Time) bool {
	idle := now.Sub(lastWork)
	if idle >= lingerFor && l.active {
		l.giveUp(now, idle)
	}
	l.active = idle < lingerFor && now >= l.resumeAt
	return l.active
}

// found notes that there is work, after a wait since lastWork.
func (l *lingering) found(now, lastWork clock.Time) {
	if !l.active {
		return
	}
	l.active = false
	if waited := now.Sub(lastWork); waited >= longYield {
		l.giveUp(now, waited)
	} else if l.finds++; l.finds == forgiveAfter {
		l.finds, l.penalty = 0, l.penalty/2
	}
}

func (l *lingering) giveUp(now clock.Time, lost time.Duration) {
	l.finds, l.penalty = 0, min(max(2*l.penalty, firstPenalty), worstPenalty)
	l.resumeAt = now.Add(min(lost*l.penalty, longestPause))
}
