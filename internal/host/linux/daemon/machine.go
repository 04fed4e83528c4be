package daemon

import (
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/hostnet"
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
	for _, in := range interfaces {
		addresses, _ := in.Addrs()
		for _, address := range addresses {
			prefix, err := netip.ParsePrefix(address.String())
			gid := link.GID{Addr: prefix.Addr().Unmap(), Interface: in.Name}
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
