package clock

import (
	"slices"
	"testing"
	"time"
)

func TestTimersFireOnceAtTheirLatestDeadline(t *testing.T) {
	var c Clock
	var fired []string
	timer := func(name string, delays ...time.Duration) *Timer {
		timer := c.NewTimer(func() { fired = append(fired, name+"@"+time.Duration(c.Now()).String()) })
		for _, d := range delays {
			timer.Set(d)
		}
		return timer
	}
	timer("postponed", 1, 30)
	timer("advanced", 40, 10)
	timer("plain", 20)
	timer("cleared", 5).Clear()
	timer("stopped", 6).Stop()
	for c.Next() != Never {
		c.Advance(c.Next())
	}
	if want := []string{"advanced@10ns", "plain@20ns", "postponed@30ns"}; !slices.Equal(fired, want) {
		t.Errorf("fired %v, want %v", fired, want)
	}
}

func TestATimerThatSetsItselfCannotHoldTheLoop(t *testing.T) {
	var c Clock
	var timer *Timer
	count := 0
	timer = c.NewTimer(func() { count++; timer.Set(0) })
	timer.Set(0)
	if c.Advance(100); count != 1 {
		t.Errorf("fired %d times", count)
	}
}

func TestAStampIsNeverOlderThanItsRequest(t *testing.T) {
	c := Clock{Start: time.Now().Add(-time.Hour)}
	c.Set(Time(time.Minute))
	if posted := Time(time.Since(c.Start)); c.Stamp() < posted {
		t.Errorf("a request of %v is stamped %v", posted, c.Stamp())
	}
	var simulated Clock
	if simulated.Set(7); simulated.Stamp() != 7 {
		t.Errorf("a simulated clock at 7 stamps %v", simulated.Stamp())
	}
}
