package mlx4

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/model/modeltest"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

var small = ib.Capacities{SendDepth: 16, ReceiveDepth: 16, SendSGEs: 1, ReceiveSGEs: 1}

func TestBadSpecifications(t *testing.T) {
	for want, c := range map[string]struct{ name, key, value string }{
		"roce and infiniband":   {"m", "mode", "iwarp"},
		"32 or 64":              {"m", "cqe", "128"},
		"needs mode=infiniband": {"m", "lmc", "1"},
	} {
		if _, err := Kind().New(c.name, map[string]string{c.key: c.value}); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", c, err, want)
		}
	}
}

func TestBadQueuesAreRefused(t *testing.T) {
	r := newRig(t, 8192, nil)
	type create = abi.Mlx4CreateQP
	for want, c := range map[string]struct {
		spoil func(*create)
		errno syscall.Errno
	}{
		"entries of 2^11 bytes":  {func(c *create) { c.LogSQStride = 11 }, syscall.EINVAL},
		"entries of 2^200 bytes": {func(c *create) { c.LogSQStride = 200 }, syscall.EINVAL},
		"2^32 entries":           {func(c *create) { c.LogSQBBCount = 32 }, syscall.EINVAL},
		"inline receive":         {func(c *create) { c.InlRecvSz = 64 }, syscall.EINVAL},
		"record is at 0x0":       {func(c *create) { c.DBAddr = 0 }, syscall.EINVAL},
		"record at 0x8 cannot":   {func(c *create) { c.DBAddr = 8 }, syscall.EFAULT},
		"not aligned to 64":      {func(c *create) { c.BufAddr += 8 }, syscall.EINVAL},
		"buffer of 16640 bytes":  {func(c *create) { c.LogSQBBCount = 8 }, syscall.EFAULT},
	} {
		asked := create{BufAddr: nictest.Base, DBAddr: nictest.Base, LogSQBBCount: 6, LogSQStride: 6}
		c.spoil(&asked)
		_, err := r.CreateQP(device.QPSpec{Type: ib.RC, Capacities: small}, modeltest.Request(asked))
		if !errors.Is(err, c.errno) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %v with %q", err, c.errno, want)
		}
	}
	if _, err := r.CreateCQ(device.CQSpec{Depth: 1}, &device.DriverData{}); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("a CQ without the driver's request: got %v", err)
	}
}

func TestQueuesWrapTheirIndices(t *testing.T) {
	for _, want := range []ib.Capacities{small, {SendDepth: 100, Inline: 900, ReceiveDepth: 128, ReceiveSGEs: 32}} {
		r, random := newRig(t, 1<<20, nil), rand.New(rand.NewPCG(1, 2))
		q, cq := r.newQP(ib.RC, want), r.newCQ(device.CQSpec{Depth: want.SendDepth})
		for q.posted < 70_000 {
			first, n := q.posted, 1+random.Uint32N(want.SendDepth)
			q.post(n)
			q.stock(n)
			r.Poll()
			if sends, receives := q.Waiting(); sends != n || receives != n {
				t.Fatalf("%d sends and %d receives are waiting, want %d", sends, receives, n)
			}
			q.expectSends(first, n)
			for i := range n {
				r.expectReceive(q, first+i, first+i)
			}
			cq.complete(first, n)
			cq.poll(first, n)
		}
	}
}

func TestABatchCostsFewCallsAndNoAllocation(t *testing.T) {
	r := newRig(t, 1<<20, nil)
	q, cq := r.newQP(ib.RC, small), r.newCQ(device.CQSpec{Depth: 4096})
	round := func() {
		const n = 16
		first := q.posted
		q.post(n)
		q.stock(n)
		r.Poll()
		q.expectSends(first, n)
		for i := range uint32(n) {
			r.expectReceive(q, first+i, first+i)
		}
		cq.complete(first, n)
		cq.poll(first, n)
	}
	if allocations := testing.AllocsPerRun(10, round); allocations != 0 {
		t.Errorf("a batch allocates %v times", allocations)
	}
	r.Memory.Reads, r.Memory.Writes = 0, 0
	round()
	// The owner bits, the sends, the receives' record and the receives; then the completions.
	if r.Memory.Reads != 4 || r.Memory.Writes != 1 {
		t.Errorf("a batch took %d reads and %d writes, want 4 and 1", r.Memory.Reads, r.Memory.Writes)
	}
}

