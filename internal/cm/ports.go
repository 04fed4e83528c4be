package cm

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	firstEphemeral    = 32768
	ephemeralPorts    = 28232
	maxBacklog        = 1024
	firstUnprivileged = 1024
)

// service is a port in a port space.
type service struct {
	space abi.PortSpace
	port  uint16
}

// serviceOf returns the zero service, which nobody can hold, for an id outside the port spaces.
func serviceOf(id roce.ServiceID) service {
	if id>>32 != 0 {
		return service{}
	}
	return service{abi.PortSpace(id >> 16), uint16(id)}
}

// address decodes a socket address, whose length the command may also state.
func address(raw []byte, stated ...uint16) (sockaddr.Addr, error) {
	a := sockaddr.Decode(raw)
	switch {
	case !a.IP.IsValid():
		return a, ib.Refuse(syscall.EINVAL, "address family %d is not AF_INET, AF_INET6 or AF_IB", a.Family)
	case len(stated) > 0 && int(stated[0]) != a.Family.Size():
		return a, ib.Refuse(syscall.EINVAL, "an address of family %d has %d bytes, not %d",
			a.Family, a.Family.Size(), stated[0])
	}
	return a, nil
}

func (ch *channel) bindIP(_ *call, cmd *abi.CMBindIP) error {
	addr, err := address(cmd.Addr[:])
	if err != nil {
		return err
	}
	return ch.bindID(cmd.ID, addr)
}

func (ch *channel) bind(_ *call, cmd *abi.CMBind) error {
	addr, err := address(cmd.Addr[:], cmd.AddrSize)
	if err != nil {
		return err
	}
	return ch.bindID(cmd.ID, addr)
}

func (ch *channel) bindID(handle abi.Handle, addr sockaddr.Addr) error {
	id, err := ch.findLiveID(handle)
	if err != nil {
		return err
	}
	return id.bind(addr)
}

func (id *endpoint) bind(addr sockaddr.Addr) error {
	if id.state != idle {
		return id.wrongState()
	}
	if addr.Family == sockaddr.Inet6 && addr.IP.Is6() && addr.IP.IsLinkLocalUnicast() && addr.Scope == 0 {
		return ib.Refuse(syscall.EINVAL, "%v is link-local, and the address names no interface", addr.IP).
			Blamed(ib.MaybeProbe).Hint("Set sin6_scope_id.")
	}
	var dev *devicePort
	if !addr.IP.IsUnspecified() {
		gid := id.gidFor(addr.IP)
		dev = id.firstDevice(func(d *devicePort) bool { return d.Port.IndexOf(gid) >= 0 })
		if dev == nil {
			errno := syscall.EADDRNOTAVAIL
			if slices.ContainsFunc(id.manager().MachineAddresses, func(g link.GID) bool { return g.Addr == gid }) {
				errno = syscall.ENODEV
			}
			return ib.Refuse(errno, "no device of this run has the address %v", addr.IP).
				Blamed(ib.MaybeProbe).
				Hint("Use an address that rxed status lists, or give a device this one with addr=.")
		}
	}
	space, err := id.spaceFor(addr)
	if err != nil {
		return err
	}
	id.local = addr
	if err := id.takePort(service{space, addr.Port}); err != nil {
		id.local = sockaddr.Addr{}
		return err
	}
	id.local.Port, id.local.Space = id.holds.port, uint64(space)
	id.channel.client.progressed()
	id.channel.markUsed()
	id.state, id.device, id.remote = bound, dev, sockaddr.Any(addr.Family)
	if port := id.holds.port; port < firstUnprivileged {
		id.noteRisk(ib.Because("port %d is below %d, for which Linux wants CAP_NET_BIND_SERVICE", port,
			firstUnprivileged).
			Hint("Use a higher port.").WithID(ib.IDNeedsPrivilege))
	}
	return nil
}

// spaceFor returns the port space of an address. An AF_IB address may choose it.
func (id *endpoint) spaceFor(addr sockaddr.Addr) (abi.PortSpace, error) {
	if addr.Family != sockaddr.IB {
		return id.space, nil
	}
	for _, space := range []abi.PortSpace{abi.PortSpaceIB, abi.PortSpaceTCP, abi.PortSpaceUDP} {
		if (id.space == space || id.space == abi.PortSpaceIB) && (addr.Space^uint64(space))&addr.SpaceMask == 0 {
			return space, nil
		}
	}
	return 0, ib.Refuse(syscall.EPROTONOSUPPORT, "service id %#x is outside the id's port space", addr.Space<<16)
}

