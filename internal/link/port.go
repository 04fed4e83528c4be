package link

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// SubnetManagerLID is where InfiniBand ports say that their subnet manager is.
const SubnetManagerLID = 1

// Port is a port of a device.
type Port struct {
	// Name and Host are the device's.
	Name, Host string
	// Number counts from 1 within the device.
	Number uint8
	GUID   [8]byte
	// Link is nil on the local link. LinkName is the link= value of the port's specification.
	Link     Link
	LinkName string
	// Layout, if set, makes the GID table from what SetGIDs is given.
	Layout GIDLayout
	// LID is non-zero on an InfiniBand port, which needs no GRH.
	LID uint16
	// LMC is how many low bits of LID are path bits: the port answers to all their values.
	LMC      uint8
	Counters Counters
	Steering Steering
	// VLAN, if set, is that of all the port's GIDs. Otherwise each has that of its interface.
	VLAN roce.VLAN
	// Unheard holds the hosts from which fault rules let nothing through.
	Unheard []string

	// gids is assigned, laid out and then moved.
	gids, assigned []GID
	moves          []GIDMove

	mtu      ib.MTU
	down     DownReason
	watchers []func(Change)
}

// NewPort returns an active port 1 on the local link.
func NewPort(name string, gids []GID, mtu ib.MTU) *Port {
	p := &Port{Name: name, Number: 1, mtu: mtu}
	p.SetGIDs(gids)
	return p
}

func (p *Port) String() string { return fmt.Sprintf("port %d of %s", p.Number, p.Device()) }

// Device names the port's device.
func (p *Port) Device() ib.DeviceName { return ib.DeviceName{Host: p.Host, Name: p.Name} }

// Hears reports whether a packet for several ports gets to this one from another. The filter judges all other packets.
func (p *Port) Hears(via *Port) bool { return !slices.Contains(p.Unheard, via.Host) }

// PartedFrom reports whether fault rules have cut the way between two ports' hosts, in either direction.
func (p *Port) PartedFrom(other *Port) bool { return !p.Hears(other) || !other.Hears(p) }

// Change says which property of a port changed.
type Change uint8

// The changes.
const (
	StateChanged Change = iota
	GIDsChanged
	MTUChanged
)

// Watch calls f after each change.
func (p *Port) Watch(f func(Change)) { p.watchers = append(p.watchers, f) }

func (p *Port) announce(c Change) {
	for _, f := range p.watchers {
		f(c)
	}
}

// MTU returns the active MTU.
func (p *Port) MTU() ib.MTU { return p.mtu }

// SetMTU changes the active MTU.
func (p *Port) SetMTU(mtu ib.MTU) {
	if mtu != p.mtu {
		p.mtu = mtu
		p.announce(MTUChanged)
	}
}

// DownReason is a set of reasons for which a port is down.
type DownReason uint8

// The reasons.
const (
	NoCarrier DownReason = 1 << iota
	Faulted
)

// Up reports whether the port is active.
func (p *Port) Up() bool { return p.down == 0 }

// DownFor reports whether the port is down for a reason.
func (p *Port) DownFor(reason DownReason) bool { return p.down&reason != 0 }

// SetDown adds or removes one reason for the port to be down.
func (p *Port) SetDown(reason DownReason, down bool) {
	was := p.Up()
	p.down &^= reason
	if down {
		p.down |= reason
	}
	if was == p.Up() {
		return
	}
	if was {
		p.Counters.LinkDowned++
	}
	p.announce(StateChanged)
}

// Accepts reports whether packets that came by way of a port are addressed to this one.
func (p *Port) Accepts(via *Port, path *Path) bool {
	switch {
	case p.Link != via.Link || (p.LID != 0) != (path.DLID != 0):
		return false
	case path.GIDType == RoCEv1 && !p.hearsV1(via):
		return false
	case path.Dst.IsMulticast():
		return p.onVLAN(path.VLAN)
	case p.LID != 0:
		return p.LID|uint16(p.PathBits(path.DLID)) == path.DLID
	}
	i := p.find(path.Dst, path.GIDType)
	return i >= 0 && p.gids[i].VLAN == path.VLAN
}

// Path is the route of packets: what their network headers hold.
type Path struct {
	// Src and Dst have no zone. They are invalid between InfiniBand ports without a GRH.
	Src, Dst     netip.Addr
	FlowLabel    uint32
	TrafficClass uint8
	HopLimit     uint8
	SL           uint8
	// GIDType is that of the source GID.
	GIDType GIDType
	// VLAN is the only one on which the packets arrive.
	VLAN roce.VLAN
	// SrcPort is the UDP source port.
	SrcPort uint16
	// ID is the IPv4 identification of the first packet that arrived from a network.
	ID uint16
	// SLID and DLID are non-zero between InfiniBand ports only.
	SLID, DLID uint16
	// Raw says that each payload is a whole Ethernet frame, which has the addresses that the path lacks.
	Raw bool

	// Sender and SenderQP say where in this daemon the packets come from. They
	// are unset for packets from a network.
	Sender   *ib.Owner
	SenderQP roce.QPN
	// Addressee is the process in this daemon that a connection message is for, if that is known.
	Addressee *ib.Owner
}

// AddGRH is the remedy for an address vector without a GRH.
const AddGRH = "Set ah_attr.is_global, grh.dgid and grh.sgid_index, or give the program a GID index if it takes one. " +
	"Code that knows only LIDs needs --device mlx4,mode=infiniband."

// Resolve checks an address vector against the port and returns its path.
func (p *Port) Resolve(a *ib.Address) (Path, *ib.Refusal) {
	if a.Port != p.Number {
		return Path{}, ib.Refuse(syscall.EINVAL, "the address vector names port %d, and is used on %v", a.Port, p).
			Hint(fmt.Sprintf("Set ah_attr.port_num to %d.", p.Number))
	}
	path := Path{SL: a.SL}
	if p.LID != 0 {
		path.SLID, path.DLID = p.LID|uint16(p.PathBits(uint16(a.PathBits))), a.LID
		if !a.Global {
			return path, nil
		}
	}
	if !a.Global {
		return Path{}, ib.Refuse(syscall.EINVAL, "the address vector has no GRH, which RoCE requires").
			Hint(AddGRH)
	}
	if int(a.GIDIndex) >= len(p.gids) || !p.gids[a.GIDIndex].Addr.IsValid() {
		errno := syscall.ENODATA
		if a.GIDIndex >= GIDTableSize {
			errno = syscall.EINVAL
		}
		return Path{}, ib.Refuse(errno, "GID index %d of %s is empty on port %d", a.GIDIndex, p.Name, p.Number).
			Hint("Choose an index that rxed status lists.")
	}
	path.Src, path.Dst, path.GIDType = p.gids[a.GIDIndex].Addr, a.GID, p.gids[a.GIDIndex].Type
	if p.LID == 0 && path.Src.Is4() != path.Dst.Is4() {
		return Path{}, ib.Refuse(syscall.EINVAL,
			"source GID %d (%v) and the destination GID (%v) are of different IP versions",
			a.GIDIndex, path.Src, path.Dst).Hint("Use GID indices of the same kind at both ends.")
	}
	path.VLAN = cmp.Or(a.VLAN, p.gids[a.GIDIndex].VLAN)
	path.FlowLabel, path.TrafficClass, path.HopLimit = a.FlowLabel&0xfffff, a.TrafficClass, a.HopLimit
	return path, nil
}