func TestAWQEIsReadAfterItsOwnerBit(t *testing.T) {
	r := newRig(t, 1<<16, nil)
	q := r.newQP(ib.RC, small)
	q.post(2)
	// The first read catches the second WQE with its new owner bit and an old body.
	second := q.sends.Entry(q.sendRing, 1)
	whole := string(second)
	clear(second[1:])
	r.AfterRead = func() { copy(second, whole) }
	r.Poll()
	q.expectSends(0, 2)
}

func TestOverwrittenDoorbellsAreFound(t *testing.T) {
	r := newRig(t, 8<<20, nil)
	qps := make([]*testQP, 1000)
	for i := range qps {
		qps[i] = r.newQP(ib.RC, small)
	}
	r.Memory.Reads = 0
	if rung := r.Poll(); rung || r.Memory.Reads != 0 {
		t.Fatalf("idle queues cost %d reads, and the poll says %v", r.Memory.Reads, rung)
	}
	hidden, busy := qps[700], qps[3]
	hidden.post(1)
	for round := uint32(0); hidden.nRings == 0; round++ {
		if round > 1000 {
			t.Fatal("a stream of doorbells kept the rescan from the QP whose store it overwrote")
		}
		busy.post(1)
		r.Poll()
		busy.expectSends(round, 1)
		r.Clock.Advance(r.Clock.Now().Add(10 * time.Microsecond))
	}
	hidden.expectSends(0, 1)

	qps[1].post(1)
	busy.post(1)
	r.Process.Collect()
	qps[1].expectSends(0, 1)
	if qps[2].nRings != 0 {
		t.Error("an idle QP was rung")
	}
}

func TestResetStartsOver(t *testing.T) {
	r := newRig(t, 1<<16, nil)
	q := r.newQP(ib.RC, small)
	q.post(5)
	q.stock(5)
	r.Poll()
	q.NextSend(&ib.SendRequest{})
	r.expectReceive(q, 0, 0)

	q.Reset()
	q.sends.Unpost(q.sendRing)
	q.posted, q.stocked = 0, 0
	q.post(1)
	q.stock(1)
	q.expectSends(0, 1)
	r.expectReceive(q, 0, 0)
	if q.NextReceive(&ib.ReceiveRequest{}) {
		t.Error("a receive outlived the reset")
	}
}

func TestAnImpossibleRecordFailsOneReceive(t *testing.T) {
	q := newRig(t, 1<<16, nil).newQP(ib.RC, small)
	mlx4ring.PutPosted(q.record, 17)
	var got ib.ReceiveRequest
	if !q.NextReceive(&got) || got.Malformed == nil ||
		!strings.Contains(got.Malformed.Text, "counts 17 requests, and it holds 16") {
		t.Fatalf("got %+v", got)
	}
	if q.NextReceive(&got) {
		t.Error("a broken queue goes on")
	}
}

func TestMemoryThatGoesIsReportedOnce(t *testing.T) {
	r := newRig(t, 1<<16, nil)
	q, cq := r.newQP(ib.RC, small), r.newCQ(device.CQSpec{Depth: 8})
	q.post(1)
	r.Memory.Bytes = nil
	r.Poll()
	if !q.NextSend(&ib.SendRequest{}) || q.NextSend(&ib.SendRequest{}) {
		t.Error("want one rejected request from a ring that has gone")
	}
	cq.complete(0, 1)
	cq.complete(1, 1)
	if len(r.Reports) != 1 || !strings.Contains(r.Reports[0], "the CQ cannot be written") {
		t.Errorf("reported %q", r.Reports)
	}
}

