package cm

import (
	"cmp"
	"math/bits"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// binding is where rdma_cm has put an id.
type binding struct {
	// guid is that of the device, and gid the address of its port that carries the connection.
	guid uint64
	gid  netip.Addr
	port int
	// infiniBand says that the path is made of LIDs.
	infiniBand bool
}

// openDevice returns the device that the configuration chooses, or nil if it leaves that to the addresses.
// The caller must call release if that is set.
func (c *Config) openDevice() (device *verbs.Device, release func(), err error) {
	switch {
	case c.PD != nil:
		device = c.PD.Device()
		if name := device.Info().Name; c.Device != "" && c.Device != name {
			return nil, nil, channel.Refuse(syscall.EINVAL, "the Config names the device %s, and its PD is on %s",
				c.Device, name)
		}
		return device, nil, nil
	case c.Device != "":
		return c.open(c.Device)
	}
	return nil, nil, nil
}

// openByGUID opens the device that an id is bound to. Others may be closed to the program.
func (c *Config) openByGUID(at binding) (device *verbs.Device, release func(), err error) {
	names, failure := c.host().Devices()
	for _, name := range names {
		device, release, err := c.open(name)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		if at.isOn(device) {
			return device, release, nil
		}
		release()
	}
	return nil, nil, cmp.Or(failure,
		channel.Refuse(syscall.ENODEV, "package verbs has no provider for the device of %v", at.gid))
}

// isOn goes by the address too for a GUID of 0, which many virtual functions share.
func (at binding) isOn(device *verbs.Device) bool {
	same := device.Info().GUID == at.guid
	if !same || at.guid != 0 {
		return same
	}
	port, err := device.QueryPort(at.port)
	return err == nil && slices.Contains(port.GIDs, at.gid)
}

func portsOf(device *verbs.Device) (ports []verbs.Port, err error) {
	ports = make([]verbs.Port, device.Info().Ports)
	for i := range ports {
		if ports[i], err = device.QueryPort(i + 1); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

// portFor returns the port of a device whose QPs can carry an id's connections. rdma_cm knows devices only by their
// addresses, and takes the first of several that share one. On Ethernet, any of those will do.
func portFor(device *verbs.Device, at binding) (int, error) {
	if at.isOn(device) {
		return at.port, nil
	}
	ports, err := portsOf(device)
	i := slices.IndexFunc(ports, func(port verbs.Port) bool { return slices.Contains(port.GIDs, at.gid) })
	switch {
	case err != nil:
		return 0, err
	case i < 0:
		return 0, channel.Refuse(syscall.EXDEV, "%v belongs to another device than %s", at.gid, device)
	case ports[i].LID != 0 || at.infiniBand:
		return 0, channel.Refuse(syscall.EXDEV,
			"%v leads to another device than %s; an InfiniBand port needs an address of its own", at.gid, device)
	}
	return i + 1, nil
}

// sourceOn returns the address that is most like a destination, on any port of a device. If there is none of that
// kind, as where GIDs are not IP addresses, the result is the zero Addr, which leaves the choice to the routing table.
func sourceOn(device *verbs.Device, to netip.Addr) (netip.Addr, error) {
	ports, err := portsOf(device)
	var gids []netip.Addr
	for _, port := range ports {
		for i, gid := range port.GIDs {
			// A card's GID for InfiniBand or iWARP is no IPv6 address, though it looks like one. rxed's are.
			kind := port.GIDTypes[i]
			if gid.Is4() || kind == verbs.GIDRoCEv1 || kind == verbs.GIDRoCEv2 || device.Host() != (verbs.Host{}) {
				gids = append(gids, gid)
			}
		}
	}
	var source netip.Addr
	best := -1
	for _, gid := range gids {
		if gid.BitLen() != to.BitLen() || gid.IsLinkLocalUnicast() != to.IsLinkLocalUnicast() {
			continue
		}
		likeness := commonPrefix(gid, to)
		if gid.IsLoopback() && !to.IsLoopback() {
			likeness = 0
		}
		if likeness > best {
			source, best = gid, likeness
		}
	}
	return source, err
}

// commonPrefix counts the leading bits that two addresses share.
func commonPrefix(a, b netip.Addr) int {
	x, y := a.As16(), b.As16()
	for i := range x {
		if x[i] != y[i] {
			return 8*i + bits.LeadingZeros8(x[i]^y[i])
		}
	}
	return 8 * len(x)
}
