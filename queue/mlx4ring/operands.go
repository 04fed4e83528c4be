package mlx4ring

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const low24 = 1<<24 - 1

// Datagram is the destination of a send on a UD QP. The whole address vector travels in each WQE.
type Datagram struct {
	Address Address
	PD      uint32
	QPN     roce.QPN
	QKey    roce.QKey
}

func (d *Datagram) put(segment *abi.Mlx4Datagram, infiniBand bool) {
	a := &d.Address
	be.PutUint32(segment.PortPD[:], uint32(a.Port)<<mlx4entry.PortShift|d.PD&low24|
		flagIf(a.VLAN != 0, abi.Mlx4VLANPresent))
	be.PutUint16(segment.VLAN[:], uint16(a.VLAN.Tag(a.SL)))
	be.PutUint32(segment.DQPN[:], uint32(d.QPN))
	be.PutUint32(segment.QKey[:], uint32(d.QKey))
	if infiniBand {
		segment.GSLID = a.PathBits &^ mlx4entry.GlobalRoute
		be.PutUint16(segment.DLID[:], a.LID)
	}
	if a.Rate != 0 {
		segment.StatRate = a.Rate + mlx4entry.RateOffset
	}
	route := uint32(a.SL) << mlx4entry.SLShift(infiniBand)
	if a.Global {
		segment.GSLID |= mlx4entry.GlobalRoute
		segment.GIDIndex, segment.HopLimit, segment.DGID = a.GIDIndex, a.HopLimit, a.GID.As16()
		route |= uint32(a.TrafficClass)<<mlx4entry.ClassShift | a.FlowLabel&mlx4entry.FlowMask
	}
	be.PutUint32(segment.SLTClassFlowLabel[:], route)
}

func datagramOf(to *ib.SendDetail, segment *abi.Mlx4Datagram) Datagram {
	return Datagram{Address: to.Address, PD: be.Uint32(segment.PortPD[:]) & low24, QPN: to.DestQP, QKey: to.QKey}
}

// Bind is the operands of a window bind. NewKey names the window by its upper 24 bits.
type Bind struct {
	Type2          bool
	NewKey, Region roce.Key
	Addr, Length   uint64
	Access         Access
}

func (b *Bind) put(segment *abi.Mlx4Bind) {
	be.PutUint32(segment.Flags1[:], mlx4entry.BindRights(b.Access))
	be.PutUint32(segment.Flags2[:],
		flagIf(b.Type2, abi.Mlx4BindType2)|flagIf(b.Access&ZeroBased != 0, abi.Mlx4BindZeroBased))
	be.PutUint32(segment.NewRKey[:], uint32(b.NewKey))
	be.PutUint32(segment.LKey[:], uint32(b.Region))
	be.PutUint64(segment.Addr[:], b.Addr)
	be.PutUint64(segment.Length[:], b.Length)
}

func bindOf(b *ib.Bind, segment *abi.Mlx4Bind) Bind {
	return Bind{
		Type2:  be.Uint32(segment.Flags2[:])&abi.Mlx4BindType2 != 0,
		NewKey: b.NewKey, Region: b.Region, Addr: b.Addr, Length: b.Length, Access: b.Access,
	}
}
