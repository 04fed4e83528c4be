package erdma

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/erdmaring"
)

func TestOptions(t *testing.T) {
	for mode, rnic := range map[string]bool{"": true, "iwarp": true, "roce": false} {
		if m, err := Kind().New("erdma_0", map[string]string{"mode": mode}); err != nil || m.Profile().RNIC != rnic {
			t.Errorf("mode=%s: %v", mode, err)
		}
	}
	for _, c := range [][4]string{
		{"erdma_0", "mode", "ib", "iwarp or roce"}, {"erdma_0", "doorbell", "2", "page, entry or shared"},
	} {
		if _, err := Kind().New(c[0], map[string]string{c[1]: c[2]}); err == nil ||
			!strings.Contains(err.Error(), c[3]) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}

func TestBadQueuesAreRefused(t *testing.T) {
	c := open(t, newDevice(t, ""))
	for name, bad := range map[string]struct {
		spoil func(*ib.Capacities, *abi.ErdmaCreateQueue)
		want  syscall.Errno
	}{
		"no sends": {func(caps *ib.Capacities, _ *abi.ErdmaCreateQueue) { caps.SendDepth = 0 }, syscall.EINVAL},
		"no receives": {func(caps *ib.Capacities, _ *abi.ErdmaCreateQueue) { caps.ReceiveDepth = 0 },
			syscall.EINVAL},
		"short buffer":    {func(_ *ib.Capacities, at *abi.ErdmaCreateQueue) { at.BufferSize-- }, syscall.EINVAL},
		"misaligned":      {func(_ *ib.Capacities, at *abi.ErdmaCreateQueue) { at.RecordAddr++ }, syscall.EINVAL},
		"unmapped end":    {func(_ *ib.Capacities, at *abi.ErdmaCreateQueue) { at.BufferAddr += 64 }, syscall.EFAULT},
		"unmapped record": {func(_ *ib.Capacities, at *abi.ErdmaCreateQueue) { at.RecordAddr = 0 }, syscall.EFAULT},
	} {
		caps, at := ib.Capacities{SendDepth: 1, ReceiveDepth: 1}, c.alloc(erdmaring.NewGeometry(1, 1).Size())
		bad.spoil(&caps, &at)
		if _, err := c.CreateQP(device.QPSpec{Capacities: caps},
			&device.DriverData{Request: abi.Bytes(&at)}); !errors.Is(err, bad.want) {
			t.Errorf("%s: got %v, want %v", name, err, bad.want)
		}
	}
	if _, err := c.CreateCQ(device.CQSpec{Depth: 1}, &device.DriverData{}); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("a CQ without driver data: %v", err)
	}
}

func TestEntriesOfEverySizeWrapTheRingAndTheIndex(t *testing.T) {
	c := open(t, newDevice(t, ""))
	q := c.newQP(64)
	data := bytes.Repeat([]byte("a pattern that is no multiple of a block."), 5)
	payload := func(i int) []byte { return data[i%41:][:i%97] }
	const batch = 61
	for first := 0; first < 70000; first += batch {
		var indices []uint64
		for i := range batch {
			indices = append(indices, q.stage(&erdmaring.Send{Opcode: erdmaring.OpSend, Inline: payload(first + i)}))
			q.postReceive(erdmaring.SGE{Length: uint32(first + i + 1)})
		}
		q.ringSends(q.sends)
		if sends, receives := q.Waiting(); sends != batch || receives != batch {
			t.Fatalf("%d sends and %d receives are waiting, want %d", sends, receives, batch)
		}
		c.Poll()
		taken := q.serve()
		for i, index := range indices {
			if got := taken[i]; got.ID != index || !bytes.Equal(got.Inline, payload(first+i)) {
				t.Fatalf("send %d is %+v", first+i, got)
			}
			var r ib.ReceiveRequest
			if !q.NextReceive(&r) || r.ID != uint64(uint16(first+i)) ||
				!slices.Equal(r.SGEs, []ib.SGE{{Length: uint32(first + i + 1)}}) {
				t.Fatalf("receive %d is %+v", first+i, r)
			}
		}
	}
}

func TestBadSendsAreExplained(t *testing.T) {
	for want, spoil := range map[string]func(*testQP){
		"has overwritten it": func(q *testQP) { q.post(0); q.post(96) },
		"cannot be posted":   func(q *testQP) { q.post(0); q.block(0)[3] = 0xf8 },
		"cannot be read":     func(q *testQP) { q.post(0); q.c.Memory.Bytes = nil },
		"claims 500 new":     func(q *testQP) { q.ringSends(500) },
	} {
		c := open(t, newDevice(t, ""))
		q := c.newQP(1)
		spoil(q)
		c.Poll()
		if reason, _ := q.serve()[0].Rejection(); !strings.Contains(reason.Text, want) {
			t.Errorf("got %q, want %q", reason.Text, want)
		}
	}
}

func TestAClientCannotPileUpSends(t *testing.T) {
	c := open(t, newDevice(t, ""))
	q := c.newQP(1)
	var taken uint32
	for range 100 {
		q.post(0)
		for c.Poll(); q.NextSend(&ib.SendRequest{}); {
			taken++
		}
	}
	q.rung = false
	q.ReleaseSends(taken)
	if taken > q.SendBlocks+1 || !q.rung {
		t.Errorf("a ring of %d blocks gave %d sends at once; rung again: %v", q.SendBlocks, taken, q.rung)
	}
}

