package udp

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/hostnet"
)

// member is a port on the UDP link. It has fixed addresses, or all those of one interface.
type member struct {
	port   *link.Port
	fixed  []netip.Addr
	ifname string
	maxMTU ib.MTU
	gso    bool
	buffer int

	held   []placement
	joined []netip.Addr
	// lastFailure keeps one cause from filling the log.
	lastFailure error
}

// placement is a usable address and the interface that has it.
type placement struct {
	addr netip.Addr
	on   *hostnet.Interface
}

func newMember(port *link.Port, config link.Config) (*member, error) {
	m := &member{port: port, ifname: config.Argument, maxMTU: config.MTU, gso: true, buffer: defaultBuffer}
	switch value, given := config.Options["gso"]; {
	case value == "off":
		m.gso = false
	case given && value != "on":
		return nil, fmt.Errorf("gso is on or off, not %q", value)
	}
	if value, given := config.Options["buffer"]; given {
		size, err := strconv.ParseInt(value, 10, 32)
		m.buffer = int(size)
		if err != nil || size < minBuffer {
			return nil, fmt.Errorf("buffer is %q, and must be a number of bytes from %d to %d",
				value, minBuffer, math.MaxInt32)
		}
	}
	if (m.ifname == "") == (len(config.Addresses) == 0) {
		return nil, errors.New("link=udp needs either addr=IP, " +
			"or link=udp:INTERFACE for all of an interface's addresses")
	}
	for _, prefix := range config.Addresses {
		m.fixed = append(m.fixed, prefix.Addr())
	}
	return m, nil
}

// check refuses what is absent at the start, which is most likely mistyped.
func (m *member) check(interfaces hostnet.Interfaces) error {
	if m.ifname != "" && interfaces.Named(m.ifname) == nil {
		return fmt.Errorf("this machine has no interface %q; \"ip link\" lists them", m.ifname)
	}
	for _, addr := range m.fixed {
		if owner, _ := interfaces.Owner(addr); owner == nil {
			return notOurs(addr, interfaces)
		}
	}
	return nil
}

// present returns those of the member's addresses that can be bound now.
func (m *member) present(interfaces hostnet.Interfaces) (found []placement) {
	if named := interfaces.Named(m.ifname); named != nil {
		for _, a := range named.Addresses {
			if !a.Tentative {
				found = append(found, placement{a.Addr(), named})
			}
		}
	}
	for _, addr := range m.fixed {
		if owner, tentative := interfaces.Owner(addr); owner != nil && !tentative {
			found = append(found, placement{addr, owner})
		}
	}
	return found
}

// update makes the port show the addresses that have sockets.
func (m *member) update(held []placement) {
	m.held = held
	gids := make([]link.GID, 0, link.GIDTableSize)
	for _, addr := range m.layout() {
		var gid link.GID
		if p := m.placementOf(addr); p != nil {
			gid = link.GID{Addr: addr, Interface: p.on.Name}
		}
		gids = append(gids, gid)
	}
	for len(gids) > 0 && !gids[len(gids)-1].Addr.IsValid() {
		gids = gids[:len(gids)-1]
	}
	m.port.SetGIDs(gids)

	running, mtu := false, m.maxMTU
	for _, p := range held {
		running, mtu = running || p.on.Running, link.FitMTU(p.on.MTU, mtu)
	}
	if len(held) > 0 {
		m.port.SetMTU(mtu)
	}
	m.port.SetDown(link.NoCarrier, !running)
}

func (m *member) placementOf(addr netip.Addr) *placement {
	if i := slices.IndexFunc(m.held, func(p placement) bool { return p.addr == addr }); i >= 0 {
		return &m.held[i]
	}
	return nil
}

// layout returns the address of each GID slot.
func (m *member) layout() []netip.Addr {
	if m.ifname == "" {
		return link.ArrangeGIDs(m.fixed)
	}
	addresses := make([]netip.Addr, len(m.held))
	for i, p := range m.held {
		addresses[i] = p.addr
	}
	return link.KeepSlots(m.port.Assigned(), addresses)
}
