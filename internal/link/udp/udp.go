// Package udp carries RoCEv2 over ordinary UDP sockets, which need no privilege.
//
// The ICRC covers the IPv4 ID, which a socket can neither set nor see. A sender
// relies on Linux's rule for an unconnected socket that forbids fragmentation:
// the ID is 0, and counts up within a segmented send. A receiver solves the ICRC for it.
package udp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/hostnet"
)

const (
	// defaultBuffer is asked for each socket. Linux grants up to net.core.rmem_max, doubled.
	defaultBuffer = 4 << 20
	minBuffer     = 64 << 10
	// bufferPerByte allows for the kernel's overhead, which can exceed the payload, and for a second sender.
	bufferPerByte = 4
	// maxBudget keeps the packets in flight within a processor's cache.
	maxBudget = 1 << 20
)

// Driver returns the driver of link=udp, whose sockets the loop watches.
func Driver(l *loop.Loop) link.Driver {
	keys := []string{"gso", "buffer"}
	return link.Driver{Keys: keys, Attach: func(f *link.Fabric, port *link.Port, config link.Config) error {
		return attach(l, f, port, config)
	}}
}

// network is the one UDP link of a daemon. Its ports may share addresses.
type network struct {
	loop      *loop.Loop
	fabric    *link.Fabric
	follower  *hostnet.Follower
	members   []*member
	endpoints map[netip.Addr]*endpoint
	groups    map[groupKey]*listener
	budget    int
	sender    sender
	receiver  receiver
}

func attach(l *loop.Loop, f *link.Fabric, port *link.Port, config link.Config) error {
	m, err := newMember(port, config)
	if err != nil {
		return err
	}
	n, err := networkOf(l, f)
	if err != nil {
		return err
	}
	n.members, port.Link = append(n.members, m), n
	interfaces, err := hostnet.Read()
	if err == nil {
		err = m.check(interfaces)
	}
	if err == nil {
		err = n.reconcile(interfaces)
	}
	if err != nil {
		n.Detach(port)
	}
	return err
}

func networkOf(l *loop.Loop, f *link.Fabric) (n *network, err error) {
	for _, port := range f.Ports {
		if n, ok := port.Link.(*network); ok {
			return n, nil
		}
	}
	n = &network{
		loop: l, fabric: f, endpoints: map[netip.Addr]*endpoint{}, groups: map[groupKey]*listener{}, budget: maxBudget,
	}
	n.sender.init()
	n.receiver.init(f)
	n.follower, err = hostnet.Follow(l, func(interfaces hostnet.Interfaces) {
		if err := n.reconcile(interfaces); err != nil {
			f.Log.Warn("an address cannot be used", "error", err)
		}
	})
	return n, err
}

// reconcile opens and closes sockets to match the interfaces, and updates the ports.
func (n *network) reconcile(interfaces hostnet.Interfaces) error {
	for addr, e := range n.endpoints {
		e.port = nil
		if owner, tentative := interfaces.Owner(addr); owner == nil || tentative || owner.Index != e.ifindex {
			n.closeEndpoint(e)
		}
	}
	var errs []error
	held := make([][]placement, len(n.members))
	for i, m := range n.members {
		for _, p := range m.present(interfaces) {
			e, err := n.endpointAt(p, m.buffer)
			if err != nil {
				errs = append(errs, err)
				continue
			}
			if e.port == nil {
				e.port = m.port
			}
			held[i] = append(held[i], p)
		}
	}
	for _, e := range n.endpoints {
		if e.port == nil {
			n.closeEndpoint(e)
		}
	}
	for i, m := range n.members {
		m.update(held[i])
	}
	return errors.Join(append(errs, n.reconcileGroups())...)
}

func (n *network) member(port *link.Port) *member {
	return n.members[slices.IndexFunc(n.members, func(m *member) bool { return m.port == port })]
}

// Budget supposes that a peer was granted the same receive buffer as we were.
func (n *network) Budget() int { return n.budget }

// Detach closes the sockets that only this port used.
func (n *network) Detach(port *link.Port) {
	n.members = slices.DeleteFunc(n.members, func(m *member) bool { return m.port == port })
	for addr, e := range n.endpoints {
		if i := slices.IndexFunc(n.members, func(m *member) bool { return m.port.IndexOf(addr) >= 0 }); i >= 0 {
			e.port = n.members[i].port
		} else {
			n.closeEndpoint(e)
		}
	}
	_ = n.reconcileGroups() // it only has groups to leave
	if len(n.members) == 0 {
		n.follower.Stop()
	}
}

func notOurs(addr netip.Addr, interfaces hostnet.Interfaces) error {
	var ours []string
	for _, i := range interfaces {
		for _, a := range i.Addresses {
			if i.Loopback && a.Addr().Is4() && a.Addr().IsLoopback() {
				ours = append(ours, "any 127.0.0.x")
			} else {
				ours = append(ours, a.Addr().String())
			}
		}
	}
	if len(ours) == 0 {
		ours = []string{"none"}
	}
	return fmt.Errorf("%v is not an address of this machine, which has %s; choose one of those, "+
		"or use link=tap:NAME to give the device an address of its own", addr, strings.Join(ours, ", "))
}
