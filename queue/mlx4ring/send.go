package mlx4ring

import (
	"errors"
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	sizeMask = abi.Mlx4Fence - 1
	// opcodeOffset is that of the low byte of a WQE's first word. The owner bit is in the high byte.
	opcodeOffset = 3
)

// opcodes is one direction of a mapping between a device's codes and the verbs'.
type opcodes[From, To ~uint8] [abi.Mlx4OpcodeMask + 1]struct {
	code  To
	known bool
}

func (o *opcodes[From, To]) of(from From) (To, bool) {
	entry := o[from&abi.Mlx4OpcodeMask]
	return entry.code, entry.known
}

func bothWays(pairs map[ib.Opcode]uint8) (toDevice opcodes[ib.Opcode, uint8], toVerbs opcodes[uint8, ib.Opcode]) {
	for opcode, code := range pairs {
		toDevice[opcode].code, toDevice[opcode].known = code, true
		toVerbs[code].code, toVerbs[code].known = opcode, true
	}
	return toDevice, toVerbs
}

var sendCodes, sendOpcodes = bothWays(map[ib.Opcode]uint8{
	ib.Send: abi.Mlx4OpSend, ib.SendImmediate: abi.Mlx4OpSendImmediate, ib.SendInvalidate: abi.Mlx4OpSendInvalidate,
	ib.Write: abi.Mlx4OpWrite, ib.WriteImmediate: abi.Mlx4OpWriteImmediate, ib.Read: abi.Mlx4OpRead,
	ib.CompareSwap: abi.Mlx4OpCompareSwap, ib.FetchAdd: abi.Mlx4OpFetchAdd,
	ib.BindWindow: abi.Mlx4OpBindWindow, ib.LocalInvalidate: abi.Mlx4OpLocalInvalidate,
})

// SendFormat is what the layout of a send WQE depends on, beside its opcode.
type SendFormat struct {
	Type       ib.QPType
	InfiniBand bool
}

// Send is a send WQE without its payload. Only the operands of its opcode have meaning.
type Send struct {
	Opcode                     ib.Opcode
	Signaled, Solicited, Fence bool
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

// operandSize returns the size of the segments between the control segment and the payload.
func (f SendFormat) operandSize(opcode ib.Opcode) int {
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

func flagIf(set bool, flag uint32) uint32 {
	if set {
		return flag
	}
	return 0
}

// PutSend writes a WQE, all but its owner bit. The payload must be within the queue's capacities.
func PutSend[S SGE](wqe []byte, f SendFormat, s *Send, sges []S, inline []byte) {
	const start = unit
	payload := start + f.operandSize(s.Opcode)
	clear(wqe[1:payload])
	s.putOperands(wqe[start:], f)
	size := putPayload(wqe, payload, sges, inline) / unit

	control := abi.At[abi.Mlx4Control](wqe, 0)
	control.OwnerOpcode[opcodeOffset], _ = sendCodes.of(s.Opcode)
	control.FenceSize = uint8(flagIf(s.Fence, abi.Mlx4Fence)) | uint8(size)
	be.PutUint32(control.SRCRBFlags[:], flagIf(f.Type == ib.XRCInitiator, uint32(s.SRQ)<<8)|
		flagIf(s.Signaled, abi.Mlx4Signaled)|flagIf(s.Solicited, abi.Mlx4Solicited)|
		flagIf(s.Opcode == ib.BindWindow || s.Opcode == ib.LocalInvalidate, abi.Mlx4StrongOrder))
	switch s.Opcode {
	case ib.SendImmediate, ib.WriteImmediate:
		be.PutUint32(control.Imm[:], s.Immediate)
	case ib.SendInvalidate:
		be.PutUint32(control.Imm[:], uint32(s.Invalidate))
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

var errNoSize = errors.New("its size field is 0")

// Decode reads the WQE in a slot into a zeroed s, and returns the segments of its payload.
func (s *Send) Decode(wqe []byte, f SendFormat) (payload []byte, err error) {
	control := abi.At[abi.Mlx4Control](wqe, 0)
	code := control.OwnerOpcode[opcodeOffset] & abi.Mlx4OpcodeMask
	opcode, known := sendOpcodes.of(code)
	if !known {
		s.Opcode = ib.Send
		return nil, fmt.Errorf("its opcode %#x is not one that the device has", code)
	}
	flags := be.Uint32(control.SRCRBFlags[:])
	s.Opcode, s.Signaled, s.Solicited = opcode, flags&abi.Mlx4Signaled != 0, flags&abi.Mlx4Solicited != 0
	s.Fence = control.FenceSize&abi.Mlx4Fence != 0
	if f.Type == ib.XRCInitiator {
		s.SRQ = roce.SRQN(flags >> 8)
	}
	switch opcode {
	case ib.SendImmediate, ib.WriteImmediate:
		s.Immediate = be.Uint32(control.Imm[:])
	case ib.SendInvalidate:
		s.Invalidate = roce.Key(be.Uint32(control.Imm[:]))
	}

	size, start := unit*int(control.FenceSize&sizeMask), unit+f.operandSize(opcode)
	// Providers promise all of the widest slot, whose size then overflows into the fence bit.
	if size == 0 && s.Fence && len(wqe) == MaxSendStride {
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
	s.decodeOperands(wqe[unit:], f)
	return wqe[start:size], nil
}

func (s *Send) decodeOperands(segments []byte, f SendFormat) {
	if f.Type == ib.UD {
		s.Datagram.decode(abi.At[abi.Mlx4Datagram](segments, 0), f.InfiniBand)
		return
	}
	switch s.Opcode {
	case ib.CompareSwap, ib.FetchAdd:
		operands := abi.At[abi.Mlx4Atomic](segments, abi.Size[abi.Mlx4Remote]())
		s.SwapAdd, s.Compare = be.Uint64(operands.SwapAdd[:]), be.Uint64(operands.Compare[:])
		fallthrough
	case ib.Write, ib.WriteImmediate, ib.Read:
		remote := abi.At[abi.Mlx4Remote](segments, 0)
		s.RemoteAddr, s.RKey = be.Uint64(remote.RAddr[:]), roce.Key(be.Uint32(remote.RKey[:]))
	case ib.BindWindow:
		s.Bind.decode(abi.At[abi.Mlx4Bind](segments, 0))
	case ib.LocalInvalidate:
		s.Invalidate = roce.Key(be.Uint32(abi.At[abi.Mlx4Invalidate](segments, 0).MemKey[:]))
	}
}

// Posted reports whether the first byte of a send queue's slot gives the WQE of an index to the device.
func (s Shape) Posted(first byte, index uint32) bool { return first&abi.Mlx4Owner == s.owner(index) }

// Post gives the WQEs from first up to end to the device. It reads in order, so they appear at once.
func (s Shape) Post(ring []byte, first, end uint32) {
	for index := first + 1; index != end; index++ {
		s.Entry(ring, index)[0] = s.owner(index)
	}
	wqe := s.Entry(ring, first)
	store(wqe, uint32(s.owner(first))<<24|uint32(wqe[opcodeOffset]))
}

// Unpost makes a send queue empty for a start at index 0. Zeroed memory looks full.
func (s Shape) Unpost(ring []byte) {
	for index := range s.Count {
		s.Entry(ring, index)[0] = abi.Mlx4Owner
	}
}
