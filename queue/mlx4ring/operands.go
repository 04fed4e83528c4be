package mlx4ring

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	low24 = 1<<24 - 1

	portShift, portMask = 24, 3
	globalRoute         = 0x80
	classShift          = 20
	flowMask            = 1<<classShift - 1
	// rateOffset is added to every static rate but the default.
	rateOffset = 5
)

// slShift returns the place of the SL in a word: its top four bits, or on Ethernet three.
func slShift(infiniBand bool) uint {
	if infiniBand {
		return 28
	}
	return 29
}

// Datagram is the destination of a send on a UD QP. The whole address vector travels in each WQE.
type Datagram struct {
	Address ib.Address
	PD      uint32
	QPN     roce.QPN
	QKey    roce.QKey
}

func (d *Datagram) put(segment *abi.Mlx4Datagram, infiniBand bool) {
	a := &d.Address
	be.PutUint32(segment.PortPD[:], uint32(a.Port)<<portShift|d.PD&low24)
	be.PutUint32(segment.DQPN[:], uint32(d.QPN))
	be.PutUint32(segment.QKey[:], uint32(d.QKey))
	if infiniBand {
		segment.GSLID = a.PathBits &^ globalRoute
		be.PutUint16(segment.DLID[:], a.LID)
	}
	if a.Rate != 0 {
		segment.StatRate = a.Rate + rateOffset
	}
	route := uint32(a.SL) << slShift(infiniBand)
	if a.Global {
		segment.GSLID |= globalRoute
		segment.GIDIndex, segment.HopLimit, segment.DGID = a.GIDIndex, a.HopLimit, a.GID.As16()
		route |= uint32(a.TrafficClass)<<classShift | a.FlowLabel&flowMask
	}
	be.PutUint32(segment.SLTClassFlowLabel[:], route)
}

func (d *Datagram) decode(segment *abi.Mlx4Datagram, infiniBand bool) {
	portPD, route := be.Uint32(segment.PortPD[:]), be.Uint32(segment.SLTClassFlowLabel[:])
	d.PD, d.QPN, d.QKey = portPD&low24, roce.QPN(be.Uint32(segment.DQPN[:])&low24), roce.QKey(be.Uint32(segment.QKey[:]))
	a := &d.Address
	a.Port, a.SL, a.Rate = uint8(portPD>>portShift&portMask), uint8(route>>slShift(infiniBand)), max(segment.StatRate, rateOffset)-rateOffset
	if infiniBand {
		a.LID, a.PathBits = be.Uint16(segment.DLID[:]), segment.GSLID&^globalRoute
	}
	if a.Global = segment.GSLID&globalRoute != 0; a.Global {
		a.GID, a.GIDIndex, a.HopLimit = ib.GID(segment.DGID), segment.GIDIndex, segment.HopLimit
		a.TrafficClass, a.FlowLabel = uint8(route>>classShift), route&flowMask
	}
}

// Bind is the operands of a window bind. NewKey names the window by its upper 24 bits.
type Bind struct {
	Type2          bool
	NewKey, Region roce.Key
	Addr, Length   uint64
	Access         ib.Access
}

var bindRights = [...]struct {
	access ib.Access
	flag   uint32
}{{ib.RemoteRead, abi.Mlx4BindRead}, {ib.RemoteWrite, abi.Mlx4BindWrite}, {ib.RemoteAtomic, abi.Mlx4BindAtomic}}

func (b *Bind) put(segment *abi.Mlx4Bind) {
	var rights uint32
	for _, right := range bindRights {
		rights |= flagIf(b.Access&right.access != 0, right.flag)
	}
	be.PutUint32(segment.Flags1[:], rights)
	be.PutUint32(segment.Flags2[:], flagIf(b.Type2, abi.Mlx4BindType2)|flagIf(b.Access&ib.ZeroBased != 0, abi.Mlx4BindZeroBased))
	be.PutUint32(segment.NewRKey[:], uint32(b.NewKey))
	be.PutUint32(segment.LKey[:], uint32(b.Region))
	be.PutUint64(segment.Addr[:], b.Addr)
	be.PutUint64(segment.Length[:], b.Length)
}

func (b *Bind) decode(segment *abi.Mlx4Bind) {
	rights, kind := be.Uint32(segment.Flags1[:]), be.Uint32(segment.Flags2[:])
	for _, right := range bindRights {
		if rights&right.flag != 0 {
			b.Access |= right.access
		}
	}
	if kind&abi.Mlx4BindZeroBased != 0 {
		b.Access |= ib.ZeroBased
	}
	b.Type2 = kind&abi.Mlx4BindType2 != 0
	b.NewKey, b.Region = roce.Key(be.Uint32(segment.NewRKey[:])), roce.Key(be.Uint32(segment.LKey[:]))
	b.Addr, b.Length = be.Uint64(segment.Addr[:]), be.Uint64(segment.Length[:])
}
