package objects

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPinIndexFindsWhatAScanFinds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	someRange := func() (start, end uint64) {
		start = random.Uint64N(1 << 20)
		return start, start + random.Uint64N(1<<random.IntN(21))
	}
	var index pinIndex
	var all []*pin
	for serial := range uint64(3000) {
		p := &pin{serial: serial}
		p.start, p.end = someRange()
		index.add(p)
		all = append(all, p)
		if i := random.IntN(2 * len(all)); i < len(all) {
			index.remove(all[i])
			all = slices.Delete(all, i, i+1)
		}
		start, end := someRange()
		if serial%100 == 0 {
			end = math.MaxUint64
		}
		apart := func(p *pin) bool { return max(p.start, start) >= min(p.end, end) }
		want := slices.DeleteFunc(slices.Clone(all), apart)
		if got := index.overlapping(start, end); !slices.Equal(got, want) {
			t.Fatalf("%#x..%#x overlaps %d pins, and %d were found", start, end, len(want), len(got))
		}
	}
}
