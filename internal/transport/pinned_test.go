package transport_test

import (
	"encoding/binary"
	"testing"

	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport"
)

// The test's Space ignores pinned pages and reads 0, as if a thread had changed the word just after each read.
func TestAtomicsOnPinnedPagesAreTheProcessors(t *testing.T) {
	s := newSim(t, 1)
	a, b := s.pair(ib.RC, 64, nil)
	clear(b.memory.Bytes)
	region, err := s.engine.NewRegion(transport.Extent{
		Domain: b.Domain, Start: nictest.Base, Addr: nictest.Base, Length: 8, Access: allAccess,
	}, 0)
	if err != nil {
		t.Fatal(err)
	}
	word := make([]byte, 8)
	region.Pages = &memory.Pages{Runs: []memory.Run{{Addr: nictest.Base, Bytes: word}}}
	for i, c := range []struct {
		opcode        ib.Opcode
		before, after uint64
	}{{ib.FetchAdd, 7, 10}, {ib.CompareSwap, 7, 7}, {ib.CompareSwap, 0, 3}} {
		binary.NativeEndian.PutUint64(word, c.before)
		r := a.request(c.opcode, b, 0, 8)
		r.RKey, r.Compare, r.SwapAdd = region.Key(), 0, 3
		a.post(r)
		s.await(func() bool { return len(a.sent) > i })
		found, left := binary.NativeEndian.Uint64(a.memory.Bytes), binary.NativeEndian.Uint64(word)
		if found != c.before || left != c.after {
			t.Errorf("%v on %d found %d and left %d", c.opcode, c.before, found, left)
		}
	}
}
