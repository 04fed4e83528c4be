// Package mlx5entry is the device's side of the queue entries of ConnectX-5 and its
// successors: it decodes send WQEs into the daemon's work requests, and encodes its
// completions. People build these WQEs by hand, so an error names the segment and
// the field as <infiniband/mlx5dv.h> does.
package mlx5entry

import (
	"encoding/binary"
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

var be = binary.BigEndian

const (
	// Unit is what the size field of a control segment counts. Every segment fills whole units.
	Unit = 16
	// MaxSendSize is that of the longest send WQE.
	MaxSendSize = 1024
	// InlineHeader is the size of the length that precedes inline data.
	InlineHeader = 4

	low24 = 1<<24 - 1
	// fenceModes holds those that wait for earlier requests. The small fence waits only for binds, as all do here.
	fenceModes = abi.Mlx5Fence | abi.Mlx5SmallFence<<1
)

var sendCodes = [...]uint8{
	ib.Send: abi.Mlx5OpSend, ib.SendImmediate: abi.Mlx5OpSendImmediate, ib.SendInvalidate: abi.Mlx5OpSendInvalidate,
	ib.Write: abi.Mlx5OpWrite, ib.WriteImmediate: abi.Mlx5OpWriteImmediate, ib.Read: abi.Mlx5OpRead,
	ib.CompareSwap: abi.Mlx5OpCompareSwap, ib.FetchAdd: abi.Mlx5OpFetchAdd,
	ib.BindWindow: abi.Mlx5OpUMR, ib.LocalInvalidate: abi.Mlx5OpUMR, ib.Nop: abi.Mlx5OpNop,
}

// SendCode returns the device's code for an operation that it has, in a WQE and in its CQE.
func SendCode(opcode ib.Opcode) uint8 { return sendCodes[opcode] }

// SendOpcode is the inverse of [SendCode]. It takes every UMR for a bind.
func SendOpcode(code uint8) (opcode ib.Opcode, known bool) {
	switch code {
	case abi.Mlx5OpSend:
		return ib.Send, true
	case abi.Mlx5OpSendImmediate:
		return ib.SendImmediate, true
	case abi.Mlx5OpSendInvalidate:
		return ib.SendInvalidate, true
	case abi.Mlx5OpWrite:
		return ib.Write, true
	case abi.Mlx5OpWriteImmediate:
		return ib.WriteImmediate, true
	case abi.Mlx5OpRead:
		return ib.Read, true
	case abi.Mlx5OpCompareSwap:
		return ib.CompareSwap, true
	case abi.Mlx5OpFetchAdd:
		return ib.FetchAdd, true
	case abi.Mlx5OpUMR:
		return ib.BindWindow, true
	case abi.Mlx5OpNop:
		return ib.Nop, true
	}
	return ib.Send, false
}

func isSend(o ib.Opcode) bool { return o == ib.Send || o == ib.SendImmediate || o == ib.SendInvalidate }

func isAtomic(o ib.Opcode) bool { return o == ib.CompareSwap || o == ib.FetchAdd }

// inlineSize returns that of a segment with a length of inline data.
func inlineSize(length int) int { return (InlineHeader + length + Unit - 1) &^ (Unit - 1) }

// malformed says what is wrong with the segment at an offset of a WQE.
func malformed(segment string, offset int, format string, args ...any) error {
	return fmt.Errorf("%s segment at byte %d: %s", segment, offset, fmt.Sprintf(format, args...))
}

func badControl(format string, args ...any) error { return malformed("control", 0, format, args...) }

// SendSize returns the bytes of the WQE that starts with a block.
func SendSize(block []byte) (int, error) {
	units := int(abi.At[abi.Mlx5Control](block, 0).QPNDS[3])
	if units == 0 || units*Unit > MaxSendSize {
		return 0, badControl("ds is %d, and must count the WQE's units of %d bytes, from 1 to %d",
			units, Unit, MaxSendSize/Unit)
	}
	return units * Unit, nil
}

// Blocks returns how many blocks of a send queue a WQE of a size fills.
func Blocks(size int) uint32 { return uint32(size+abi.Mlx5Block-1) / abi.Mlx5Block }

// SendFormat is what the content of a send WQE depends on, beside its opcode.
type SendFormat struct {
	QPN        roce.QPN
	Type       ib.QPType
	InfiniBand bool
}

// segments walks through a WQE.
type segments struct {
	wqe []byte
	at  int
}

// take returns the next segment.
func (s *segments) take(name string, size int) ([]byte, error) {
	if s.at+size > len(s.wqe) {
		return nil, malformed(name, s.at, "it needs %d bytes, and the control segment's ds of %d leaves it %d",
			size, len(s.wqe)/Unit, len(s.wqe)-s.at)
	}
	s.at += size
	return s.wqe[s.at-size : s.at], nil
}

func take[T any](s *segments, name string) (*T, error) {
	segment, err := s.take(name, abi.Size[T]())
	if err != nil {
		return nil, err
	}
	return abi.At[T](segment, 0), nil
}

// Decode reads a WQE of the length that [SendSize] gave into a zeroed r. index is that of its first block.
func (f SendFormat) Decode(r *ib.SendRequest, wqe []byte, index uint32) error {
	control := abi.At[abi.Mlx5Control](wqe, 0)
	if err := f.decodeControl(r, control, index); err != nil {
		return err
	}
	s := segments{wqe, Unit}
	switch r.Opcode {
	case ib.Nop:
		return nil
	case ib.BindWindow:
		return decodeUMR(r, &s, roce.Key(be.Uint32(control.Imm[:])))
	}
	if err := f.decodeDestination(r, &s); err != nil {
		return err
	}
	// The transport refuses the operation itself, where the QP's type lacks it.
	if err := decodeOperands(r, &s); err != nil {
		return err
	}
	return decodePayload(r, &s)
}

func (f SendFormat) decodeControl(r *ib.SendRequest, control *abi.Mlx5Control, index uint32) error {
	modifier, code := control.OpmodIdxOpcode[0], control.OpmodIdxOpcode[3]
	stated, qpn := be.Uint16(control.OpmodIdxOpcode[1:]), roce.QPN(be.Uint32(control.QPNDS[:])>>8)
	opcode, known := SendOpcode(code)
	r.Opcode = opcode
	switch {
	case stated != uint16(index):
		return badControl("the WQE index is %d, and must be %d, the count of the 64-byte blocks before it",
			stated, uint16(index))
	case qpn != f.QPN:
		return badControl("qpn is %#x, and the send queue is that of QP %#x", qpn, f.QPN)
	case code == abi.Mlx5OpMaskedCompareSwap || code == abi.Mlx5OpMaskedFetchAdd:
		return badControl("opcode %#x is a masked atomic, which the device does not offer", code)
	case !known:
		return badControl("opcode %#x is not one that the device has", code)
	case modifier != 0:
		return badControl("opmod is %#x, and opcode %#x takes none", modifier, code)
	}
	flags := control.FmCeSe
	r.Signaled, r.Solicited, r.Fence = flags&abi.Mlx5Signaled != 0, flags&abi.Mlx5Solicited != 0, flags&fenceModes != 0
	switch opcode {
	case ib.SendImmediate, ib.WriteImmediate:
		r.Immediate = be.Uint32(control.Imm[:])
	case ib.SendInvalidate:
		r.Invalidate = roce.Key(be.Uint32(control.Imm[:]))
	}
	return nil
}

func decodeOperands(r *ib.SendRequest, s *segments) error {
	if isSend(r.Opcode) {
		return nil
	}
	remote, err := take[abi.Mlx5Remote](s, "remote address")
	if err != nil {
		return err
	}
	r.RemoteAddr, r.RKey = be.Uint64(remote.RAddr[:]), roce.Key(be.Uint32(remote.RKey[:]))
	if !isAtomic(r.Opcode) {
		return nil
	}
	operands, err := take[abi.Mlx5Atomic](s, "atomic")
	if err == nil {
		r.SwapAdd, r.Compare = be.Uint64(operands.SwapAdd[:]), be.Uint64(operands.Compare[:])
	}
	return err
}

func decodePayload(r *ib.SendRequest, s *segments) error {
	for s.at < len(s.wqe) {
		data := abi.At[abi.Mlx5Data](s.wqe, s.at)
		length := be.Uint32(data.ByteCount[:])
		if length&abi.Mlx5Inline == 0 {
			r.SGEs = append(r.SGEs, ib.SGE{
				Addr: be.Uint64(data.Addr[:]), Length: length, Key: roce.Key(be.Uint32(data.LKey[:])),
			})
			s.at += Unit
			continue
		}
		length &^= abi.Mlx5Inline
		switch room := len(s.wqe) - s.at - InlineHeader; {
		case length > uint32(room):
			return malformed("inline", s.at, "byte_count is %d, and the control segment's ds of %d leaves room for %d",
				length, len(s.wqe)/Unit, room)
		case length > 0 && len(r.SGEs) > 0:
			return malformed("inline", s.at, "it follows a data segment, and inline bytes must come first")
		case length > 0 && (r.Opcode == ib.Read || isAtomic(r.Opcode)):
			return malformed("inline", s.at, "the response to this %v needs a data segment to go to", r.Opcode)
		}
		r.Inline = append(r.Inline, s.wqe[s.at+InlineHeader:][:length]...)
		s.at += inlineSize(int(length))
	}
	return nil
}