func TestSharedQueueFollowsItsLinks(t *testing.T) {
	r, random := newRig(t, 1<<16, nil), rand.New(rand.NewPCG(3, 4))
	shape := mlx4ring.SharedShape(200, 2)
	addr, ring := r.Alloc(shape.Size())
	r.Used += 4
	recordAddr, record := r.Alloc(mlx4ring.ReceiveRecordSize)
	q, err := r.CreateSRQ(device.SRQSpec{Depth: 200, SGEs: 2},
		modeltest.Request(abi.Mlx4CreateQueue{BufAddr: addr, DBAddr: recordAddr}))
	r.Check(err)

	free := []uint32{0}
	release := func(slot uint32) {
		shape.PutLink(shape.Entry(ring, free[len(free)-1]), slot)
		free = append(free, slot)
	}
	for slot := uint32(1); slot < shape.Count; slot++ {
		release(slot)
	}
	var posted []uint32
	for count, taken := uint32(0), uint32(0); count < 70_000; {
		for range random.IntN(len(free)) {
			putReceive(mlx4ring.SharedScatter(shape.Entry(ring, free[0])), count)
			posted, free, count = append(posted, free[0]), free[1:], count+1
		}
		mlx4ring.PutPosted(record, count)
		if q.Waiting() != count-taken {
			t.Fatalf("%d are waiting, want %d", q.Waiting(), count-taken)
		}
		n := random.IntN(len(posted) + 1)
		for _, slot := range posted[:n] {
			r.expectReceive(q, slot, taken)
			taken++
		}
		for _, i := range random.Perm(n) {
			release(posted[i])
		}
		posted = posted[n:]
	}
}

func TestAnOverrunIsForGood(t *testing.T) {
	cq := newRig(t, 1<<16, nil).newCQ(device.CQSpec{Depth: 3})
	cq.complete(0, 3)
	cq.poll(0, 3)
	cq.complete(3, 3)
	if cq.Push(&cq.entry) {
		t.Fatal("a fourth completion fits")
	}
	cq.poll(3, 3)
	if cq.Push(&cq.entry) {
		t.Error("a completion follows a lost one")
	}
}

func TestEventsFollowTheSequenceNumber(t *testing.T) {
	r := newRig(t, 1<<16, nil)
	cq, other := r.newCQ(device.CQSpec{Depth: 100}), r.newCQ(device.CQSpec{Depth: 100})
	if cq.complete(0, 1) {
		t.Error("an event without a request")
	}
	for sequence := uint8(mlx4ring.FirstSequence); sequence < 7; sequence++ {
		r.uar.RingArm(cq.record, 0, mlx4ring.Arm{Sequence: sequence})
		if other.complete(0, 1) || !cq.complete(0, 1) {
			t.Fatalf("request %d raised no event, or one on another CQ", sequence)
		}
		if r.uar.RingArm(cq.record, 0, mlx4ring.Arm{Sequence: sequence}); cq.complete(0, 1) {
			t.Fatalf("request %d raised a second event before the first was read", sequence)
		}
	}
	cq.Prompt()
	r.uar.RingArm(cq.record, 0, mlx4ring.Arm{Sequence: 7, SolicitedOnly: true})
	if cq.complete(0, 1) {
		t.Error("a plain completion met a solicited-only request")
	}
	cq.entry.Status = ib.Flushed
	if !cq.complete(0, 1) {
		t.Error("an error did not meet a solicited-only request")
	}
}

func TestResizeAtEveryIndex(t *testing.T) {
	for _, size := range []string{"32", "64"} {
		for start := range uint32(40) {
			for _, depth := range []uint32{3, 15} {
				r := newRig(t, 1<<12, map[string]string{"cqe": size})
				cq := r.newCQ(device.CQSpec{Depth: 7})
				for i := range start {
					cq.complete(i, 1)
					cq.poll(i, 1)
				}
				cq.complete(100, 2)
				resized := mlx4ring.Completions{Shape: mlx4ring.CompletionShape(depth, r.cqeSize)}
				addr, buffer := r.Alloc(resized.Size())
				if err := cq.Resize(1, modeltest.Request(addr)); !errors.Is(err, syscall.EINVAL) {
					t.Fatalf("two completions fit a CQ of one: %v", err)
				}
				r.Check(cq.Resize(depth, modeltest.Request(addr)))
				// The device may fill the new ring before the provider has copied anything.
				cq.complete(102, depth-2)
				for index := start; !cq.ring.IsResizeMark(cq.ring.Entry(cq.buffer, index)); index++ {
					resized.Move(buffer, index+1, cq.ring.Entry(cq.buffer, index))
				}
				cq.ring, cq.buffer, cq.consumer = resized, buffer, start+1
				cq.poll(100, depth)
			}
		}
	}
}

