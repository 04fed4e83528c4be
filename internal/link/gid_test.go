package link

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
)

// gidsOf takes addresses, and "-" for an empty slot.
func gidsOf(text string) (gids []GID) {
	for field := range strings.FieldsSeq(text) {
		addr, _ := netip.ParseAddr(field)
		gids = append(gids, GID{Addr: addr})
	}
	return gids
}

func tableOf(p *Port) string {
	var slots []string
	for i, gid := range p.GIDs() {
		if gid.Addr.IsValid() {
			slots = append(slots, fmt.Sprintf("%d=%v%s", i, gid.Addr, map[GIDType]string{RoCEv1: "/v1"}[gid.Type]))
		}
	}
	return strings.Join(slots, " ")
}

func TestLayouts(t *testing.T) {
	own := AddrOfGUID([8]byte{7: 1})
	const first = "0=fe80::1/v1 1=fe80::1 2=10.0.0.1/v1 3=10.0.0.1"
	for _, c := range []struct {
		layout         GIDLayout
		assigned, want string
	}{
		{PairedGIDs(own), "::1 10.0.0.1", first + " 4=::1/v1 5=::1"},
		{PairedGIDs(own), "10.0.0.1 10.0.0.1", first},
		{PairedGIDs(own), "- 10.0.0.1 10.0.0.2", first + " 6=10.0.0.2/v1 7=10.0.0.2"},
		{PairedGIDs(own), "fe80::2 10.0.0.1", "0=fe80::2/v1 1=fe80::2 2=10.0.0.1/v1 3=10.0.0.1"},
		{GUIDFirst(GID{Addr: own}), "::1 10.0.0.1", "0=fe80::1 1=10.0.0.1 2=::1"},
	} {
		p := NewPort("a", nil, ib.MTU4096)
		p.Layout = c.layout
		p.SetGIDs(gidsOf(c.assigned))
		if got := tableOf(p); got != c.want {
			t.Errorf("%s gives %s, want %s", c.assigned, got, c.want)
		}
	}
}

func TestMoveOutlastsNewAddresses(t *testing.T) {
	p, changes := NewPort("a", gidsOf("::1 10.0.0.1"), ib.MTU4096), 0
	p.Watch(func(Change) { changes++ })
	p.MoveGIDs([]GIDMove{{1, 5}})
	p.SetGIDs(gidsOf("::1 10.0.0.2"))
	if got := tableOf(p); got != "0=::1 5=10.0.0.2" || changes != 2 {
		t.Errorf("got %s after %d changes", got, changes)
	}
	for index, want := range map[uint8]syscall.Errno{1: syscall.ENODATA, GIDTableSize: syscall.EINVAL} {
		_, refusal := p.Resolve(&ib.Address{Global: true, Port: 1, GIDIndex: index})
		if refusal == nil || refusal.Errno != want {
			t.Errorf("index %d gives %v, want %v", index, refusal, want)
		}
	}
}
