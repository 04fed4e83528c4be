package daemon

import (
	"maps"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/rxed-project/rxed/wire/roce"
)

func TestOnlyVLANInterfacesHaveAVLAN(t *testing.T) {
	got := vlansOf([]netlink.Link{
		&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 2}},
		&netlink.Vlan{LinkAttrs: netlink.LinkAttrs{Index: 3, ParentIndex: 2}, VlanId: 100},
	})
	if !maps.Equal(got, map[int]roce.VLAN{3: 100}) {
		t.Errorf("got %v", got)
	}
}