func TestResetDiscardsWorkAndKeepsTheIndices(t *testing.T) {
	c := open(t, newDevice(t, ""))
	q := c.newQP(4)
	q.post(96)
	q.postReceive(erdmaring.SGE{Length: 1})
	q.Reset()
	c.Poll()
	q.yields()
	q.post(0)
	q.postReceive(erdmaring.SGE{})
	c.Poll()
	q.yields(4)
	var r ib.ReceiveRequest
	if !q.NextReceive(&r) || r.ID != 1 || len(r.SGEs) > 0 || q.NextReceive(&r) {
		t.Errorf("got the receive %+v", r)
	}
}

func TestSyndromes(t *testing.T) {
	cq := open(t, newDevice(t, "")).newCQ(1)
	var index uint32
	for _, c := range []struct {
		status        ib.Status
		violation     ib.Violation
		send, receive erdmaring.Syndrome
	}{
		{ib.Success, 0, 0, 0}, {ib.Flushed, 0, 15, 15}, {ib.RetryExceeded, 0, 16, 16}, {ib.RNRRetryExceeded, 0, 16, 16},
		{ib.LocalProtectionError, ib.BadKey, 10, 3}, {ib.LocalProtectionError, ib.BadBounds, 11, 4},
		{ib.LocalProtectionError, ib.BadRights, 12, 5}, {ib.LocalProtectionError, ib.BadDomain, 13, 6},
		{ib.LocalProtectionError, ib.BadWrap, 14, 7}, {ib.LocalLengthError, 0, 8, 4}, {ib.LocalQPError, 0, 8, 2},
		{ib.LocalQPError, ib.NoReadsAllowed, 9, 9}, {ib.RemoteAccessError, 0, 3, 3}, {ib.RemoteInvalidRequest, 0, 1, 1},
	} {
		for receive, want := range map[bool]erdmaring.Syndrome{false: c.send, true: c.receive} {
			cq.complete(ib.Completion{Status: c.status, Violation: c.violation, Receive: receive, Opcode: ib.Send})
			if got := cq.entry(index); got.Syndrome != want || got.Receive != receive {
				t.Errorf("%+v: got %+v", c, got)
			}
			index++
		}
	}
}

func TestEvents(t *testing.T) {
	c := open(t, newDevice(t, ""))
	cq, neighbour := c.newCQ(1), c.newCQ(513)
	expect := func(what string, q *testCQ, completion ib.Completion, want bool) {
		t.Helper()
		if got := q.complete(completion); got != want {
			t.Errorf("%s: event %v", what, got)
		}
	}
	expect("unarmed", cq, ib.Completion{}, false)
	cq.arm(erdmaring.Arm{})
	expect("its neighbour is armed", neighbour, ib.Completion{}, false)
	neighbour.arm(erdmaring.Arm{})
	expect("its doorbell is overwritten", cq, ib.Completion{}, true)
	expect("spent", cq, ib.Completion{}, false)
	cq.arm(erdmaring.Arm{Sequence: 1, SolicitedOnly: true})
	expect("a solicited send", cq, ib.Completion{Solicited: true}, false)
	expect("a solicited receive", cq, ib.Completion{Receive: true, Solicited: true}, true)
	cq.arm(erdmaring.Arm{Sequence: 2, SolicitedOnly: true})
	expect("an error", cq, ib.Completion{Status: ib.Flushed}, true)
	cq.arm(erdmaring.Arm{})
	cq.Close()
	expect("its number was an armed CQ's", c.newCQ(1), ib.Completion{}, false)
	expect("its neighbour has closed", neighbour, ib.Completion{}, true)
}

func TestAnUnmappedCQIsReportedOnce(t *testing.T) {
	c := open(t, newDevice(t, ""))
	cq := c.newCQ(1)
	c.Memory.Bytes = nil
	cq.complete(ib.Completion{})
	cq.complete(ib.Completion{})
	if len(c.Reports) != 1 || !strings.Contains(c.Reports[0], "cannot be written") {
		t.Errorf("got %q", c.Reports)
	}
}

func TestAWiderRequestStands(t *testing.T) {
	// The counter of requests has 8 bits, and the sequence number 2.
	const rounds = 300
	for _, announces := range []bool{false, true} {
		cq := open(t, newDevice(t, "")).newCQ(1)
		var consumer uint32
		for round := range rounds {
			cq.arm(erdmaring.Arm{Sequence: uint8(2 * round), Consumer: consumer})
			if announces {
				cq.Prompt()
			}
			cq.arm(erdmaring.Arm{Sequence: uint8(2 * round), Consumer: consumer, SolicitedOnly: true})
			if !cq.complete(ib.Completion{}) {
				t.Fatalf("announces: %v, round %d: no event", announces, round)
			}
			cq.arm(erdmaring.Arm{Sequence: uint8(2*round + 1), Consumer: consumer + 1, SolicitedOnly: true})
			if cq.complete(ib.Completion{}) || !cq.complete(ib.Completion{Receive: true, Solicited: true}) {
				t.Fatalf("announces: %v, round %d: a lone request for solicited completions went wrong", announces,
					round)
			}
			consumer += 3
		}
	}
}