func TestTheClockRunsWithAndWithoutQueues(t *testing.T) {
	r := newRig(t, 1<<16, nil)
	firstTick := r.clock.At(0)
	page := func() uint64 { return binary.BigEndian.Uint64(r.pages.Bytes[clockPage*os.Getpagesize():]) - firstTick }
	const ticksPerSecond = 427_000_000
	r.Clock.Advance(clock.Time(time.Second))
	if page() != ticksPerSecond {
		t.Errorf("the page says %d after a second without queues", page())
	}
	q, cq := r.newQP(ib.RC, small), r.newCQ(device.CQSpec{Depth: 1, Timestamps: true})
	r.Clock.Set(clock.Time(2 * time.Second))
	cq.complete(0, 1)
	if stamp := cq.ring.Get(cq.buffer, 0).Timestamp - firstTick; stamp != 2*ticksPerSecond || page() != stamp {
		t.Errorf("the timestamp is %d and the page says %d after two seconds", stamp, page())
	}
	r.Clock.Advance(clock.Time(3 * time.Second))
	q.Close()
	const years = 5 * 365 * 24 * time.Hour
	r.Clock.Advance(clock.Time(years))
	if page() != uint64(years/time.Second)*ticksPerSecond {
		t.Errorf("the page says %d after five years", page())
	}
}

func TestAWiderRequestStands(t *testing.T) {
	for _, announces := range []bool{false, true} {
		cq := newRig(t, 1<<16, nil).newCQ(device.CQSpec{Depth: 100})
		cq.arm(mlx4ring.FirstSequence, false)
		if announces {
			cq.Prompt()
		}
		cq.arm(mlx4ring.FirstSequence, true)
		if !cq.complete(0, 1) {
			t.Errorf("announces: %v: no event", announces)
		}
	}
}

func TestARequestMeetsAnEntryThatIsThereAlready(t *testing.T) {
	for _, announces := range []bool{false, true} {
		r := newRig(t, 1<<16, nil)
		cq, other := r.newCQ(device.CQSpec{Depth: 100}), r.newCQ(device.CQSpec{Depth: 100})
		expect := func(sequence uint8, want int, what string) {
			t.Helper()
			cq.arm(sequence, false)
			if announces {
				cq.Prompt()
			}
			other.arm(0, false)
			for range 2 { // the poll, and then the rescan
				r.Clock.Advance(r.Clock.Now().Add(time.Second))
			}
			if cq.notified != want {
				t.Errorf("announces: %v: %s: %d events so far, want %d", announces, what, cq.notified, want)
			}
		}
		cq.complete(0, 1)
		expect(1, 1, "an unpolled entry")
		expect(2, 1, "an entry that has had its event")
		if !cq.complete(1, 1) {
			t.Error("the request did not stand")
		}
		cq.complete(2, 1)
		cq.poll(0, 3)
		expect(3, 1, "a polled entry")
	}
}

