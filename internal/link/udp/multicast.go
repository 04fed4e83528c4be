package udp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/link"
)

type groupKey struct {
	addr    netip.Addr
	ifindex int
}

// Join listens to a group on the interfaces of the port's addresses.
func (n *network) Join(port *link.Port, group netip.Addr) error {
	if !group.IsMulticast() {
		return fmt.Errorf("%v is not a multicast address: %w", group, unix.EINVAL)
	}
	m := n.member(port)
	m.joined = append(m.joined, group)
	err := n.reconcileGroups()
	if err != nil {
		n.Leave(port, group)
	}
	return err
}

// Leave undoes Join.
func (n *network) Leave(port *link.Port, group netip.Addr) {
	m := n.member(port)
	m.joined = slices.DeleteFunc(m.joined, func(a netip.Addr) bool { return a == group })
	_ = n.reconcileGroups() // it only has groups to leave
}

// reconcileGroups keeps a socket for each group and interface that some port wants.
func (n *network) reconcileGroups() (err error) {
	wanted := map[groupKey]*link.Port{}
	for _, m := range slices.Backward(n.members) {
		for _, group := range m.joined {
			for _, p := range m.held {
				if p.addr.Is4() == group.Is4() {
					wanted[groupKey{group, p.on.Index}] = m.port
				}
			}
		}
	}
	for key, l := range n.groups {
		l.port = wanted[key]
		if l.port == nil {
			l.close()
			delete(n.groups, key)
		}
	}
	for key, port := range wanted {
		if n.groups[key] == nil {
			err = errors.Join(err, n.openGroup(key, port))
		}
	}
	return err
}

func (n *network) openGroup(key groupKey, port *link.Port) error {
	l := &listener{addr: key.addr, port: port}
	// Other daemons on this machine may listen too. The interface keeps out what they joined elsewhere.
	err := n.listen(l, key.ifindex, defaultBuffer,
		option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}, option{unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, key.ifindex})
	if err == nil {
		if key.addr.Is4() {
			err = unix.SetsockoptIPMreqn(l.fd, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP,
				&unix.IPMreqn{Multiaddr: key.addr.As4(), Ifindex: int32(key.ifindex)})
		} else {
			err = unix.SetsockoptIPv6Mreq(l.fd, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP,
				&unix.IPv6Mreq{Multiaddr: key.addr.As16(), Interface: uint32(key.ifindex)})
		}
		if err != nil {
			l.close()
		}
	}
	if err != nil {
		return fmt.Errorf("join the multicast group %v: %w", key.addr, err)
	}
	n.groups[key] = l
	return nil
}
