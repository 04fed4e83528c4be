package verbs

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

const (
	defaultHopLimit = 64
	// multicastLID serves every group, there being no subnet manager to assign one.
	multicastLID = 0xc000
	// nextHeaderBTH marks the GRH of InfiniBand and RoCE v1, where v2 has UDP.
	nextHeaderBTH = 0x1b
)

// Address is the way to a port or a multicast group.
type Address struct {
	// GID is the destination's IP address. On InfiniBand, a port needs LID, and GID is optional.
	GID netip.Addr
	LID uint16
	// Source is one of the local port's GIDs. If it is zero, one that suits GID is chosen.
	Source netip.Addr
	// HopLimit is 64 if 0.
	HopLimit, TrafficClass, SL uint8
	FlowLabel                  uint32
	// RoCEv1 asks for that version, which the peer must use too. Otherwise it is v2, if the port has that.
	RoCEv1 bool
	// Port is the local port of an address handle, which must be that of the QPs that use it. If 0, it is the
	// first that has Source, or else 1. The address of a QP is always on the QP's port.
	Port int
}

func (a Address) resolve(table gidTable) (ib.Address, error) {
	resolved, gids := ib.Address{LID: a.LID, SL: a.SL, Port: uint8(table.port)}, table.addresses()
	if !a.GID.IsValid() {
		return resolved, nil
	}
	destination, source := plain(a.GID), plain(a.Source)
	if destination.IsMulticast() {
		resolved.LID = cmp.Or(a.LID, multicastLID)
	}
	if !source.IsValid() {
		source = sourceFor(destination, gids)
		if !source.IsValid() {
			return resolved, invalid("none of the port's GIDs %v is of the same IP version as %v", present(gids),
				destination)
		}
	}
	index, err := table.index(source, a.RoCEv1)
	if err != nil {
		return resolved, err
	}
	resolved.Global, resolved.GID, resolved.GIDIndex = true, destination, index
	resolved.HopLimit = cmp.Or(a.HopLimit, defaultHopLimit)
	resolved.TrafficClass = a.TrafficClass
	resolved.FlowLabel = a.FlowLabel
	return resolved, nil
}

// plain returns an address in the form that GID tables hold.
func plain(a netip.Addr) netip.Addr { return a.Unmap().WithZone("") }

func present(gids []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(gids), func(gid netip.Addr) bool { return !gid.IsValid() })
}

// sourceFor prefers the destination itself, then a GID of its scope, then any of its IP version.
func sourceFor(destination netip.Addr, gids []netip.Addr) netip.Addr {
	sameVersion := func(gid netip.Addr) bool { return gid.BitLen() == destination.BitLen() }
	sameScope := func(gid netip.Addr) bool {
		return sameVersion(gid) && gid.IsLinkLocalUnicast() == destination.IsLinkLocalUnicast() &&
			(destination.IsMulticast() || gid.IsLoopback() == destination.IsLoopback())
	}
	return firstOf(gids, func(gid netip.Addr) bool { return gid == destination }, sameScope, sameVersion)
}

func defaultSource(gids []netip.Addr) netip.Addr {
	return firstOf(gids, netip.Addr.Is4, netip.Addr.IsGlobalUnicast, netip.Addr.IsValid)
}

func firstOf(gids []netip.Addr, preferences ...func(netip.Addr) bool) netip.Addr {
	for _, suits := range preferences {
		if i := slices.IndexFunc(gids, suits); i >= 0 {
			return gids[i]
		}
	}
	return netip.Addr{}
}

func qpDest(a ib.Address) abi.QPDest {
	dest := abi.QPDest{
		DGID: a.GID.As16(), FlowLabel: a.FlowLabel, DLID: a.LID, SGIDIndex: a.GIDIndex,
		HopLimit: a.HopLimit, TrafficClass: a.TrafficClass, SL: a.SL, PortNum: a.Port,
	}
	if a.Global {
		dest.IsGlobal = 1
	}
	return dest
}

