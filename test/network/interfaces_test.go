package network_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/linktest"
	"github.com/rxed-project/rxed/internal/link/tap"
	"github.com/rxed-project/rxed/internal/link/udp"
	"github.com/rxed-project/rxed/test/internal/harness"
)

func awaitPort(n *linktest.Node, port *link.Port, want string) {
	n.Await("the port to be: "+want, func() bool {
		got := fmt.Sprint(map[bool]string{true: "up", false: "down"}[port.Up()], " ", port.MTU().Bytes())
		for _, gid := range port.GIDs() {
			got += " " + strings.Replace(gid.Addr.String(), "invalid IP", "-", 1)
		}
		return got == want
	})
}

func TestUDPPortsFollowTheirInterface(t *testing.T) {
	harness.NeedIPv6(t)
	h, peer := harness.NewIsolated(t), harness.NewIsolated(t)
	// The interface gets no link-local address.
	h.Command("sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/default/addr_gen_mode").Privileged().Check()
	harness.Join(h, peer, "eth0", 1500)
	h.AddAddresses("eth0", "10.9.0.1/24")
	n := linktest.NewNode(t, h.Do)
	fixed := n.Attach(udp.Driver, linktest.Addresses("10.9.0.1"))
	whole := n.Attach(udp.Driver, link.Config{Argument: "eth0"})
	for _, step := range []struct {
		on                    *harness.Host
		command, fixed, whole string
	}{
		{h, "link set eth0 mtu 9000", "up 4096 10.9.0.1 10.9.0.1", "up 4096 - 10.9.0.1"},
		{h, "addr add 10.8.0.1/24 dev eth0", "up 4096 10.9.0.1 10.9.0.1", "up 4096 - 10.9.0.1 10.8.0.1"},
		{h, "addr add fd00:9::1/64 dev eth0 nodad", "up 4096 10.9.0.1 10.9.0.1", "up 4096 fd00:9::1 10.9.0.1 10.8.0.1"},
		{h, "addr del 10.9.0.1/24 dev eth0", "down 4096", "up 4096 fd00:9::1 - 10.8.0.1"},
		{h, "addr add 10.9.0.1/24 dev eth0", "up 4096 10.9.0.1 10.9.0.1", "up 4096 fd00:9::1 10.9.0.1 10.8.0.1"},
		{peer, "link set eth0 down", "down 4096 10.9.0.1 10.9.0.1", "down 4096 fd00:9::1 10.9.0.1 10.8.0.1"},
		{peer, "link set eth0 up", "up 4096 10.9.0.1 10.9.0.1", "up 4096 fd00:9::1 10.9.0.1 10.8.0.1"},
	} {
		step.on.IP(step.command)
		awaitPort(n, fixed, step.fixed)
		awaitPort(n, whole, step.whole)
	}
	packets := linktest.Write(100, 256)
	n.Send(whole, link.Path{Src: netip.MustParseAddr("10.8.0.1"), Dst: netip.MustParseAddr("10.8.0.1")}, packets...)
	n.Send(fixed, link.Path{Src: netip.MustParseAddr("10.9.0.1"), Dst: netip.MustParseAddr("10.8.0.1")}, packets...)
	n.Take(2)
	h.IP("link del eth0")
	awaitPort(n, whole, "down 4096")
}

func TestTAPPortsFollowTheirInterface(t *testing.T) {
	h := harness.NewIsolated(t)
	h.NeedTAP()
	n, config := linktest.NewNode(t, h.Do), linktest.Addresses(prefixes(2)...)
	config.Argument = "made0"
	port := n.Attach(tap.Driver, config)
	const gids = " fd00:9::2 10.9.0.2"
	awaitPort(n, port, "up 1024"+gids)
	h.AddAddresses("made0", prefixes(1)...)
	for _, addr := range addresses(2) {
		h.Command("ping", "-c", "1", "-s", "1001", "-w", "60", addr).Privileged().Check().
			MustContain("1009 bytes from " + addr)
	}
	for _, step := range [][2]string{
		{"link set made0 mtu 2200", "up 2048"}, {"link set made0 down", "down 2048"},
		{"link set made0 up", "up 2048"}, {"link del made0", "down 2048"},
	} {
		h.IP(step[0])
		awaitPort(n, port, step[1]+gids)
	}
}

// A TAP station reaches a UDP port by way of the kernel as a router.
func TestHeadersCrossARouter(t *testing.T) {
	harness.NeedIPv6(t)
	router, far := harness.NewIsolated(t), harness.NewIsolated(t)
	router.NeedTAP()
	harness.Join(router, far, "eth0", 1500)
	router.Command("sh", "-c", "cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding; "+
		"echo 0 >ipv6/conf/default/accept_dad").Privileged().Check()
	router.AddAddresses("eth0", prefixes(1)...)
	far.AddAddresses("eth0", prefixes(2)...)
	far.IP("route add default via 10.9.0.1", "route add default via fd00:9::1")

	near := [...]string{ipv6: "fd00:8::2", ipv4: "10.8.0.2"}
	config := linktest.Addresses("10.8.0.2/24", "fd00:8::2/64")
	config.Argument = "tap0"
	config.Options = map[string]string{"gateway": "10.8.0.1", "gateway6": "fd00:8::1", "mac": "02:00:00:00:08:02"}
	a, b := linktest.NewNode(t, router.Do), linktest.NewNode(t, far.Do)
	tapPort, udpPort := a.Attach(tap.Driver, config), b.Attach(udp.Driver, linktest.Addresses(prefixes(2)...))
	router.AddAddresses("tap0", "10.8.0.1/24", "fd00:8::1/64")

	cross := func(from, to *linktest.Node, port *link.Port, src, dst string) {
		path := link.Path{Src: netip.MustParseAddr(src), Dst: netip.MustParseAddr(dst), SrcPort: 0xc321,
			TrafficClass: 0x68, HopLimit: 9}
		if path.Src.Is6() {
			path.FlowLabel = 0x12345
		}
		packets := linktest.Write(20000, 1024)
		from.Send(port, path, packets...)
		arrivals := to.Take(len(packets))
		linktest.MustMatch(t, arrivals, packets)
		path.HopLimit--
		if arrivals[0].Path != path {
			t.Errorf("arrived by %+v, want %+v", arrivals[0].Path, path)
		}
	}
	for f := range near {
		cross(a, b, tapPort, near[f], addresses(2)[f])
		cross(b, a, udpPort, addresses(2)[f], near[f])
	}
	router.Command("ip", "neighbour").Check().MustContain("10.8.0.2 dev tap0 lladdr 02:00:00:00:08:02")
}

func TestSwitchesLearnOfMemberships(t *testing.T) {
	h := harness.NewIsolated(t)
	addBridge(h, 1)
	addTAP(h, "tap0", 1500)
	n, config := linktest.NewNode(t, h.Do), linktest.Addresses(prefixes(2)...)
	config.Argument = "tap0"
	port := n.Attach(tap.Driver, config)
	for _, group := range []netip.Addr{netip.MustParseAddr("239.1.2.3"), netip.MustParseAddr("ff0e::1:2:3")} {
		harness.Eventually(t, "the bridge to list "+group.String(), func() bool {
			n.Do(func() {
				port.Link.Leave(port, group)
				if err := port.Link.Join(port, group); err != nil {
					t.Error(err)
				}
			})
			return strings.Contains(h.Command("bridge", "mdb").Check().Stdout, "port tap0 grp "+group.String())
		})
	}
}
