package cm

import (
	"math/bits"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/verbs"
)

// binding is where rdma_cm has put an id.
type binding struct {
	// guid is that of the device, and gid the address of its port that carries the connection.
	guid uint64
	gid  netip.Addr
	// infiniBand says that the path is made of LIDs.
	infiniBand bool
}

// openDevice returns the device that the configuration chooses, or nil if it leaves that to the addresses.
// The caller must close it if own is set.
func (c *Config) openDevice() (device *verbs.Device, own bool, err error) {
	switch {
	case c.PD != nil:
		device = c.PD.Device()
		if name := device.Info().Name; c.Device != "" && c.Device != name {
			return nil, false, refuse(syscall.EINVAL, "the Config names the device %s, and its PD is on %s",
				c.Device, name)
		}
		return device, false, nil
	case c.Device != "":
		device, err = c.host().Open(c.Device)
		return device, err == nil, err
	}
	return nil, false, nil
}

// openByGUID opens the host's device of that GUID.
func openByGUID(host verbs.Host, at binding) (*verbs.Device, error) {
	names, err := host.Devices()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		device, err := host.Open(name)
		if err != nil || device.Info().GUID == at.guid {
			return device, err
		}
		if err := device.Close(); err != nil {
			return nil, err
		}
	}
	return nil, refuse(syscall.ENODEV, "package verbs has no provider for the device of %v", at.gid)
}

// checkServes refuses a device whose QPs cannot carry an id's connections. rdma_cm knows devices only by their
// addresses, and takes the first of several that share one. On Ethernet, any of those will do.
func checkServes(device *verbs.Device, at binding) error {
	info := device.Info()
	if info.GUID == at.guid {
		return nil
	}
	port, err := device.Port()
	switch {
	case err != nil:
		return err
	case !slices.Contains(port.GIDs, at.gid):
		return refuse(syscall.EXDEV, "%v belongs to another device than %s", at.gid, info.Name)
	case port.LID != 0 || at.infiniBand:
		return refuse(syscall.EXDEV, "%v leads to another device than %s; an InfiniBand port needs an address "+
			"of its own", at.gid, info.Name)
	}
	return nil
}

// sourceOn returns the device's address that is most like a destination. If it has none of that kind, as where
// GIDs are not IP addresses, the result is the zero Addr, which leaves the choice to the routing table.
func sourceOn(device *verbs.Device, to netip.Addr) (netip.Addr, error) {
	port, err := device.Port()
	var source netip.Addr
	best := -1
	for _, gid := range port.GIDs {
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
