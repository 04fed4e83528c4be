package procmem

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestCoverAgreesWithCounting(t *testing.T) {
	const size, base = 64, 1<<40 - 32 // across a boundary that is high in the tree
	random := rand.New(rand.NewPCG(1, 1))
	pick := func() interval {
		start := random.Uint64N(size)
		return interval{base + start, base + start + 1 + random.Uint64N(min(size-start, 12))}
	}
	var c cover
	var added []interval
	for range 2000 {
		if i := random.IntN(12); i < len(added) {
			c.add(added[i], -1)
			added = slices.Delete(added, i, i+1)
		} else {
			added = append(added, pick())
			c.add(added[len(added)-1], +1)
		}
		var want []interval
		asked := pick()
		for at := asked.start; at < asked.end; at++ {
			if !slices.ContainsFunc(added, func(r interval) bool { return r.start <= at && at < r.end }) {
				want = extend(want, interval{at, at + 1})
			}
		}
		if got := c.uncovered(asked); !slices.Equal(got, want) {
			t.Fatalf("of %x, %x leave %x, not %x", asked, added, want, got)
		}
	}
	for _, r := range added {
		c.add(r, -1)
	}
	if c != (cover{}) {
		t.Error("nodes are left of ranges that have gone")
	}
}
