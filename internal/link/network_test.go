package link_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

func TestFitMTU(t *testing.T) {
	for _, c := range []struct {
		ethernet    int
		limit, want ib.MTU
	}{
		{68, 0, ib.MTU256}, {1119, 0, ib.MTU512}, {1120, 0, ib.MTU1024}, {1500, ib.MTU4096, ib.MTU1024},
		{4191, 0, ib.MTU2048}, {9000, 0, ib.MTU4096}, {9000, ib.MTU512, ib.MTU512},
	} {
		if got := link.FitMTU(c.ethernet, c.limit); got != c.want {
			t.Errorf("FitMTU(%d, %d) = %d, want %d", c.ethernet, c.limit, got, c.want)
		}
	}
}

func TestArrangeGIDs(t *testing.T) {
	a, b, six := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("fd00::1")
	for want, addresses := range map[string][]netip.Addr{
		"[10.0.0.1 10.0.0.1]":         {a},
		"[fd00::1 fd00::1]":           {six},
		"[fd00::1 10.0.0.1 10.0.0.2]": {a, b, six, a},
	} {
		if got := fmt.Sprint(link.ArrangeGIDs(addresses)); got != want {
			t.Errorf("%v gave %s, want %s", addresses, got, want)
		}
	}
}
