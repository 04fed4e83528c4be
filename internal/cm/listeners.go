package cm

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// offer is a request that has found its listener.
type offer struct {
	listener      *endpoint
	device        *devicePort
	local, remote sockaddr.Addr
	data          []byte
}

// findListener routes a request by its service id, and by the addresses in its private data.
func (m *Manager) findListener(a *arrival, wanted roce.ServiceID, data []byte) (offer, bool) {
	var addresses roce.CMAddresses
	hasAddresses := addresses.Decode(data)
	key := serviceOf(wanted)
	reached := func(d *devicePort) bool { return d.Port.Up() && d.Port.Accepts(a.via, a.path) }
	for _, l := range m.bound[key] {
		o := offer{listener: l, device: l.device}
		switch {
		case l.state != listening:
			continue
		case l.local.Family == sockaddr.IB:
			o.local = sockaddr.Addr{Family: sockaddr.IB, IP: a.path.Dst}
			o.remote = sockaddr.Addr{Family: sockaddr.IB, IP: a.path.Src}
			o.data = data
		case hasAddresses:
			o.local, o.remote = sockaddr.From(netip.AddrPortFrom(addresses.Dst, 0)), sockaddr.From(addresses.Src)
			o.data = data[roce.CMAddressesLen:]
		default:
			continue
		}
		if o.device == nil || !reached(o.device) {
			o.device = l.firstDevice(reached)
		}
		// The addresses are the peer's word, so they must not lead from one GID to the listener of another.
		if o.device != nil && l.admits(o.local.IP) && (l.wildcard() || l.gidFor(o.local.IP) == a.path.Dst) {
			o.local.Port, o.local.Space, o.remote.Space = key.port, uint64(key.space), uint64(key.space)
			return o, true
		}
	}
	return offer{}, false
}

// whyNoListener points to a listener that the requester may have meant.
func (m *Manager) whyNoListener(wanted roce.ServiceID, requester *ib.Owner) ib.Reason {
	key := serviceOf(wanted)
	for _, space := range []abi.PortSpace{key.space, abi.PortSpaceTCP, abi.PortSpaceUDP, abi.PortSpaceIB} {
		for _, other := range m.bound[service{space, key.port}] {
			switch {
			case other.state == listening && space == key.space:
				return ib.Because("%s listens on %v, which that address and device do not reach",
					other.owner().Process(), other.local).
					Hint("Connect to the listener's address, from a device on its link.")
			case other.state == listening:
				return ib.Because("%s listens on that port in the %s port space",
					other.owner().Process(), spaceName(space)).
					Hint("Create both ids with the same port space.")
			case other.state == bound && space == key.space:
				return ib.Because("%s has bound %v, but has not called rdma_listen", other.owner().Process(),
					other.local).
					Hint("Call rdma_listen before the client is told to connect.")
			}
		}
	}
	reason := ib.Because("no program of this daemon has bound it")
	if requester != nil && requester.Run != nil && requester.Run.Private {
		return reason.Hint("Start the server first, within this same private run, and wait until it listens.")
	}
	return reason.Hint("Start the server first, under the same daemon: " +
		"with the same devices and limits, and without --private.")
}

// localListener returns the owner and the device of the listener in this daemon that the id's route leads to, if any.
func (id *endpoint) localListener() (*ib.Owner, *devicePort) {
	m := id.manager()
	for _, peer := range m.peers(id.device.Port, id.route.path.Dst) {
		for _, l := range m.bound[serviceOf(id.remoteService())] {
			if l.state == listening && l.admits(id.remote.IP) && peer.VisibleTo(l.owner()) {
				return l.owner(), peer
			}
		}
	}
	return nil, nil
}

// Listener describes an id that listens.
type Listener struct {
	Owner *ib.Owner
	Addr  netip.AddrPort
	// Space is "tcp", "udp", "ib" or "ipoib".
	Space string
	// Device is empty for a wildcard address.
	Device string
	// Waiting counts the requests that the program has not yet fetched, out of Backlog.
	Waiting, Backlog int
}

// Listeners returns the ids that listen, in order of port.
func (m *Manager) Listeners() []Listener {
	var list []Listener
	for key, ids := range m.bound {
		for _, id := range ids {
			if id.state == listening {
				list = append(list, Listener{
					id.owner(), id.local.AddrPort(), spaceName(key.space), id.deviceName(), id.waiting, id.backlog,
				})
			}
		}
	}
	slices.SortStableFunc(list, func(a, b Listener) int {
		return cmp.Or(cmp.Compare(a.Addr.Port(), b.Addr.Port()), a.Addr.Compare(b.Addr), cmp.Compare(a.Space, b.Space))
	})
	return list
}

func spaceName(space abi.PortSpace) string {
	return map[abi.PortSpace]string{
		abi.PortSpaceTCP: "tcp", abi.PortSpaceUDP: "udp", abi.PortSpaceIB: "ib", abi.PortSpaceIPoIB: "ipoib",
	}[space]
}
