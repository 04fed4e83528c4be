package server

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/node"
)

func (r *rig) process() *process {
	p := must(r.newProcess(0, must(procmem.NewProcess(procmem.Config{}))))
	r.t.Cleanup(p.release)
	return p
}

// reader is a client's end of an event queue. Each record is a source and a serial number.
type reader struct {
	*eventQueue
	theirs int
}

type record struct {
	source node.Source
	serial uint64
}

func newReader(t *testing.T) reader {
	queue, theirs, err := newRig(t).process().NewEventQueue(abi.Size[record](), nil)
	must(0, err)
	t.Cleanup(theirs.Close)
	t.Cleanup(queue.Close)
	must(0, unix.SetNonblock(numberOf(theirs), true))
	q, _ := queue.(*eventQueue)
	return reader{q, numberOf(theirs)}
}

// next reads as the shim does.
func (r reader) next() (got record, ok bool) {
	for {
		if _, err := unix.Read(r.theirs, abi.Bytes(&got)); err == nil {
			return got, true
		}
		if r.process.shared.EventEpoch.Load()&proto.EventsWithheld == 0 || r.process.refill(r.inode) != nil {
			return got, false
		}
	}
}

func TestEventQueueBehavesAsAList(t *testing.T) {
	r, random := newReader(t), rand.New(rand.NewPCG(1, 2))
	var unread []record
	sources := []node.Source{1, 2, 3, 4, 5, 6, 7, 8}
	for step, serial := 0, uint64(0); step < 600; step++ {
		count := 1 << random.IntN(11)
		switch i := random.IntN(len(sources)); random.IntN(3) {
		case 0:
			for range count {
				serial++
				unread = append(unread, record{sources[random.IntN(i+1)], serial})
				must(0, r.Push(unread[len(unread)-1].source, abi.Bytes(&unread[len(unread)-1])))
			}
		case 1:
			for range min(count, len(unread)+1) {
				got, ok := r.next()
				if ok != (len(unread) > 0) || ok && got != unread[0] {
					t.Fatalf("step %d: read %v, %v, with %d unread", step, got, ok, len(unread))
				}
				unread = unread[min(1, len(unread)):]
			}
		default:
			before := len(unread)
			unread = slices.DeleteFunc(unread, func(e record) bool { return e.source == sources[i] })
			if n := r.Withdraw(sources[i]); int(n) != before-len(unread) {
				t.Fatalf("step %d: withdrew %d, want %d", step, n, before-len(unread))
			}
			if (r.unread() > 0) != (len(unread) > 0) {
				t.Fatalf("step %d: the pipe has %d bytes, with %d events unread", step, r.unread(), len(unread))
			}
			sources[i] = slices.Max(sources) + 1
		}
	}
	r.Close()
	if r.process.heldEvents != 0 || r.process.withholding != 0 {
		t.Errorf("%d events are still counted, in %d queues", r.process.heldEvents, r.process.withholding)
	}
}

func TestWithdrawingWhatWasReadLeavesThePipeAlone(t *testing.T) {
	r := newReader(t)
	for _, source := range []node.Source{1, 2} {
		must(0, r.Push(source, abi.Bytes(&record{source: source})))
	}
	r.next()
	epoch := &r.process.shared.EventEpoch
	if n := r.Withdraw(1); n != 0 || epoch.Load() != 0 {
		t.Errorf("withdrew %d, and the epoch is %d", n, epoch.Load())
	}
	if n := r.Withdraw(2); n != 1 || epoch.Load() == 0 || epoch.Load()&proto.EventsWithheld != 0 {
		t.Errorf("withdrew %d, and the epoch is %d", n, epoch.Load())
	}
}

func TestAFullBacklogIsAnErrorAndThePipeStaysSmall(t *testing.T) {
	r := newReader(t)
	var err error
	pushed := 0
	for ; err == nil; pushed++ {
		err = r.Push(1, abi.Bytes(&record{source: 1}))
	}
	if !errors.Is(err, node.ErrBacklogFull) || pushed < maxHeldEvents {
		t.Errorf("after %d events: %v", pushed, err)
	}
	if bound := max(pipeBytes, unix.Getpagesize()); len(r.written)*r.recordSize > bound {
		t.Errorf("a withdrawal would rewrite %d records", len(r.written))
	}
	if n := r.Withdraw(1); int(n) != pushed-1 || r.Push(2, abi.Bytes(&record{source: 2})) != nil {
		t.Errorf("withdrew %d of %d, or there is still no room", n, pushed-1)
	}
}

func TestReadinessFollowsItsLevel(t *testing.T) {
	ready, theirs, err := newRig(t).process().NewReadiness(func() {})
	must(0, err)
	defer ready.Close()
	for _, level := range []int{3, 1, 0, 10 * maxLevel, 2} {
		ready.SetLevel(level)
		if n := must(unix.IoctlGetInt(numberOf(theirs), unix.TIOCINQ)); n != min(level, maxLevel) {
			t.Errorf("at level %d the pipe has %d bytes", level, n)
		}
	}
	if ready.Abandoned() {
		t.Error("abandoned while open")
	}
	theirs.Close()
	if !ready.Abandoned() {
		t.Error("not abandoned once closed")
	}
}
