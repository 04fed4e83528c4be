package mlx4entry

import (
	"errors"
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// MaxSendStride is the size of the widest slot of a send queue.
	MaxSendStride = 1024
	// OpcodeOffset is that of the low byte of a WQE's first word. The owner bit is in the high byte.
	OpcodeOffset = 3

	// unit is the size of the control segment, and what its size field counts.
	unit     = 16
	sizeMask = abi.Mlx4Fence - 1
)

// SendFormat is what the layout of a send WQE depends on, beside its opcode.
type SendFormat struct {
	Type       ib.QPType
	InfiniBand bool
}

// OperandSize returns the size of the segments between the control segment and the payload.
func (f SendFormat) OperandSize(opcode ib.Opcode) int {
	if f.Type == ib.UD {
		return abi.Size[abi.Mlx4Datagram]()
	}
	switch opcode {
	case ib.Write, ib.WriteImmediate, ib.Read:
		return abi.Size[abi.Mlx4Remote]()
	case ib.CompareSwap, ib.FetchAdd:
		return abi.Size[abi.Mlx4Remote]() + abi.Size[abi.Mlx4Atomic]()
	case ib.BindWindow:
		return abi.Size[abi.Mlx4Bind]()
	case ib.LocalInvalidate:
		return abi.Size[abi.Mlx4Invalidate]()
	}
	return 0
}

var errNoSize = errors.New("its size field is 0")

// Decode reads the WQE in a slot into a zeroed r, and returns the segments of its payload.
func (f SendFormat) Decode(r *ib.SendRequest, wqe []byte) (payload []byte, err error) {
	control := abi.At[abi.Mlx4Control](wqe, 0)
	code := control.OwnerOpcode[OpcodeOffset] & abi.Mlx4OpcodeMask
	opcode, known := sendOpcodes.of(code)
	if !known {
		r.Opcode = ib.Send
		return nil, fmt.Errorf("its opcode %#x is not one that the device has", code)
	}
	flags := be.Uint32(control.SRCRBFlags[:])
	r.Opcode, r.Signaled, r.Solicited = opcode, flags&abi.Mlx4Signaled != 0, flags&abi.Mlx4Solicited != 0
	r.Checksum = flags&abi.Mlx4Checksums != 0
	r.Fence = control.FenceSize&abi.Mlx4Fence != 0
	if f.Type == ib.XRCInitiator {
		r.SRQ = roce.SRQN(flags >> 8)
	}
	switch opcode {
	case ib.SendImmediate, ib.WriteImmediate:
		r.Immediate = be.Uint32(control.Imm[:])
	case ib.SendInvalidate:
		r.Invalidate = roce.Key(be.Uint32(control.Imm[:]))
	}

	size, start := unit*int(control.FenceSize&sizeMask), unit+f.OperandSize(opcode)
	// Providers promise all of the widest slot, whose size then overflows into the fence bit.
	if size == 0 && r.Fence && len(wqe) == MaxSendStride {
		size = MaxSendStride
	}
	switch {
	case size == 0:
		return nil, errNoSize
	case size > len(wqe):
		return nil, fmt.Errorf("its size of %d bytes exceeds the queue's stride of %d", size, len(wqe))
	case size < start:
		return nil, fmt.Errorf("its size of %d bytes leaves no room for the operands, which end at %d", size, start)
	}
	f.decodeOperands(r, wqe[unit:])
	return wqe[start:size], nil
}

func (f SendFormat) decodeOperands(r *ib.SendRequest, segments []byte) {
	if f.Type == ib.UD {
		decodeDatagram(r.More(), abi.At[abi.Mlx4Datagram](segments, 0), f.InfiniBand)
		return
	}
	switch r.Opcode {
	case ib.CompareSwap, ib.FetchAdd:
		operands := abi.At[abi.Mlx4Atomic](segments, abi.Size[abi.Mlx4Remote]())
		r.SwapAdd, r.Compare = be.Uint64(operands.SwapAdd[:]), be.Uint64(operands.Compare[:])
		fallthrough
	case ib.Write, ib.WriteImmediate, ib.Read:
		remote := abi.At[abi.Mlx4Remote](segments, 0)
		r.RemoteAddr, r.RKey = be.Uint64(remote.RAddr[:]), roce.Key(be.Uint32(remote.RKey[:]))
	case ib.BindWindow:
		decodeBind(&r.More().Bind, abi.At[abi.Mlx4Bind](segments, 0))
	case ib.LocalInvalidate:
		r.Invalidate = roce.Key(be.Uint32(abi.At[abi.Mlx4Invalidate](segments, 0).MemKey[:]))
	}
}
