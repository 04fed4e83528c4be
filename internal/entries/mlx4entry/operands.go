package mlx4entry

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// The fields of a datagram segment.
const (
	PortShift   = 24
	portMask    = 3
	GlobalRoute = 0x80
	ClassShift  = 20
	FlowMask    = 1<<ClassShift - 1
	// RateOffset is added to every static rate but the default.
	RateOffset = 5
)

// SLShift returns the place of the SL in a word: its top four bits, or on Ethernet three.
func SLShift(infiniBand bool) uint {
	if infiniBand {
		return 28
	}
	return 29
}

func decodeDatagram(to *ib.SendDetail, segment *abi.Mlx4Datagram, infiniBand bool) {
	to.DestQP, to.QKey = roce.QPN(be.Uint32(segment.DQPN[:])&low24), roce.QKey(be.Uint32(segment.QKey[:]))
	a, route := &to.Address, be.Uint32(segment.SLTClassFlowLabel[:])
	a.Port = uint8(be.Uint32(segment.PortPD[:]) >> PortShift & portMask)
	a.SL, a.Rate = uint8(route>>SLShift(infiniBand)), max(segment.StatRate, RateOffset)-RateOffset
	if infiniBand {
		a.LID, a.PathBits = be.Uint16(segment.DLID[:]), segment.GSLID&^GlobalRoute
	}
	if !infiniBand && be.Uint32(segment.PortPD[:])&abi.Mlx4VLANPresent != 0 {
		a.VLAN = roce.Tag(be.Uint16(segment.VLAN[:])).VLAN()
	}
	a.Global = segment.GSLID&GlobalRoute != 0
	if a.Global {
		a.GID, a.GIDIndex, a.HopLimit = ib.GID(segment.DGID), segment.GIDIndex, segment.HopLimit
		a.TrafficClass, a.FlowLabel = uint8(route>>ClassShift), route&FlowMask
	}
}

var bindRights = [...]struct {
	access ib.Access
	flag   uint32
}{{ib.RemoteRead, abi.Mlx4BindRead}, {ib.RemoteWrite, abi.Mlx4BindWrite}, {ib.RemoteAtomic, abi.Mlx4BindAtomic}}

// BindRights returns the first word of a bind segment.
func BindRights(access ib.Access) (flags uint32) {
	for _, right := range bindRights {
		if access&right.access != 0 {
			flags |= right.flag
		}
	}
	return flags
}

func decodeBind(b *ib.Bind, segment *abi.Mlx4Bind) {
	rights, kind := be.Uint32(segment.Flags1[:]), be.Uint32(segment.Flags2[:])
	for _, right := range bindRights {
		if rights&right.flag != 0 {
			b.Access |= right.access
		}
	}
	if kind&abi.Mlx4BindZeroBased != 0 {
		b.Access |= ib.ZeroBased
	}
	b.NewKey, b.Region = roce.Key(be.Uint32(segment.NewRKey[:])), roce.Key(be.Uint32(segment.LKey[:]))
	b.Addr, b.Length = be.Uint64(segment.Addr[:]), be.Uint64(segment.Length[:])
}
