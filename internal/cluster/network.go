package cluster

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/link"
)

const (
	// interfaceIndex is that of each host's interface. Lower ones may go to the kernel's own tunnels.
	interfaceIndex = 1000
	// mtu has room for the largest RoCE packet, as the devices say.
	mtu        = 9000
	prefixBits = 24
)

// bridge joins the hosts. It lies in the keeper's network namespace, and has no IPv4 address.
type bridge struct {
	handle    *netlink.Handle
	link      *netlink.Bridge
	namespace *os.File
	// everPorts counts the ports that have been made. A crashed host's goes only when the kernel finds the time.
	everPorts int
}

func newBridge() (b *bridge, err error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.Flags = "bridge", mtu, net.FlagUp
	b = &bridge{link: &netlink.Bridge{LinkAttrs: attrs}}
	if b.namespace, err = os.Open("/proc/self/ns/net"); err != nil {
		return nil, err
	}
	if b.handle, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return nil, err
	}
	if err := b.handle.LinkAdd(b.link); err != nil {
		return nil, fmt.Errorf("making a bridge: %w; the kernel needs its modules bridge and veth", err)
	}
	return b, nil
}

// network is a host's interface, and its port on the bridge.
type network struct {
	bridge  *bridge
	handle  *netlink.Handle
	port    netlink.Link
	plugged bool
	// reaches holds what [network.reach] was last told of each address.
	reaches map[netip.Addr]bool
}

// newNetwork sets up the calling thread's network namespace.
func (b *bridge) newNetwork(addr netip.Addr) (*network, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	b.everPorts++
	n := &network{bridge: b, handle: handle, reaches: map[netip.Addr]bool{}}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Index, attrs.MTU, attrs.HardwareAddr = core.HostInterface, interfaceIndex, mtu, macOf(addr)
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = "port"+strconv.Itoa(b.everPorts), netlink.NsFd(b.namespace.Fd())
	if err := handle.LinkAdd(veth); err != nil {
		return nil, err
	}
	if n.port, err = b.handle.LinkByName(veth.PeerName); err != nil {
		return nil, err
	}
	// The devices have no IPv6 address, so the interface must offer none. A kernel without IPv6 refuses this.
	_ = handle.LinkSetIP6AddrGenMode(veth, nl.IN6_ADDR_GEN_MODE_NONE)
	prefix := &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(prefixBits, addr.BitLen())}
	return n, errors.Join(
		handle.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: core.LoopbackInterface}}),
		handle.AddrAdd(veth, &netlink.Addr{IPNet: prefix}),
		b.handle.LinkSetUp(n.port), handle.LinkSetUp(veth),
		awaitUp(handle, core.HostInterface), awaitUp(b.handle, veth.PeerName))
}

func macOf(addr netip.Addr) net.HardwareAddr {
	mac := link.MACOf(addr)
	return mac[:]
}

// awaitUp waits until the kernel has noticed an interface's carrier. Until then, packets are lost.
func awaitUp(handle *netlink.Handle, name string) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		l, err := handle.LinkByName(name)
		if err != nil || l.Attrs().OperState == netlink.OperUp {
			return err
		}
	}
	return fmt.Errorf("%s does not come up", name)
}

// plug connects the host to the bridge or takes it off. Either way, its interface stays up.
func (n *network) plug(in bool) error {
	if in == n.plugged {
		return nil
	}
	n.plugged = in
	if in {
		return n.bridge.handle.LinkSetMaster(n.port, n.bridge.link)
	}
	return n.bridge.handle.LinkSetNoMaster(n.port)
}

// reach lets IP packets get to a peer, or has them sent to a MAC that nobody has. That loses them silently and
// in one direction, with no packet filter. Permanent neighbours also escape the machine's limit on learnt ones.
func (n *network) reach(peer core.ClusterHost, reaches bool) error {
	if was, known := n.reaches[peer.Address]; known && was == reaches {
		return nil
	}
	n.reaches[peer.Address] = reaches
	mac := macOf(netip.IPv4Unspecified())
	if reaches {
		mac = macOf(peer.Address)
	}
	return n.handle.NeighSet(&netlink.Neigh{
		LinkIndex: interfaceIndex, State: netlink.NUD_PERMANENT, IP: peer.Address.AsSlice(), HardwareAddr: mac,
	})
}

// close lets go of the namespace.
func (n *network) close() { n.handle.Close() }
