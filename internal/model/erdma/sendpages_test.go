package erdma

import (
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/erdmaring"
)

func TestEntriesRunOutAndReturn(t *testing.T) {
	m := newDevice(t, "entry")
	expect := func(c *client, sendType erdmaring.SendType, entry uint32) {
		t.Helper()
		if c.opened.SDBType != uint32(sendType) || c.opened.SDBOffset != entry {
			t.Fatalf("got %+v, want type %d and entry %d", c.opened, sendType, entry)
		}
	}
	for i := range uint32(maxEntries) {
		expect(open(t, m), erdmaring.SendEntry, i%erdmaring.Entries)
	}
	expect(open(t, m), erdmaring.SendShared, 0)
	m.contexts[21].Close()
	expect(open(t, m), erdmaring.SendEntry, 5)
}

func TestAPageIsSharedWithinAProcessOnly(t *testing.T) {
	for _, c := range []struct {
		doorbell          string
		oneProcess, rings bool
	}{
		{"shared", true, true}, {"entry", true, true}, {"page", true, false},
		{"shared", false, false}, {"entry", false, false},
	} {
		m := newDevice(t, c.doorbell)
		ringer, owner := open(t, m), new(ib.Owner)
		if c.oneProcess {
			owner = ringer.env.Owner
		}
		poster := openAs(t, m, owner)
		// With more QPs than words, one doorbell overwrites another.
		var qps []*testQP
		for i := range erdmaring.SendWords + 1 {
			qps = append(qps, poster.newQP(1))
			qps[i].post(0)
		}
		copy(ringer.sendPage.Bytes, poster.sendPage.Bytes)
		clear(poster.sendPage.Bytes)
		ringer.Poll()
		poster.Process.Collect()
		for _, q := range qps {
			if q.rung != c.rings || len(q.serve()) > 0 != c.rings {
				t.Fatalf("%+v: QP %#x has been rung: %v", c, q.qpn, q.rung)
			}
		}
	}
}
