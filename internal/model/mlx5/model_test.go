package mlx5

import (
	"bytes"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/modeltest"
)

func TestBadQueuesAreRefused(t *testing.T) {
	r := newRig(t)
	type create = abi.Mlx5CreateQP
	for want, spoil := range map[string]func(*create){
		"has 3 blocks":         func(c *create) { c.SQWQECount = 3 },
		"has 65536 entries":    func(c *create) { c.RQWQECount = 1 << 16 },
		"entries of 2^40":      func(c *create) { c.RQWQECount, c.RQWQEShift = 1, 40 },
		"mlx5 flags 0x400":     func(c *create) { c.Flags = 1 << 10 },
		"doorbell register 66": func(c *create) { c.Flags, c.BFRegIndex = abi.Mlx5QPRegisterGiven, 66 },
		"cannot be read":       func(c *create) { c.SQWQECount = maxSendBlocks },
	} {
		asked := create{BufAddr: nictest.Base, DBAddr: nictest.Base, SQWQECount: 4}
		spoil(&asked)
		if _, err := r.CreateQP(device.QPSpec{Type: ib.RC}, modeltest.Request(asked)); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The sizes put a WQE across the ring's end at every place, and the count of blocks wraps too.
func TestSendsOfEverySizeWrap(t *testing.T) {
	r := newRig(t)
	q := r.newQP(ib.RC)
	for i := 0; q.posted < 1<<16+testBlocks; i++ {
		payloads := [][]byte{bytes.Repeat([]byte{byte(i)}, i%989), bytes.Repeat([]byte{^byte(i)}, i*7%900)}
		for _, data := range payloads {
			q.post(data)
		}
		r.Poll()
		if waiting, _ := q.Waiting(); waiting != 2 {
			t.Fatalf("%d sends wait, want 2", waiting)
		}
		for _, data := range payloads {
			if got := q.take(); !bytes.Equal(got.Inline, data) {
				t.Fatalf("got %+v, want %x", got, data)
			}
		}
		q.expectEmpty()
	}
}

func TestALoneSendCostsOneReadAndNoAllocation(t *testing.T) {
	r := newRig(t)
	q, data := r.newQP(ib.RC), make([]byte, 100)
	const runs = 50
	before := r.Memory.Reads
	allocations := testing.AllocsPerRun(runs, func() {
		q.post(data)
		r.Poll()
		q.take()
		q.expectEmpty()
	})
	if reads := r.Memory.Reads - before; reads != runs+1 || allocations != 0 {
		t.Errorf("%d sends took %d reads, and each %v allocations", runs+1, reads, allocations)
	}
}

func TestAWrongRecordIsExplained(t *testing.T) {
	for blocks, want := range map[uint32]string{
		1: "its ds of 9 makes 3 blocks of 64 bytes, and the doorbell record counts only 1", 0x300: "record says 768",
	} {
		r := newRig(t)
		q := r.newQP(ib.RC)
		q.post(make([]byte, 100))
		q.announce(blocks)
		r.Poll()
		if reason, _ := q.take().Rejection(); !strings.Contains(reason.Text, want) {
			t.Errorf("got %q, want %q", reason.Text, want)
		}
		q.expectEmpty()
	}
}

func TestOnlyARequestRaisesAnEventAndItCoversWhatIsThere(t *testing.T) {
	r := newRig(t)
	q, cq := r.newQP(ib.RC), r.newCQ(device.CQSpec{Depth: 7})
	if !cq.Push(&ib.Completion{QPN: q.format.QPN}) || cq.Publish() {
		t.Fatal("a CQ that was never armed raised an event")
	}
	clear(cq.record[mlx5entry.ArmOffset:])
	r.uar[abi.Mlx5CQDoorbell+7] = 1
	r.Process.Collect()
	if cq.notified != 1 {
		t.Errorf("the first request raised %d events", cq.notified)
	}
}

func TestOverrunsAreIgnoredOnRequest(t *testing.T) {
	r := newRig(t)
	c := &ib.Completion{QPN: r.newQP(ib.RC).format.QPN}
	for _, ignore := range []bool{false, true} {
		cq := r.newCQ(device.CQSpec{Depth: 1, IgnoreOverrun: ignore})
		if first, second := cq.Push(c), cq.Push(c); !first || second != ignore {
			t.Errorf("ignoring overruns is %v, and a CQ of depth 1 took %v and %v", ignore, first, second)
		}
	}
}

func TestADestroyedQPCompletesNothing(t *testing.T) {
	r := newRig(t)
	q, cq := r.newQP(ib.RC), r.newCQ(device.CQSpec{Depth: 1})
	q.Close()
	cq.Push(&ib.Completion{QPN: q.format.QPN})
	cq.Publish()
	if !bytes.Equal(cq.ring, make([]byte, len(cq.ring))) {
		t.Errorf("the ring holds %x", cq.ring)
	}
}
