package transport_test

import (
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

func TestFailuresGiveTheirStatusAndReason(t *testing.T) {
	type request = ib.SendRequest
	atPeer := func(change func(*ib.Attributes)) func(*end, *ib.Attributes) {
		return func(e *end, attr *ib.Attributes) {
			if e.Owner.PID == 2 {
				change(attr)
			}
		}
	}
	for name, c := range map[string]struct {
		opcode ib.Opcode
		adjust func(*end, *ib.Attributes)
		spoil  func(a, b *end, r *request)
		status ib.Status
		words  string
	}{
		"past the end": {spoil: func(_, _ *end, r *request) { r.RemoteAddr += 512 }, status: ib.RemoteAccessError,
			words: "ends 88 bytes past it"},
		"stale key": {spoil: func(_, b *end, r *request) {
			region := b.sim.register(b.Domain, 0, 1024, allAccess)
			b.sim.engine.CloseRegion(region)
			r.RKey = region.Key()
		}, status: ib.RemoteAccessError, words: "is stale"},
		"no right": {opcode: ib.Read,
			spoil:  func(_, b *end, r *request) { r.RKey = b.sim.register(b.Domain, 0, 1024, ib.LocalWrite).Key() },
			status: ib.RemoteAccessError, words: "lacks IBV_ACCESS_REMOTE_READ"},
		"own key as rkey": {spoil: func(a, _ *end, r *request) { r.RKey = a.key }, status: ib.RemoteAccessError,
			words: "another process"},
		"bad lkey": {spoil: func(_, _ *end, r *request) { r.SGEs[0].Key++ }, status: ib.LocalProtectionError,
			words: "lkey"},
		"unmapped source": {spoil: func(a, _ *end, _ *request) { a.memory.Bytes = a.memory.Bytes[:100] },
			status: ib.LocalProtectionError, words: "cannot be reached"},
		"unmapped target": {spoil: func(_, b *end, _ *request) { b.memory.Bytes = b.memory.Bytes[:300] },
			status: ib.RemoteOperationError, words: "cannot be reached"},
		"unmapped result": {opcode: ib.Read,
			spoil:  func(a, _ *end, _ *request) { a.memory.Bytes = a.memory.Bytes[:300] },
			status: ib.LocalProtectionError, words: "cannot be reached"},
		"unmapped read source": {opcode: ib.Read,
			spoil:  func(_, b *end, _ *request) { b.memory.Bytes = b.memory.Bytes[:300] },
			status: ib.RemoteOperationError, words: "cannot be reached"},
		"misaligned atomic": {opcode: ib.FetchAdd, spoil: func(_, _ *end, r *request) { r.RemoteAddr += 4 },
			status: ib.RemoteInvalidRequest, words: "misaligned"},
		"small receive": {opcode: ib.Send, spoil: func(_, b *end, _ *request) { b.expect(b.sge(0, 599)) },
			status: ib.RemoteInvalidRequest, words: "holds 599"},
		"no receive": {opcode: ib.Send, adjust: func(_ *end, a *ib.Attributes) { a.RNRRetry = 2 },
			status: ib.RNRRetryExceeded, words: "no receive posted"},
		"unequal MTUs": {adjust: atPeer(func(a *ib.Attributes) { a.PathMTU = ib.MTU512 }),
			status: ib.RemoteInvalidRequest, words: "path MTU of 512"},
		"no responder resources": {opcode: ib.Read, adjust: atPeer(func(a *ib.Attributes) { a.MaxDestReads = 0 }),
			status: ib.RemoteInvalidRequest, words: "max_dest_rd_atomic"},
		"peer destroyed": {spoil: func(a, b *end, _ *request) { a.finish(); b.Close(true) }, status: ib.RetryExceeded,
			words: "pid 2, has ended"},
		"all lost": {spoil: func(a, _ *end, _ *request) {
			a.finish()
			a.sim.keep = func(link.Hop, *roce.Packet) bool { return false }
		},
			status: ib.RetryExceeded, words: "lost 8 times"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t, 1)
			a, b := s.pair(ib.RC, 1024, c.adjust)
			a.post(a.request(ib.Write, b, 0, 8))
			r := a.request(c.opcode, b, 0, 600)
			if c.spoil != nil {
				c.spoil(a, b, &r)
			}
			a.post(r, a.request(ib.Write, b, 0, 8), a.request(ib.Write, b, 0, 8))
			a.finish(c.status, ib.Flushed, ib.Flushed)
			s.mustExplain("wr_id 1 failed with "+c.status.String(), c.words, "2 later requests were flushed")
			if slices.ContainsFunc(s.findings, func(f ib.Finding) bool {
				return f.ID == 0 ||
					f.ID == ib.IDRequestFailed
			}) {
				t.Errorf("a finding has no id of its own: %v", s.findings)
			}
		})
	}
}

