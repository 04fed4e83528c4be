package nic_test

import (
	"testing"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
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
	*nic.Rescanner
	memory nictest.Memory
	clock  clock.Clock
	group  nic.Group
	queues []*queue
}

func newScan(queues int) *scan {
	s := &scan{memory: nictest.Memory{Bytes: make([]byte, queues)}}
	s.Rescanner = nic.NewRescanner(nic.NewHost(&s.memory), &s.clock)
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
	if s.Rung(&s.group, s.queues[0]); s.Step() || s.memory.Reads > 0 {
		t.Errorf("it made %d reads", s.memory.Reads)
	}
	if s.Rung(&s.group, nil); s.Step() || s.seen() != 1 {
		t.Error("a doorbell that names no queue was not followed up")
	}
}

func TestAFruitlessRescanSleepsAndStillFinishes(t *testing.T) {
	s := newScan(1000)
	s.Rung(&s.group, nil)
	if first, second := s.Step(), s.Step(); first || second || s.memory.Reads != 1 || s.seen() != 64 {
		t.Fatalf("two steps looked at %d queues in %d reads, or asked for more", s.seen(), s.memory.Reads)
	}
	for s.clock.Next() != clock.Never {
		s.clock.Advance(s.clock.Next())
	}
	if s.seen() != 1000 || s.memory.Reads != 16 {
		t.Errorf("the timer looked at %d queues in %d reads", s.seen(), s.memory.Reads)
	}
}

func TestAFruitfulRescanGoesOn(t *testing.T) {
	s := newScan(100)
	s.memory.Bytes[10] = 1
	if s.Rung(&s.group, nil); !s.Step() || s.Step() || s.seen() != 100 {
		t.Errorf("two steps looked at %d queues", s.seen())
	}
}

func TestABusyGroupStarvesNoQueue(t *testing.T) {
	s := newScan(200)
	var quiet nic.Group
	last := s.queues[199]
	s.group.Remove(last)
	quiet.Add(last)
	s.Rung(&s.group, nil)
	s.Rung(&quiet, nil)
	for range 5 {
		s.Rung(&s.group, nil)
		s.clock.Advance(s.clock.Now().Add(1e6))
		s.Step()
	}
	if s.seen() != 200 {
		t.Errorf("%d of 200 queues had a look", s.seen())
	}
}

func TestRemovalDuringARescanHidesNoQueue(t *testing.T) {
	s := newScan(150)
	s.Rung(&s.group, nil)
	s.Step()
	for _, i := range []int{5, 5, 100} {
		s.group.Remove(s.queues[i])
	}
	if s.Hurry(); s.seen() != 149 || s.queues[100].looks > 0 || s.group.Len() != 148 {
		t.Errorf("%d queues had a look, and a removed one %d", s.seen(), s.queues[100].looks)
	}
}

func TestAnUnmappedQueueHidesNoOther(t *testing.T) {
	s := newScan(10)
	s.queues[3].addr, s.queues[4].addr = 0, 0
	s.Rung(&s.group, nil)
	if s.Hurry(); s.seen() != 8 || s.queues[3].looks > 0 {
		t.Errorf("%d queues had a look, want 8", s.seen())
	}
}
