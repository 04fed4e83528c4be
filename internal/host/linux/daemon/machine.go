package daemon

import (
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/hostnet"
	"github.com/rxed-project/rxed/wire/roce"
)

func thisMachine() core.Machine {
	name, _ := os.Hostname()                                  // without it, GUIDs still differ between devices
	v6Only, _ := os.ReadFile("/proc/sys/net/ipv6/bindv6only") // absent without IPv6
	return core.Machine{
		Name: name, Addresses: hostAddresses(), InterfaceIndex: hostnet.Index, IPv6Only: string(v6Only) == "1\n",
	}
}

// hostAddresses returns the machine's own addresses, those of loopback first.
func hostAddresses() []link.GID {
	all := []link.GID{{Addr: netip.AddrFrom4([4]byte{127, 0, 0, 1}), Interface: core.LoopbackInterface}}
	interfaces, _ := net.Interfaces() // without them, loopback still serves
	vlans := machineVLANs()
	for _, in := range interfaces {
		addresses, _ := in.Addrs()
		for _, address := range addresses {
			prefix, err := netip.ParsePrefix(address.String())
			gid := link.GID{Addr: prefix.Addr().Unmap(), Interface: in.Name, VLAN: vlans[in.Name]}
			switch {
			case err != nil || gid.Addr.IsLinkLocalUnicast():
			case gid.Addr == netip.IPv6Loopback():
				all = slices.Insert(all, 0, gid)
			default:
				all = append(all, gid)
			}
		}
	}
	return all
}

func machineVLANs() map[string]roce.VLAN {
	links, _ := netlink.LinkList() // without them, nothing is on a VLAN
	return vlansOf(links)
}

// vlansOf returns the id of each VLAN interface by its name.
func vlansOf(links []netlink.Link) map[string]roce.VLAN {
	vlans := map[string]roce.VLAN{}
	for _, l := range links {
		if vlan, ok := l.(*netlink.Vlan); ok {
			vlans[vlan.Name] = roce.VLAN(vlan.VlanId)
		}
	}
	return vlans
}
