package daemon

import (
	"maps"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/rxed-project/rxed/wire/roce"
)

func TestOnlyVLANInterfacesHaveAVLAN(t *testing.T) {
	got := vlansOf([]netlink.Link{
		&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}},
		&netlink.Vlan{LinkAttrs: netlink.LinkAttrs{Name: "storage"}, VlanId: 100},
	})
	if !maps.Equal(got, map[string]roce.VLAN{"storage": 100}) {
		t.Errorf("got %v", got)
	}
}