// firstDevice returns the first matching device that the id's run can see. It prefers one with the id's type of QP.
func (id *endpoint) firstDevice(match func(*devicePort) bool) (found *devicePort) {
	for _, d := range id.manager().ports {
		if !d.VisibleTo(id.owner()) || !match(d) {
			continue
		}
		if id.suits(d) {
			return d
		}
		if found == nil {
			found = d
		}
	}
	return found
}

func (id *endpoint) suits(d *devicePort) bool {
	return slices.Contains(d.Model.Profile().QPTypes, id.qpType)
}

func (id *endpoint) takePort(want service) error {
	m := id.manager()
	if want.port != 0 {
		if err := id.checkPort(want, id.reuse); err != nil {
			return err
		}
	}
	for i, start := 0, m.Random.IntN(ephemeralPorts); want.port == 0; i++ {
		if i == ephemeralPorts {
			return ib.Refuse(syscall.EADDRNOTAVAIL, "all %d ephemeral ports are in use", ephemeralPorts)
		}
		if next := (service{want.space, uint16(firstEphemeral + (start+i)%ephemeralPorts)}); m.bound[next] == nil {
			want = next
		}
	}
	id.holds, m.bound[want] = want, append(m.bound[want], id)
	return nil
}

func (id *endpoint) releasePort() {
	m := id.manager()
	rest := slices.DeleteFunc(m.bound[id.holds], func(other *endpoint) bool { return other == id })
	if len(rest) > 0 {
		m.bound[id.holds] = rest
	} else {
		delete(m.bound, id.holds)
	}
}

// checkPort refuses a port that another id holds on one of the same addresses.
func (id *endpoint) checkPort(want service, reuse bool) error {
	for _, other := range id.manager().bound[want] {
		if other == id || reuse && other.reuse || !id.overlaps(other) {
			continue
		}
		errno := syscall.EADDRINUSE
		if id.wildcard() || other.wildcard() {
			errno = syscall.EADDRNOTAVAIL // as Linux does
		}
		return ib.Refuse(errno, "port %d is taken: pid %d has bound %v", want.port, other.owner().PID, other.local).
			Blamed(ib.MaybeProbe)
	}
	return nil
}

func (id *endpoint) wildcard() bool { return id.local.IP.IsUnspecified() }

// admits reports whether the id's own address stands for ip.
func (id *endpoint) admits(ip netip.Addr) bool {
	if !id.wildcard() {
		return id.local.IP == ip
	}
	return id.local.IP.Is4() == ip.Is4() || id.local.IP.Is6() && id.dualStack
}

// covers is admits for the addresses that the id's run can see, so that each emulated host has its own ports.
func (id *endpoint) covers(ip netip.Addr) bool {
	gid := id.gidFor(ip)
	return id.admits(ip) && id.firstDevice(func(d *devicePort) bool { return d.Port.IndexOf(gid) >= 0 }) != nil
}

func (id *endpoint) overlaps(other *endpoint) bool {
	switch {
	case !id.wildcard():
		return other.covers(id.local.IP)
	case !other.wildcard():
		return id.covers(other.local.IP)
	}
	return id.firstDevice(func(d *devicePort) bool {
		for _, gid := range d.Port.GIDs() {
			if id.admits(gid.Addr) && other.covers(gid.Addr) {
				return true
			}
		}
		return false
	}) != nil
}

func (ch *channel) listen(_ *call, cmd *abi.CMOrder) error {
	id, err := ch.findLiveID(cmd.ID)
	if err != nil {
		return err
	}
	if id.state != bound {
		if err := id.bind(sockaddr.Any(sockaddr.Inet)); err != nil {
			return err
		}
	}
	// Ids may share a port, but a listener must have it alone.
	if err := id.checkPort(id.holds, false); err != nil {
		return err
	}
	id.state, id.reuse, id.backlog = listening, false, maxBacklog
	if cmd.Arg > 0 && cmd.Arg < maxBacklog {
		id.backlog = int(cmd.Arg)
	}
	id.manager().wakeParked(id)
	return nil
}
