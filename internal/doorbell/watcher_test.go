package doorbell_test

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/doorbell"
)

// rig is a process with one context.
type rig struct {
	*doorbell.Context
	watcher *doorbell.Watcher
	process *doorbell.Process
	bell    proto.Bell
	memory  nictest.Memory
	clock   clock.Clock
}

func newRig(mode doorbell.Mode) *rig {
	r := &rig{}
	r.watcher = doorbell.NewWatcher(&r.clock, mode)
	r.process = r.watcher.Attach(&r.bell)
	r.Context = r.process.NewContext(&r.memory)
	return r
}

// announce rings the bell as a client does, and reports whether that took a wake-up.
func (r *rig) announce(handle abi.Handle) bool {
	wake := r.bell.Ring(handle)
	if wake {
		r.process.Wake()
	}
	return wake
}

// pass runs the timers that are due within a time.
func (r *rig) pass(d time.Duration) {
	end := r.clock.Now().Add(d)
	for r.clock.Next() <= end {
		r.clock.Advance(r.clock.Next())
	}
	r.clock.Set(end)
}

type prompts int

func (p *prompts) Prompt() { *p++ }

// word is a doorbell that is a plain store.
type word struct {
	rung  bool
	polls int
}

func (w *word) Poll() bool {
	rung := w.rung
	w.rung = false
	w.polls++
	return rung
}

func TestABellIsServedWithoutATimer(t *testing.T) {
	r := newRig(doorbell.Announced)
	var qp, cq prompts
	r.Watch(&word{})
	r.AddQP(5, &qp)
	r.AddCQ(5, &cq)
	if !r.announce(5) || r.announce(5) || !r.watcher.Work() || r.watcher.Work() || qp != 1 || cq != 0 {
		t.Fatalf("two rings for a QP prompted it %d times, and a CQ %d times", qp, cq)
	}
	r.announce(proto.FirstCQ + 5)
	if r.watcher.Park() || !r.watcher.Work() || !r.watcher.Park() || cq != 1 {
		t.Fatalf("a ring just before parking prompted the CQ %d times", cq)
	}
	if !r.announce(5) || r.clock.Next() != clock.Never {
		t.Error("a parked watcher needs no wake-up, or has a timer")
	}
}

func TestABellNamesOnlyLiveQueues(t *testing.T) {
	r := newRig(doorbell.Polled)
	var gone prompts
	r.AddQP(1, nil)
	r.AddQP(2, &gone)
	r.AddCQ(2, &gone)
	r.RemoveQP(2)
	r.RemoveCQ(2)
	for _, handle := range []abi.Handle{0, 1, 2, 3, proto.FirstCQ - 1, proto.FirstCQ + 2, proto.MaxQPs - 1} {
		r.announce(handle)
	}
	r.process.Collect()
	if gone != 0 || r.watcher.Work() {
		t.Errorf("%d prompts, or the bell is not empty", gone)
	}
}

func TestANewCQInheritsNoState(t *testing.T) {
	r := newRig(doorbell.Polled)
	r.AddCQ(3, new(prompts))
	r.bell.States[proto.FirstCQ+3] = proto.BellArmed
	armed := r.ArmedUnpolled(3)
	r.RemoveCQ(3)
	r.AddCQ(3, new(prompts))
	if !armed || r.bell.States[proto.FirstCQ+3] != proto.BellSlow {
		t.Error("the old CQ was not armed, or the new one is")
	}
}

func TestTheTimerIsFastOnlyForWhatNoBellAnnounces(t *testing.T) {
	for _, announces := range []bool{false, true} {
		r, w := newRig(doorbell.Polled), &word{}
		r.pass(time.Hour)
		r.Watch(w)
		r.pass(time.Second)
		if w.polls < 50 || w.polls > 70 {
			t.Errorf("an idle second took %d polls", w.polls)
		}
		if announces {
			r.AddQP(0, new(prompts))
			r.announce(0)
			r.process.Collect()
		}
		w.rung = true
		r.clock.Advance(r.clock.Next())
		if wait := r.clock.Next().Sub(r.clock.Now()); w.rung || (wait > time.Millisecond) != announces {
			t.Errorf("announces: %v: the next poll comes after %v", announces, wait)
		}
		w.rung = true
		if !r.watcher.Work() || r.watcher.Work() {
			t.Error("a doorbell that has just rung is not polled in the next round, or is for ever")
		}
		r.Close()
		if r.clock.Next() != clock.Never {
			t.Error("the timer outlives the last context")
		}
	}
}

func TestACommandPollsOnlyTheContextsThatDoNotAnnounce(t *testing.T) {
	r := newRig(doorbell.Polled)
	var silent, announcing word
	r.Watch(&silent)
	for i := range 100 {
		c := r.process.NewContext(&r.memory)
		if i%2 == 0 {
			c.Announcing()
		}
		c.Watch(&announcing)
		c.Announcing()
	}
	r.process.Collect()
	if silent.polls != 1 || announcing.polls != 0 {
		t.Errorf("it polled the silent one %d times, and the others %d times", silent.polls, announcing.polls)
	}
}

func TestAContextThatBreaksItsPromiseToAnnounceIsPolledAgain(t *testing.T) {
	r, w := newRig(doorbell.Polled), &word{rung: true}
	r.Watch(w)
	r.Announcing()
	r.clock.Advance(r.clock.Next())
	w.rung = true
	r.process.Collect()
	if w.rung {
		t.Error("a command went ahead of its post")
	}
}

func TestAContextThatDoesNotAnnounceIsWatchedForAWhile(t *testing.T) {
	r, w := newRig(doorbell.Polled), &word{rung: true}
	r.Watch(w)
	r.pass(10 * time.Microsecond)
	for _, c := range []struct {
		pause time.Duration
		found bool
	}{{20 * time.Microsecond, true}, {100 * time.Microsecond, true}, {time.Millisecond, false}} {
		r.pass(c.pause)
		if r.watcher.Work() {
			t.Fatal("an empty doorbell counts as work")
		}
		w.rung = true
		if found := r.watcher.Work(); found != c.found {
			t.Errorf("after a pause of %v, found without the timer: %v", c.pause, found)
		}
	}
}