func addressOf(dest *abi.QPDest, table gidTable) Address {
	a := Address{LID: dest.DLID, SL: dest.SL}
	if gid := ib.GID(dest.DGID); dest.IsGlobal != 0 && !gid.IsUnspecified() {
		a.GID, a.HopLimit, a.TrafficClass, a.FlowLabel = gid, dest.HopLimit, dest.TrafficClass, dest.FlowLabel
		if int(dest.SGIDIndex) < len(table.slots) {
			source := table.slots[dest.SGIDIndex]
			a.Source, a.RoCEv1 = source.Addr, source.RoCEv1
		}
	}
	return a
}

// AH is an address handle: an [Address] made ready for datagrams.
type AH struct {
	resource
	// dest holds no pointer, so that copying it does not move a caller's work request to the heap.
	dest   abi.QPDest
	number uint32
}

func (ah *AH) address() ib.Address {
	dest := &ah.dest
	a := ib.Address{LID: dest.DLID, SL: dest.SL, Port: dest.PortNum}
	if dest.IsGlobal != 0 {
		a.Global, a.GID, a.GIDIndex = true, ib.GID(dest.DGID), dest.SGIDIndex
		a.HopLimit, a.TrafficClass, a.FlowLabel = dest.HopLimit, dest.TrafficClass, dest.FlowLabel
	}
	return a
}

// CreateAH creates an address handle for the UD QPs of this PD.
func (pd *PD) CreateAH(to Address) (*AH, error) {
	d, ah := pd.device, new(AH)
	return create(d, "create an address handle", kindAH, ah, func() error {
		table, err := d.gidTable(d.choosePort(to.Port, to.Source))
		if err != nil {
			return err
		}
		address, err := to.resolve(table)
		if err != nil {
			return err
		}
		ah.dest = qpDest(address)
		dest := &ah.dest
		request := abi.CreateAH{PDHandle: pd.handle, Attr: abi.AHAttr{
			GRH: abi.GlobalRoute{
				DGID: dest.DGID, FlowLabel: dest.FlowLabel, SGIDIndex: dest.SGIDIndex, HopLimit: dest.HopLimit,
				TrafficClass: dest.TrafficClass,
			},
			DLID: dest.DLID, SL: dest.SL, IsGlobal: dest.IsGlobal, PortNum: dest.PortNum,
		}}
		ah.number, err = ah.createNumbered("AH %d", func(driver channel.DriverData) (abi.HandleOnly, error) {
			return ask[abi.HandleOnly](d, abi.CmdCreateAH, request, driver)
		})
		return err
	}, &pd.resource)
}

// Close destroys the handle. Sends that name it must have completed.
func (ah *AH) Close() error { return closeObject(ah) }

func (ah *AH) destroy() error { return ah.destroyBy(abi.CmdDestroyAH) }

// GRHSize is the room for a network header at the start of every received datagram.
const GRHSize = 40

// Sender returns the way back to the sender of a datagram, given the buffer
// that it arrived in. It panics if that is shorter than [GRHSize]. A datagram without a GRH,
// or one sent to a group, does not show the local port: set [Address.Port] if that is not 1.
func (c Completion) Sender(received []byte) Address {
	a := Address{LID: c.SLID}
	if !c.GRH || c.SLID != 0 || c.VLAN != 0 { // an untagged frame carries none
		a.SL = c.SL
	}
	header := [GRHSize]byte(received)
	switch ipv4 := header[20:]; {
	case !c.GRH:
	case header[0]>>4 == 6 && !isIPv4Header(ipv4):
		first := binary.BigEndian.Uint32(header[:])
		a.GID, a.Source = ib.GID([16]byte(header[8:])), ib.GID([16]byte(header[24:]))
		a.TrafficClass, a.FlowLabel = uint8(first>>20), first&(1<<20-1)
		a.RoCEv1 = header[6] == nextHeaderBTH && c.SLID == 0
	default:
		a.GID, a.Source = netip.AddrFrom4([4]byte(ipv4[12:])), netip.AddrFrom4([4]byte(ipv4[16:]))
		a.TrafficClass = ipv4[1]
	}
	if a.Source.IsMulticast() {
		a.Source = netip.Addr{}
	}
	return a
}

// isIPv4Header goes by the checksum, since a NIC may leave anything in the bytes before an IPv4 header.
func isIPv4Header(header []byte) bool {
	sum := uint32(0)
	for word := range slices.Chunk(header, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	return header[0] == 0x45 && sum%0xffff == 0
}