func TestAHugeCQIsVacatedAsItFills(t *testing.T) {
	const depth = 1<<16 - 1
	r := newRig(t, 13<<20, nil)
	var written int
	r.Memory.Stored = func(span memory.Span) { written += len(span.Data) }
	cq := r.newCQ(device.CQSpec{Depth: depth})
	random, done := rand.New(rand.NewPCG(5, 6)), uint32(0)
	traffic := func() {
		for end := done + 5*depth; done < end; {
			n := 1 << random.UintN(12)
			cq.complete(done, uint32(n))
			cq.poll(done, uint32(n))
			done += uint32(n)
		}
	}
	cq.poll(0, 0)
	if written > vacateBytes {
		t.Errorf("creating the CQ wrote %d bytes", written)
	}
	traffic()

	const unpolled = 3000
	cq.complete(done, unpolled)
	resized := mlx4ring.Completions{Shape: mlx4ring.CompletionShape(2*depth, r.cqeSize)}
	addr, buffer := r.Alloc(resized.Size())
	written = 0
	r.Check(cq.Resize(2*depth, modeltest.Request(addr)))
	if written > 2*vacateBytes {
		t.Errorf("resizing the CQ wrote %d bytes", written)
	}
	for i := range uint32(unpolled) {
		resized.Move(buffer, cq.consumer+i+1, cq.ring.Entry(cq.buffer, cq.consumer+i))
	}
	cq.ring, cq.buffer, cq.consumer = resized, buffer, cq.consumer+1
	// Filling the ring must leave the entries that the provider has moved alone.
	cq.complete(done+unpolled, cq.Depth()-unpolled)
	cq.poll(done, cq.Depth())
	traffic()
}

func TestAReadWithAnEmptySGEFails(t *testing.T) {
	r := newRig(t, 1<<16, nil)
	q := r.newQP(ib.RC, small)
	// The stock provider writes a length of 0 as inline data of none.
	empty := []ib.SGE{{Length: abi.Mlx4Inline}}
	for index, opcode := range []ib.Opcode{ib.Read, ib.Write} {
		mlx4ring.PutSend(q.sends.Entry(q.sendRing, uint32(index)), q.format, &mlx4ring.Send{Opcode: opcode}, empty, nil)
	}
	q.sends.Post(q.sendRing, 0, 2)
	r.uar.RingSend(q.qpn)
	r.Poll()
	var read, write ib.SendRequest
	if !q.NextSend(&read) || read.More().Status != ib.LocalQPError || !q.NextSend(&write) ||
		write.More().Status != ib.Success {
		t.Errorf("the read has the status %v and the write %v", read.More().Status, write.More().Status)
	}
}

func TestALoneWQECostsOneRead(t *testing.T) {
	r := newRig(t, 1<<16, nil)
	q := r.newQP(ib.RC, small)
	q.post(1)
	r.Memory.Reads = 0
	r.Poll()
	q.expectSends(0, 1)
	if r.Memory.Reads != 1 {
		t.Errorf("it took %d", r.Memory.Reads)
	}
}

func TestACQOfOneEntryCostsNoReadOfItsOwn(t *testing.T) {
	r := newRig(t, 1<<16, nil)
	q, cq := r.newQP(ib.RC, small), r.newCQ(device.CQSpec{Depth: 1})
	send := func(index uint32) {
		q.post(1)
		r.Poll()
		q.expectSends(index, 1)
	}
	r.Memory.Reads = 0
	for index := range uint32(10) {
		send(index)
		cq.complete(index, 1)
		cq.poll(index, 1)
	}
	if r.Memory.Reads != 10 {
		t.Errorf("10 sends took %d reads", r.Memory.Reads)
	}
	cq.complete(10, 1)
	send(10)
	if cq.Push(&ib.Completion{}) {
		t.Error("a second unpolled completion did not overrun the CQ")
	}
}

func TestAnArmedCQIsNotReadAgainForAnothersRequest(t *testing.T) {
	r := newRig(t, 1<<16, nil)
	cq, other := r.newCQ(device.CQSpec{Depth: 7}), r.newCQ(device.CQSpec{Depth: 7})
	for _, q := range []*testCQ{cq, other} {
		q.arm(mlx4ring.FirstSequence, false)
		q.CQ.(doorbell.Prompter).Prompt()
	}
	r.Memory.Reads = 0
	if raised := cq.complete(0, 1); !raised || r.Memory.Reads != 0 {
		t.Errorf("event: %v, after %d reads", raised, r.Memory.Reads)
	}
}
