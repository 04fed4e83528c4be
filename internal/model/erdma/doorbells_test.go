package erdma

import (
	"testing"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/erdmaring"
)

func TestOverwrittenDoorbellsLoseNoWork(t *testing.T) {
	for _, doorbell := range []string{"page", "entry", "shared"} {
		m := newDevice(t, doorbell)
		open(t, m) // so that the next has an entry other than 0
		c := open(t, m)
		var qps []*testQP
		for range 300 {
			qps = append(qps, c.newQP(1))
		}
		for round := range uint64(3) {
			for _, q := range qps {
				q.post(0)
			}
			c.Poll()
			c.Clock.Advance(c.Clock.Now().Add(1e6))
			c.Process.Collect()
			for _, q := range qps {
				q.yields(round)
			}
		}
	}
}

func TestADoorbellBehindTheRecordRepeatsNothing(t *testing.T) {
	c := open(t, newDevice(t, "entry"))
	q, other := c.newQP(4), c.newQP(4)
	send := &erdmaring.Send{Opcode: erdmaring.OpSend}
	first, second := q.stage(send), q.stage(send)
	other.post(0)
	c.Process.Collect()
	q.yields(first, second)
	for producer := range uint16(3) {
		q.ringSends(producer)
		c.Process.Collect()
		q.yields()
	}
}

func TestAWholeRingOfTheLargestSizeUnderOneDoorbell(t *testing.T) {
	c := open(t, newDevice(t, ""))
	q := c.newQP(8192)
	for range 3 {
		var want []uint64
		for range 8192 {
			want = append(want, q.post(96))
		}
		c.Poll()
		q.yields(want...)
	}
}

func TestQPsAreSpreadOverTheDoorbells(t *testing.T) {
	c := open(t, newDevice(t, ""))
	for range 2 * erdmaring.SendWords {
		c.lastQPN += erdmaring.SendWords - 1 // as if other clients took the numbers between
		c.newQP(1)
	}
	for _, word := range c.sendDoorbells {
		if word.Len() != 2 {
			t.Errorf("%d QPs share the doorbell at %d, want 2", word.Len(), word.offset)
		}
	}
}

func TestPollingFollowsTheQPs(t *testing.T) {
	c := open(t, newDevice(t, ""))
	q := c.newQP(1)
	q.post(0)
	c.Clock.Advance(c.Clock.Next())
	q.yields(0)
	q.Close()
	if c.Clock.Next() != clock.Never {
		t.Error("a context without QPs is polled")
	}
}

func TestAnnouncedPostsNeedNoPoll(t *testing.T) {
	c := open(t, newDevice(t, "entry"))
	overwritten, last := c.newQP(1), c.newQP(1)
	for round := range uint64(3) {
		overwritten.post(0)
		last.post(0)
		for _, q := range []*testQP{overwritten, last} {
			q.Prompt()
			q.yields(round)
		}
	}
}

func TestDroppedDoorbellsAreRecoveredFromTheRecords(t *testing.T) {
	m := newDevice(t, "")
	a, b := open(t, m), open(t, m)
	qa, qb, cq := a.newQP(4), b.newQP(4), b.newCQ(1)
	early := qa.post(0)
	resume := m.DropDoorbells()
	qa.yields(early)

	first := qa.post(96)
	a.Poll()
	resumeInner := m.DropDoorbells()
	second, third := qa.post(0), qb.post(0)
	qb.postReceive(erdmaring.SGE{})
	if lost := resumeInner(); lost != 3 {
		t.Errorf("the inner period lost %d doorbells, want 3", lost)
	}
	qa.rung, qb.rung = true, true
	qa.yields()
	qb.yields()
	if !qb.NextReceive(&ib.ReceiveRequest{}) {
		t.Error("a message would find no receive")
	}
	if cq.arm(erdmaring.Arm{}); !cq.complete(ib.Completion{}) {
		t.Error("a completion raises no event")
	}

	if lost := resume(); lost != 4 {
		t.Errorf("the outer period lost %d doorbells, want 4", lost)
	}
	a.Process.Collect()
	b.Process.Collect()
	qa.yields(first, second)
	qb.yields(third)
	next := qa.post(0)
	a.Poll()
	qa.yields(next)
}

// Each access to the client's memory is a system call.
func TestABatchCostsThreeAccessesAndNoAllocation(t *testing.T) {
	c := open(t, newDevice(t, ""))
	q, cq := c.newQP(16), c.newCQ(1)
	for range erdmaring.SendWords - 1 {
		c.newQP(1)
	}
	cq.arm(erdmaring.Arm{})
	var (
		send       ib.SendRequest
		receive    ib.ReceiveRequest
		completion ib.Completion
	)
	batch := func() {
		for range 16 {
			q.post(96)
			q.postReceive(erdmaring.SGE{Length: 1})
		}
		c.Poll()
		for q.NextSend(&send) && q.NextReceive(&receive) {
			send.Inline, receive.SGEs = send.Inline[:0], receive.SGEs[:0]
			q.ReleaseSends(1)
			cq.Push(&completion)
		}
		cq.Publish()
	}
	if calls := c.calls(batch); calls != 3 {
		t.Errorf("a batch made %d accesses, want one for each ring", calls)
	}
	if allocations := testing.AllocsPerRun(20, batch); allocations > 0 {
		t.Errorf("a batch made %v allocations", allocations)
	}
}

func TestIdleQueuesCostNoAccess(t *testing.T) {
	c := open(t, newDevice(t, ""))
	busy := c.newQP(1)
	for range 10000 {
		c.newQP(1)
	}
	if calls := c.calls(func() { c.Poll() }); calls > 0 {
		t.Errorf("an idle poll made %d accesses", calls)
	}
	const posts = 1000
	calls := c.calls(func() {
		for range posts {
			index := busy.post(0)
			c.Poll()
			busy.yields(index)
			c.Clock.Advance(c.Clock.Now().Add(5000))
		}
	})
	if calls > posts*11/10 {
		t.Errorf("%d posts, 5 µs apart, made %d accesses", posts, calls)
	}
}
