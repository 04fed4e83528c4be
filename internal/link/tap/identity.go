package tap

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// identity is a station's addresses and routes.
type identity struct {
	mac                roce.MAC
	prefixes           []netip.Prefix
	gateway4, gateway6 netip.Addr
}

func parseIdentity(config link.Config) (id identity, err error) {
	// The kernel would replace %d with a number.
	if config.Argument == "" || strings.Contains(config.Argument, "%") {
		return id, errors.New("link=tap needs an interface's name, as in link=tap:tap0")
	}
	id.prefixes = config.Addresses
	if len(id.prefixes) == 0 {
		return id, errors.New("link=tap needs an address for the device, as in addr=10.9.0.2/24")
	}
	for _, addr := range id.addresses() {
		if !addr.IsGlobalUnicast() && !addr.IsLinkLocalUnicast() {
			return id, fmt.Errorf("%v cannot be an address on an Ethernet; for a loopback address, use link=udp", addr)
		}
	}
	id.mac = link.MACOf(id.prefixes[0].Addr())
	if text, given := config.Options["mac"]; given {
		mac, err := net.ParseMAC(text)
		if err != nil || len(mac) != len(id.mac) || !isUnicast(roce.MAC(mac)) {
			return id, fmt.Errorf("mac=%s is not a unicast Ethernet address, such as 02:00:00:00:00:01", text)
		}
		id.mac = roce.MAC(mac)
	}
	id.gateway4, err = id.parseGateway(config, "gateway", "IPv4", netip.Addr.Is4)
	if err == nil {
		id.gateway6, err = id.parseGateway(config, "gateway6", "IPv6", netip.Addr.Is6)
	}
	return id, err
}

func (id *identity) parseGateway(
	config link.Config, key, kind string, isKind func(netip.Addr) bool,
) (netip.Addr, error) {
	text, given := config.Options[key]
	if !given {
		return netip.Addr{}, nil
	}
	addr, err := netip.ParseAddr(text)
	if err != nil || !isKind(addr) || addr.Zone() != "" {
		return addr, fmt.Errorf("%s=%s is not an %s address; gateway is for IPv4 and gateway6 for IPv6",
			key, text, kind)
	}
	if !id.onLink(addr) {
		return addr, fmt.Errorf("%s=%s is outside the device's networks; give addr a prefix length that covers it",
			key, text)
	}
	return addr, nil
}

func isUnicast(mac roce.MAC) bool { return mac[0]&1 == 0 && mac != roce.MAC{} }

func (id *identity) addresses() (addresses []netip.Addr) {
	for _, p := range id.prefixes {
		addresses = append(addresses, p.Addr())
	}
	return addresses
}

// linkLocal is the IPv6 address that follows from the MAC address. It is no GID, but routers expect one.
func (id *identity) linkLocal() netip.Addr {
	m := id.mac
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}

func (id *identity) owns(addr netip.Addr) bool {
	return slices.ContainsFunc(id.prefixes, func(p netip.Prefix) bool { return p.Addr() == addr }) ||
		addr == id.linkLocal()
}

func (id *identity) onLink(addr netip.Addr) bool {
	return addr.IsLinkLocalUnicast() ||
		slices.ContainsFunc(id.prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// nextHop returns the neighbour that takes packets for dst. Without a gateway, every address is asked for directly.
func (id *identity) nextHop(dst netip.Addr) netip.Addr {
	gateway := id.gateway6
	if dst.Is4() {
		gateway = id.gateway4
	}
	if !gateway.IsValid() || id.onLink(dst) {
		return dst
	}
	return gateway
}

// sourceFor returns our best address for talking to a neighbour or group.
func (id *identity) sourceFor(peer netip.Addr) netip.Addr {
	source := netip.IPv4Unspecified()
	for _, p := range id.prefixes {
		if p.Contains(peer) {
			return p.Addr()
		}
		if p.Addr().Is4() && source.IsUnspecified() {
			source = p.Addr()
		}
	}
	if peer.Is6() {
		return id.linkLocal()
	}
	return source
}
