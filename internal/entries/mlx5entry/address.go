package mlx5entry

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// The fields of an address segment.
const (
	// GlobalRoute is clear on Ethernet, where every address has a GID.
	GlobalRoute   = 1 << 30
	GIDIndexShift = 20
	RateShift     = 4

	slMask       = 1<<RateShift - 1
	pathBitsMask = 0x7f
	// onlyPort is that of every address: an adapter shows each of its ports as a device.
	onlyPort = 1
)

// DestinationSize returns the size of the segment that follows the control segment and says where a request goes.
func DestinationSize(t ib.QPType) int {
	switch t {
	case ib.UD, ib.DCInitiator:
		return abi.Size[abi.Mlx5Address]()
	case ib.XRCInitiator:
		return Unit
	}
	return 0
}

func (f SendFormat) decodeDestination(r *ib.SendRequest, s *segments) error {
	switch f.Type {
	case ib.XRCInitiator:
		segment, err := s.take("XRC", Unit)
		if err == nil {
			r.SRQ = roce.SRQN(be.Uint32(segment) & low24)
		}
		return err
	case ib.UD, ib.DCInitiator:
		return f.decodeAddress(r.More(), s)
	}
	return nil
}

// decodeAddress takes the short form too, which ends after the LID.
func (f SendFormat) decodeAddress(to *ib.SendDetail, s *segments) error {
	var av abi.Mlx5Address
	size := len(abi.Bytes(&av))
	copy(abi.Bytes(&av), s.wqe[s.at:])
	if s.at < len(s.wqe) && be.Uint32(av.DQPDCT[:])&abi.Mlx5LongAddress == 0 {
		if !f.InfiniBand {
			return malformed("address", s.at, "dqp_dct lacks MLX5_EXTENDED_UD_AV, and on Ethernet the GID is needed")
		}
		size = Unit
		clear(abi.Bytes(&av)[size:])
	}
	if _, err := s.take("address", size); err != nil {
		return err
	}
	to.DestQP = roce.QPN(be.Uint32(av.DQPDCT[:]) & low24)
	if f.Type == ib.UD {
		to.QKey = roce.QKey(be.Uint32(av.Key[:]))
	} else {
		to.DCKey = roce.DCKey(be.Uint64(av.Key[:]))
	}
	a, route := &to.Address, be.Uint32(av.GRHGIDFl[:])
	a.Port, a.SL = onlyPort, av.StatRateSL&slMask
	a.Rate = max(av.StatRateSL>>RateShift, mlx4entry.RateOffset) - mlx4entry.RateOffset
	if f.InfiniBand {
		a.LID, a.PathBits = be.Uint16(av.RLID[:]), av.FlMLID&pathBitsMask
	} else {
		a.SL >>= 1
	}
	a.Global = !f.InfiniBand || route&GlobalRoute != 0
	if a.Global {
		a.GID, a.GIDIndex, a.FlowLabel = ib.GID(av.RGID), uint8(route>>GIDIndexShift), route&mlx4entry.FlowMask
		a.HopLimit, a.TrafficClass = av.HopLimit, av.TClass
	}
	return nil
}
