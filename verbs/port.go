package verbs

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// GIDType says which packets a GID stands for.
type GIDType uint8

// The types of GID. That of an empty slot is 0.
const (
	GIDInfiniBand GIDType = iota + 1
	GIDRoCEv1             // InfiniBand in Ethernet frames, which no router passes
	GIDRoCEv2             // InfiniBand in UDP
	GIDIWARP
)

func (t GIDType) String() string {
	if names := [...]string{"none", "InfiniBand", "RoCE v1", "RoCE v2", "iWARP"}; int(t) < len(names) {
		return names[t]
	}
	return fmt.Sprintf("GIDType(%d)", uint8(t))
}

// Port is the state of a device's port.
type Port struct {
	Active bool
	// MTU is the largest payload of a packet, and so of a datagram.
	MTU int
	// LID is 0 unless the link layer is InfiniBand.
	LID uint16
	// GIDs is the table of the port's addresses. An empty slot is the zero Addr.
	GIDs []netip.Addr
	// GIDTypes has the type of each of GIDs. An address may be there once for each version of RoCE.
	GIDTypes []GIDType
}

// Port returns the present state of the device's first port.
func (d *Device) Port() (Port, error) { return d.QueryPort(1) }

// QueryPort returns the present state of a port, from 1 to [DeviceInfo.Ports].
func (d *Device) QueryPort(number int) (port Port, err error) {
	err = d.do(fmt.Sprintf("query port %d of %s", number, d), func() (err error) {
		port, err = d.port(number)
		return err
	})
	return port, err
}

// Counters returns the counters of a port, by their names in sysfs, which differ between models.
func (d *Device) Counters(port int) (counters map[string]uint64, err error) {
	err = d.do(fmt.Sprintf("read the counters of port %d of %s", port, d), func() (err error) {
		if err := d.checkPort(port); err != nil {
			return err
		}
		counters, err = d.file.Counters(uint8(port))
		return err
	})
	return counters, err
}

func (d *Device) checkPort(number int) error { return checkSize("the port", number, 1, d.info.Ports) }

func (d *Device) portState(number int) (abi.QueryPortResp, error) {
	return ask[abi.QueryPortResp](d, abi.CmdQueryPort, abi.QueryPort{PortNum: uint8(number)}, channel.DriverData{})
}

func (d *Device) port(number int) (Port, error) {
	table, err := d.gidTable(number)
	if err != nil {
		return Port{}, err
	}
	state, err := d.portState(number)
	port := Port{
		Active: state.State == abi.PortActive, MTU: ib.MTU(state.ActiveMTU).Bytes(), LID: state.LID,
		GIDs: table.addresses(), GIDTypes: make([]GIDType, len(table.slots)),
	}
	for i, gid := range table.slots {
		switch {
		case !gid.Addr.IsValid():
		case d.info.IWARP:
			port.GIDTypes[i] = GIDIWARP
		case state.LinkLayer != abi.LinkEthernet:
			port.GIDTypes[i] = GIDInfiniBand
		case gid.RoCEv1:
			port.GIDTypes[i] = GIDRoCEv1
		default:
			port.GIDTypes[i] = GIDRoCEv2
		}
	}
	return port, err
}

// gidTable is the addresses of a port.
type gidTable struct {
	port  int
	slots []proto.GID
}

func (d *Device) gidTable(port int) (gidTable, error) {
	if err := d.checkPort(port); err != nil {
		return gidTable{}, err
	}
	slots, err := d.file.GIDs(uint8(port))
	for i, gid := range slots {
		slots[i] = proto.GID{Addr: gid.Addr.Unmap(), RoCEv1: gid.RoCEv1 && !d.info.IWARP}
	}
	return gidTable{port, slots}, err
}

// choosePort returns the given port if it is not 0, or else the first that has the source, or else the first.
func (d *Device) choosePort(given int, source netip.Addr) int {
	if given == 0 && source.IsValid() && d.info.Ports > 1 {
		for index := range d.info.Ports {
			if table, _ := d.gidTable(index + 1); slices.Contains(table.addresses(), plain(source)) {
				return index + 1
			}
		}
	}
	return cmp.Or(given, 1)
}

func (t gidTable) addresses() []netip.Addr {
	addresses := make([]netip.Addr, len(t.slots))
	for i, gid := range t.slots {
		addresses[i] = gid.Addr
	}
	return addresses
}

// index finds a source. Unless RoCE v1 is asked for, it takes that only where the port has no other.
func (t gidTable) index(source netip.Addr, v1 bool) (uint8, error) {
	other := slices.Index(t.slots, proto.GID{Addr: source, RoCEv1: !v1})
	switch exact := slices.Index(t.slots, proto.GID{Addr: source, RoCEv1: v1}); {
	case exact >= 0:
		return uint8(exact), nil
	case other < 0:
		return 0, notAmong(source, t.addresses())
	case v1:
		return 0, channel.Refuse(syscall.EOPNOTSUPP, "port %d has no RoCE v1 GID for %v", t.port, source)
	}
	return uint8(other), nil
}

func notAmong(source netip.Addr, gids []netip.Addr) error {
	return invalid("the source %v is not among the port's GIDs %v", source, present(gids))
}
