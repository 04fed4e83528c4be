package procmem

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/memory"
)

func TestSmallSpansOfOnePageAreReadAsOneRange(t *testing.T) {
	var spans []memory.Span
	for i := range uint64(100) {
		spans = append(spans, memory.Span{Addr: smallestPage + i*64%smallestPage, Data: make([]byte, 8)})
	}
	if n := len(new(pagewise).join(spans)); n != 1 {
		t.Errorf("they took %d ranges", n)
	}
	spans[50].Last = true
	if n := len(new(pagewise).join(spans)); n != 2 {
		t.Errorf("with one that must follow those before it, they took %d ranges", n)
	}
}

func TestJoinedSpansGetTheirOwnBytesUpToAFault(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	mapped := make([]byte, 3*smallestPage)
	for i := range mapped {
		mapped[i] = byte(random.Uint32())
	}
	read := func(spans []memory.Span) (n int) {
		for _, s := range spans {
			copied := copy(s.Data, mapped[min(int(s.Addr), len(mapped)):])
			n += copied
			if copied < len(s.Data) {
				break
			}
		}
		return n
	}
	var p pagewise
	for range 300 {
		var got, want []memory.Span
		reach := len(mapped) - 200 + random.IntN(2)*300
		for range random.IntN(400) {
			addr, size := uint64(random.IntN(reach)), random.IntN(200)
			got = append(got, memory.Span{Addr: addr, Data: make([]byte, size)})
			want = append(want, memory.Span{Addr: addr, Data: make([]byte, size)})
		}
		if filled, due := p.split(got, read(p.join(got))), read(want); filled != due {
			t.Fatalf("%d bytes were filled, want %d", filled, due)
		}
		for i := range got {
			if !bytes.Equal(got[i].Data, want[i].Data) {
				t.Fatalf("span %d of %d has other bytes", i, len(got))
			}
		}
	}
}

func TestALastSpanIsACopyOfItsOwn(t *testing.T) {
	p, private, data := reachSelf(t, CrossMemory), mapPages(t, -1, 2), make([]byte, 16)
	at := abi.Address(private[page-8:])
	spans := []memory.Span{{Addr: at, Data: data[:8]}, {Addr: at + 8, Data: data[8:], Last: true}}
	// The guard is a range on each side. A write pins the two spans at once.
	for d, remote := range map[direction]int{writing: 2, reading: 3} {
		must(p.move(spans, d))
		if v := &p.byPID; len(v.local) != 3 || len(v.remote) != remote {
			t.Errorf("writing=%v: %d local ranges and %d remote ones", d, len(v.local), len(v.remote))
		}
	}
}