func TestTimeoutFollowsTheAttributes(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 64, func(e *end, attr *ib.Attributes) {
		attr.Timeout, attr.RetryCount, attr.SendPSN = 10, 3, 5000
	})
	a.post(a.request(ib.Write, b, 0, 8))
	a.finish(ib.RetryExceeded)
	if took, want := time.Duration(s.clock.Now()), 4*4096*time.Nanosecond<<10; took != want ||
		a.Port.Counters.Sent.Packets != 4 {
		t.Errorf("gave up after %v and %d packets, want %v and 4", took, a.Port.Counters.Sent.Packets, want)
	}
	s.mustExplain("rq_psn", "sq_psn is 0x1388")
}

func TestEndlessRNRWaitIsExplainedAndEnds(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 64, nil)
	a.post(a.request(ib.Send, b, 0, 8))
	if s.runUntil(time.Second, func() bool { return len(s.findings) > 0 }) {
		t.Errorf("a brief wait was reported: %v", s.findings)
	}
	s.await(func() bool { return len(s.findings) > 0 })
	s.mustExplain("rnr_retry=7 waits for ever")
	b.expect(b.sge(0, 8))
	a.finish()
}

func TestReceivesPostedAfterAnErrorAreFlushedWithoutADoorbell(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 64, nil)
	a.post(a.request(ib.Write, b, 0, 8))
	a.sends[0].RKey++
	a.finish(ib.RemoteAccessError)
	b.expect(b.sge(0, 8))
	s.await(func() bool { return len(b.received) == 1 })
	if b.received[0].Status != ib.Flushed || !slices.Equal(b.events, []ib.Event{ib.EventQPAccessError}) {
		t.Errorf("the responder has %+v and the events %v", b.received, b.events)
	}
}

func TestUnmappedReceiveFailsAndLaterOnesFlush(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 1024, nil)
	b.memory.Bytes = b.memory.Bytes[:512]
	for _, offset := range []int{0, 600, 8, 16} {
		b.expect(b.sge(offset, 8))
	}
	a.post(slices.Repeat([]ib.SendRequest{a.request(ib.Send, b, 0, 8)}, 3)...)
	a.finish(ib.Success, ib.RemoteOperationError, ib.Flushed)
	var got []ib.Status
	for _, c := range b.received {
		got = append(got, c.Status)
	}
	if want := []ib.Status{ib.Success, ib.LocalProtectionError, ib.Flushed, ib.Flushed}; !slices.Equal(got, want) {
		t.Errorf("the receives ended with %v, want %v", got, want)
	}
}

func TestOnlyAnEmptyWriteToAnOrderlyPeerFailsQuietly(t *testing.T) {
	for _, c := range []struct {
		length        int
		exited, quiet bool
	}{{0, false, true}, {0, true, false}, {8, false, false}} {
		s := newSim(t, 1)
		a, b := s.pair(ib.RC, 64, nil)
		b.Close(c.exited)
		a.post(a.request(ib.Write, b, 0, 0), a.request(ib.Write, b, 0, c.length))
		a.finish(ib.RetryExceeded, ib.Flushed)
		if f := s.findings[0]; (f.Severity == ib.SeverityLog) != c.quiet || f.ID != ib.IDPeerGone {
			t.Errorf("%+v gave %+v", c, f)
		}
	}
}
