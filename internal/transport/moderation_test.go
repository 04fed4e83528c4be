package transport_test

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/transport"
)

// armedRing calls for one event each time that it has been armed.
type armedRing struct{ armed bool }

func (*armedRing) Push(*ib.Completion) bool { return true }

func (r *armedRing) Publish() (notify bool) {
	notify, r.armed = r.armed, false
	return notify
}

func TestModerationWaitsForTheCountOrThePeriod(t *testing.T) {
	s, ring, events := newSim(t, 1), new(armedRing), 0
	cq := s.engine.NewCQ(transport.CQConfig{Ring: ring, Notify: func() { events++ }})
	step := func(arm bool, completions int, pause time.Duration, want int) {
		t.Helper()
		ring.armed, events = arm, 0
		for range completions {
			cq.Deliver(new(ib.Completion))
			s.engine.Settle()
		}
		s.clock.Advance(s.clock.Now().Add(pause))
		if events != want {
			t.Fatalf("got %d events, want %d", events, want)
		}
	}
	step(true, 1, 0, 1)
	cq.Moderate(transport.Moderation{Count: 3, Period: time.Millisecond})
	step(true, 2, 0, 0)
	step(false, 1, 0, 1)
	step(false, 0, time.Second, 0)

	step(true, 1, 600*time.Microsecond, 0)
	step(false, 1, 400*time.Microsecond, 1)

	cq.Moderate(transport.Moderation{Count: 3})
	step(true, 1, 0, 1)

	cq.Moderate(transport.Moderation{Count: 3, Period: time.Millisecond})
	step(true, 1, 0, 0)
	cq.Close()
	step(false, 0, time.Second, 0)
}
