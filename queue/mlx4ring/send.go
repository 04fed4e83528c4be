package mlx4ring

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// SendFormat is what the layout of a send WQE depends on, beside its opcode.
type SendFormat struct {
	Type       QPType
	InfiniBand bool
}

// Send is a send WQE without its payload. Only the operands of its opcode have meaning.
type Send struct {
	Opcode                     Opcode
	Signaled, Solicited, Fence bool
	// Checksum asks for the IP, TCP and UDP checksums of a frame, or of a datagram on InfiniBand.
	Checksum bool
	// SRQ is where an XRC request goes.
	SRQ        roce.SRQN
	Immediate  uint32
	Invalidate roce.Key

	RemoteAddr       uint64
	RKey             roce.Key
	SwapAdd, Compare uint64

	Datagram Datagram
	Bind     Bind
}

func flagIf(set bool, flag uint32) uint32 {
	if set {
		return flag
	}
	return 0
}

// PutSend writes a WQE, all but its owner bit. The payload must be within the queue's capacities.
func PutSend[S SGE](wqe []byte, f SendFormat, s *Send, sges []S, inline []byte) {
	const start = unit
	payload := start + mlx4entry.SendFormat(f).OperandSize(s.Opcode)
	clear(wqe[1:payload])
	s.putOperands(wqe[start:], f)
	size := putPayload(wqe, payload, sges, inline) / unit

	control := abi.At[abi.Mlx4Control](wqe, 0)
	control.OwnerOpcode[mlx4entry.OpcodeOffset] = mlx4entry.SendCode(s.Opcode)
	control.FenceSize = uint8(flagIf(s.Fence, abi.Mlx4Fence)) | uint8(size)
	be.PutUint32(control.SRCRBFlags[:], flagIf(f.Type == ib.XRCInitiator, uint32(s.SRQ)<<8)|
		flagIf(s.Signaled, abi.Mlx4Signaled)|flagIf(s.Solicited, abi.Mlx4Solicited)|
		flagIf(s.Checksum, abi.Mlx4Checksums)|
		flagIf(s.Opcode == ib.BindWindow || s.Opcode == ib.LocalInvalidate, abi.Mlx4StrongOrder))
	switch s.Opcode {
	case ib.SendImmediate, ib.WriteImmediate:
		be.PutUint32(control.Imm[:], s.Immediate)
	case ib.SendInvalidate:
		be.PutUint32(control.Imm[:], uint32(s.Invalidate))
	}
	if f.Type == ib.RawPacket {
		control.SRCRBFlags[3] |= abi.Mlx4Solicited // which here means that no ICRC is wanted
	}
}

func (s *Send) putOperands(segments []byte, f SendFormat) {
	if f.Type == ib.UD {
		s.Datagram.put(abi.At[abi.Mlx4Datagram](segments, 0), f.InfiniBand)
		return
	}
	switch s.Opcode {
	case ib.CompareSwap, ib.FetchAdd:
		operands := abi.At[abi.Mlx4Atomic](segments, abi.Size[abi.Mlx4Remote]())
		be.PutUint64(operands.SwapAdd[:], s.SwapAdd)
		be.PutUint64(operands.Compare[:], s.Compare)
		fallthrough
	case ib.Write, ib.WriteImmediate, ib.Read:
		remote := abi.At[abi.Mlx4Remote](segments, 0)
		be.PutUint64(remote.RAddr[:], s.RemoteAddr)
		be.PutUint32(remote.RKey[:], uint32(s.RKey))
	case ib.BindWindow:
		s.Bind.put(abi.At[abi.Mlx4Bind](segments, 0))
	case ib.LocalInvalidate:
		be.PutUint32(abi.At[abi.Mlx4Invalidate](segments, 0).MemKey[:], uint32(s.Invalidate))
	}
}

// Decode reads the WQE in a slot into a zeroed s, and returns the segments of its payload.
func (s *Send) Decode(wqe []byte, f SendFormat) (payload []byte, err error) {
	var r ib.SendRequest
	payload, err = mlx4entry.SendFormat(f).Decode(&r, wqe)
	*s = Send{
		Opcode: r.Opcode, Signaled: r.Signaled, Solicited: r.Solicited, Fence: r.Fence, Checksum: r.Checksum,
		SRQ: r.SRQ, Immediate: r.Immediate, Invalidate: r.Invalidate,
		RemoteAddr: r.RemoteAddr, RKey: r.RKey, SwapAdd: r.SwapAdd, Compare: r.Compare,
	}
	switch {
	case err != nil:
	case f.Type == UD:
		s.Datagram = datagramOf(r.More(), abi.At[abi.Mlx4Datagram](wqe, unit))
	case f.Type == RawPacket:
		s.Solicited = false
	case s.Opcode == OpBindWindow:
		s.Bind = bindOf(&r.More().Bind, abi.At[abi.Mlx4Bind](wqe, unit))
	}
	return payload, err
}

// Posted reports whether the first byte of a send queue's slot gives the WQE of an index to the device.
func (s Shape) Posted(first byte, index uint32) bool { return first&abi.Mlx4Owner == s.owner(index) }

// Post gives the WQEs from first up to end to the device. It reads in order, so they appear at once.
func (s Shape) Post(ring []byte, first, end uint32) {
	for index := first + 1; index != end; index++ {
		s.Entry(ring, index)[0] = s.owner(index)
	}
	wqe := s.Entry(ring, first)
	store(wqe, uint32(s.owner(first))<<24|uint32(wqe[mlx4entry.OpcodeOffset]))
}

// Unpost makes a send queue empty for a start at index 0. Zeroed memory looks full.
func (s Shape) Unpost(ring []byte) {
	for index := range s.Count {
		s.Entry(ring, index)[0] = abi.Mlx4Owner
	}
}
