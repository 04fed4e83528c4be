package doorbell_test

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/doorbell"
)

// queue has work if its byte is not 0.
type queue struct {
	addr  uint64
	looks int
}

func (q *queue) Probe() (uint64, int) { return q.addr, 1 }

func (q *queue) Probed(data []byte) bool {
	q.looks++
	return data[0] != 0
}

type scan struct {
	*rig
	group  doorbell.Group
	queues []*queue
}

func newScan(queues int) *scan {
	s := &scan{rig: newRig(doorbell.Polled)}
	s.memory.Bytes = make([]byte, queues)
	for i := range queues {
		s.queues = append(s.queues, &queue{addr: nictest.Base + uint64(i)})
		s.group.Add(s.queues[i])
	}
	return s
}

func (s *scan) seen() (n int) {
	for _, q := range s.queues {
		n += min(q.looks, 1)
	}
	return n
}

func TestALoneQueueNeedsNoRescan(t *testing.T) {
	s := newScan(1)
	s.Rescan(&s.group, s.queues[0])
	if s.clock.Next() != clock.Never {
		t.Error("a rescan is due")
	}
	s.Rescan(&s.group, nil)
	s.pass(time.Microsecond)
	if s.seen() != 1 {
		t.Error("a doorbell that names no queue was not followed up")
	}
}

func TestAFruitlessRescanRestsAndStillFinishes(t *testing.T) {
	s := newScan(1000)
	s.Rescan(&s.group, nil)
	s.pass(time.Microsecond)
	if s.memory.Reads != 1 || s.seen() != 64 {
		t.Fatalf("it began with %d queues in %d reads", s.seen(), s.memory.Reads)
	}
	s.pass(time.Second)
	if s.seen() != 1000 || s.memory.Reads != 16 || s.clock.Next() != clock.Never {
		t.Errorf("it looked at %d queues in %d reads, or goes on", s.seen(), s.memory.Reads)
	}
}

func TestAFruitfulRescanGoesOn(t *testing.T) {
	s := newScan(100)
	s.memory.Bytes[10] = 1
	s.Rescan(&s.group, nil)
	s.pass(time.Microsecond)
	if s.seen() != 100 {
		t.Errorf("it looked at %d queues", s.seen())
	}
}

func TestACommandWaitsForABoundedPartOfARescan(t *testing.T) {
	for announces, want := range map[bool]int{false: 1024, true: 0} {
		s := newScan(2000)
		s.Watch(&word{})
		s.AddQP(0, new(prompts))
		if announces {
			s.announce(0)
		}
		s.Rescan(&s.group, nil)
		s.process.Collect()
		if s.seen() != want {
			t.Errorf("announces: %v: it waited for %d queues, want %d", announces, s.seen(), want)
		}
		s.pass(time.Second)
		if s.seen() != 2000 {
			t.Errorf("announces: %v: %d queues had a look in the end", announces, s.seen())
		}
	}
}

func TestABusyGroupStarvesNoQueue(t *testing.T) {
	s := newScan(200)
	var quiet doorbell.Group
	last := s.queues[199]
	s.group.Remove(last)
	quiet.Add(last)
	s.Rescan(&s.group, nil)
	s.Rescan(&quiet, nil)
	for range 5 {
		s.Rescan(&s.group, nil)
		s.clock.Advance(s.clock.Next())
	}
	if s.seen() != 200 {
		t.Errorf("%d of 200 queues had a look", s.seen())
	}
}

func TestRemovalDuringARescanHidesNoQueue(t *testing.T) {
	s := newScan(150)
	s.Rescan(&s.group, nil)
	s.pass(time.Microsecond)
	for _, i := range []int{5, 5, 100} {
		s.group.Remove(s.queues[i])
	}
	s.pass(time.Second)
	if s.seen() != 149 || s.queues[100].looks > 0 || s.group.Len() != 148 {
		t.Errorf("%d queues had a look, and a removed one %d", s.seen(), s.queues[100].looks)
	}
}

func TestAnUnmappedQueueHidesNoOther(t *testing.T) {
	s := newScan(10)
	s.queues[3].addr, s.queues[4].addr = 0, 0
	s.Rescan(&s.group, nil)
	s.pass(time.Second)
	if s.seen() != 8 || s.queues[3].looks > 0 {
		t.Errorf("%d queues had a look, want 8", s.seen())
	}
}

func TestRescansCostAContextThatAnnouncesLittle(t *testing.T) {
	s := newScan(10000)
	s.AddQP(0, new(prompts))
	s.announce(0)
	s.process.Collect()
	for range 1000 {
		s.Rescan(&s.group, nil)
		s.pass(100 * time.Microsecond)
	}
	if s.memory.Reads > 50 {
		t.Errorf("1,000 posts beside idle queues took %d reads", s.memory.Reads)
	}
}
