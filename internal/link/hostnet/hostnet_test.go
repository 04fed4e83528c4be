package hostnet

import (
	"net/netip"
	"strings"
	"testing"
)

func TestIndexAgreesWithTheDump(t *testing.T) {
	all, err := Read()
	if err != nil || all.Named("lo") == nil {
		t.Fatalf("got %+v, %v", all, err)
	}
	if got, want := Index("lo"), all.Named("lo").Index; int(got) != want {
		t.Errorf("lo has the index %d, want %d", got, want)
	}
	for _, name := range []string{"no-such-one", strings.Repeat("x", 100)} {
		if got := Index(name); got != 0 {
			t.Errorf("%s has the index %d", name, got)
		}
	}
}

func TestOnlyLoopbackOwnsItsWholeNetwork(t *testing.T) {
	all := Interfaces{
		{Name: "lo", Loopback: true, Addresses: []Address{{Prefix: netip.MustParsePrefix("127.0.0.1/8")}}},
		{Name: "eth0", Addresses: []Address{
			{Prefix: netip.MustParsePrefix("192.0.2.1/24")}, {Prefix: netip.MustParsePrefix("127.0.0.9/32")},
		}},
	}
	for addr, want := range map[string]string{
		"127.0.0.2": "lo", "127.0.0.9": "eth0", "192.0.2.1": "eth0", "192.0.2.2": "",
	} {
		if owner, _ := all.Owner(netip.MustParseAddr(addr)); owner != all.Named(want) {
			t.Errorf("%s belongs to %+v, want %q", addr, owner, want)
		}
	}
}
