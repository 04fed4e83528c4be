package transport

import (
	"math/rand/v2"
	"testing"
)

func TestKeysThatShareAPlaceAmongTheRecentStayApart(t *testing.T) {
	s := shared{keys: newKeyTable(rand.New(rand.NewPCG(1, 2)))}
	var regions []*Region
	for range 4 * recentKeys {
		r, err := s.NewRegion(Extent{Domain: &Domain{}}, 0)
		if err != nil {
			t.Fatal(err)
		}
		regions = append(regions, r)
	}
	for _, r := range regions {
		found := s.keys.find(r.key)
		s.CloseRegion(r)
		if stale := s.keys.find(r.key); found != r || stale != nil {
			t.Fatalf("the key %#x of %p gave %p, and %p once it was closed", r.key, r, found, stale)
		}
	}
}
