package congestion

import (
	"math"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
)

// byteRate is a speed in bytes per second.
type byteRate int64

const (
	// lineRate, 25 Gbit/s, is where a throttle starts and ends.
	lineRate byteRate = 25e9 / 8
	// minRate, 10 Mbit/s, keeps the gaps between packets well below a requester's shortest time-out on a network.
	minRate byteRate = 10e6 / 8

	// A CNP cuts a rate by 1/cutShare, and each period adds 1/growthShare, which doubles it in 20.
	// The steps are small because a CNP may be a whole queue late. A fast sender draws more marks
	// than a slow one and grows no faster, so the senders of one queue come to share it.
	period      = time.Millisecond
	cutShare    = 16
	growthShare = 28
	// cutInterval is the least time between two cuts.
	cutInterval = period / 4

	// quantum is how much of its rate a sender may use in one burst.
	quantum = period / 2
	// headerBytes is about what a packet takes on a wire beyond its payload.
	headerBytes = 64
	// readPause is how long after a long read the next starts slowly again.
	readPause = 20 * time.Millisecond
)

func rateOf(bytes int64, d time.Duration) byteRate { return byteRate(float64(bytes) / d.Seconds()) }

// Throttle holds the requests, or the responses, of one QP to a rate that CNPs cut and time restores.
// It needs no timer. Its zero value holds nothing back.
type Throttle struct {
	// rate is 0 while there is no limit. It has had its growth up to grownAt.
	rate    byteRate
	grownAt clock.Time
	// due is when the next burst may go.
	due clock.Time
	// sent counts the bytes since cutAt.
	sent  int64
	cutAt clock.Time
	// readingUntil is readPause after the latest turn of a long read.
	readingUntil clock.Time
}

// Engaged reports whether there may be a limit. If not, Room and Sent need not be called.
func (t *Throttle) Engaged() bool { return t.rate != 0 }

func (t *Throttle) grow(now clock.Time) {
	for t.rate != 0 && now.Sub(t.grownAt) >= period {
		t.rate, t.grownAt = t.rate+t.rate/growthShare, t.grownAt.Add(period)
		if t.rate >= lineRate {
			t.rate = 0
		}
	}
}

// limit lowers the rate, unless it is lower already.
func (t *Throttle) limit(now clock.Time, rate byteRate) {
	if t.rate == 0 {
		t.rate, t.grownAt = lineRate, now
	}
	t.rate, t.sent, t.cutAt = max(min(t.rate, rate), minRate), 0, now
}

// Notify reports a CNP.
func (t *Throttle) Notify(now clock.Time) {
	t.grow(now)
	switch elapsed := now.Sub(t.cutAt); {
	case t.rate == 0:
		t.limit(now, lineRate/2)
	case elapsed < cutInterval || t.sent == 0: // it says nothing about the present rate
	case rateOf(t.sent, elapsed) < t.rate/4: // the limit is too high to matter yet
		t.limit(now, t.rate/2)
	default:
		t.limit(now, t.rate-t.rate/cutShare)
	}
}

// PaceRead reports a turn of a read whose requester has asked for more than a link holds, and so sets no pace.
// The response starts at the rate of UC and UD, and goes back to that when it restarts after a loss.
func (t *Throttle) PaceRead(now clock.Time, link Link, restarts bool) {
	if restarts || now >= t.readingUntil {
		t.grow(now)
		t.limit(now, rateOf(int64(link.Budget()), drainTime))
	}
	t.readingUntil = now.Add(readPause)
}

// Room returns how many packets may be sent now. If that is 0, it also returns when to ask again.
func (t *Throttle) Room(now clock.Time, mtu int) (packets int, resume clock.Time) {
	t.grow(now)
	switch {
	case t.rate == 0:
		return math.MaxInt, 0
	case now < t.due:
		return 0, t.due
	}
	return max(int(t.rate/byteRate(time.Second/quantum))/(mtu+headerBytes), 1), 0
}

// Sent reports a burst with this many payload bytes.
func (t *Throttle) Sent(now clock.Time, packets, bytes int) {
	if t.rate == 0 {
		return
	}
	size := int64(bytes + packets*headerBytes)
	t.sent += size
	t.due = max(t.due, now.Add(-rateCredit)).Add(time.Duration(size) * time.Second / time.Duration(t.rate))
}
