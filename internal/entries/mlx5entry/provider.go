package mlx5entry

import (
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// This file is the provider's end: the inverses of [SendFormat.Decode] and [Encode].

// put returns the next segment, zeroed.
func put[T any](s *segments) *T {
	segment := abi.At[T](s.wqe, s.at)
	clear(abi.Bytes(segment))
	s.at += abi.Size[T]()
	return segment
}

// Put writes a request as the WQE whose first block has an index, and returns its size. wqe must have room for it.
func (f SendFormat) Put(wqe []byte, index uint32, r *ib.SendRequest) (size int) {
	s := segments{wqe: wqe}
	control := put[abi.Mlx5Control](&s)
	switch r.Opcode {
	case ib.Nop:
	case ib.BindWindow, ib.LocalInvalidate:
		be.PutUint32(control.Imm[:], uint32(putUMR(&s, r)))
	default:
		f.putDestination(&s, r)
		putOperands(&s, control, r)
		putPayload(&s, r)
	}
	be.PutUint32(control.OpmodIdxOpcode[:], uint32(uint16(index))<<8|uint32(SendCode(r.Opcode)))
	be.PutUint32(control.QPNDS[:], uint32(f.QPN)<<8|uint32(s.at/Unit))
	control.FmCeSe = flagIf(r.Signaled, abi.Mlx5Signaled) | flagIf(r.Solicited, abi.Mlx5Solicited) |
		flagIf(r.Fence, abi.Mlx5Fence)
	return s.at
}

func flagIf(set bool, flag uint8) uint8 {
	if set {
		return flag
	}
	return 0
}

func (f SendFormat) putDestination(s *segments, r *ib.SendRequest) {
	if f.Type == ib.XRCInitiator {
		be.PutUint32(put[[Unit]byte](s)[:], uint32(r.SRQ))
	}
	if f.Type != ib.UD && f.Type != ib.DCInitiator {
		return
	}
	av, to := put[abi.Mlx5Address](s), r.More()
	a, route := &to.Address, uint32(0)
	if f.Type == ib.UD {
		be.PutUint32(av.Key[:], uint32(to.QKey))
	} else {
		be.PutUint64(av.Key[:], uint64(to.DCKey))
	}
	be.PutUint32(av.DQPDCT[:], abi.Mlx5LongAddress|uint32(to.DestQP)&low24)
	av.StatRateSL = a.SL << 1 & slMask
	if f.InfiniBand {
		av.StatRateSL, av.FlMLID, route = a.SL&slMask, a.PathBits&pathBitsMask, GlobalRoute
		be.PutUint16(av.RLID[:], a.LID)
	}
	// The rates that came later have no code, and so are not enforced.
	const fastestRate = 1<<RateShift - 1 - mlx4entry.RateOffset
	av.StatRateSL |= flagIf(a.Rate != 0 && a.Rate <= fastestRate, (a.Rate+mlx4entry.RateOffset)<<RateShift)
	if a.Global {
		av.RGID, av.HopLimit, av.TClass = a.GID.As16(), a.HopLimit, a.TrafficClass
		be.PutUint32(av.GRHGIDFl[:], route|uint32(a.GIDIndex)<<GIDIndexShift|a.FlowLabel&mlx4entry.FlowMask)
	}
}

func putOperands(s *segments, control *abi.Mlx5Control, r *ib.SendRequest) {
	switch r.Opcode {
	case ib.SendImmediate, ib.WriteImmediate:
		be.PutUint32(control.Imm[:], r.Immediate)
	case ib.SendInvalidate:
		be.PutUint32(control.Imm[:], uint32(r.Invalidate))
	}
	if isSend(r.Opcode) {
		return
	}
	remote := put[abi.Mlx5Remote](s)
	be.PutUint64(remote.RAddr[:], r.RemoteAddr)
	be.PutUint32(remote.RKey[:], uint32(r.RKey))
	if isAtomic(r.Opcode) {
		operands := put[abi.Mlx5Atomic](s)
		be.PutUint64(operands.SwapAdd[:], r.SwapAdd)
		be.PutUint64(operands.Compare[:], r.Compare)
	}
}

func putData(s *segments, sge ib.SGE) {
	data := put[abi.Mlx5Data](s)
	be.PutUint32(data.ByteCount[:], sge.Length)
	be.PutUint32(data.LKey[:], uint32(sge.Key))
	be.PutUint64(data.Addr[:], sge.Addr)
}

func putPayload(s *segments, r *ib.SendRequest) {
	if len(r.Inline) > 0 {
		be.PutUint32(s.wqe[s.at:], abi.Mlx5Inline|uint32(len(r.Inline)))
		copy(s.wqe[s.at+InlineHeader:], r.Inline)
		s.at += inlineSize(len(r.Inline))
	}
	for _, sge := range r.SGEs {
		if sge.Length > 0 {
			putData(s, sge)
		}
	}
}

// putUMR returns the key for the control segment. The device finds the window by its upper 24 bits.
func putUMR(s *segments, r *ib.SendRequest) roce.Key {
	control, context := put[abi.Mlx5UMRControl](s), put[abi.Mlx5KeyContext](s)
	control.Flags = abi.Mlx5UMRInline
	if r.Opcode == ib.LocalInvalidate {
		control.Flags, context.Free = control.Flags|abi.Mlx5UMRCheckQPN, abi.Mlx5KeyFree
		return r.Invalidate
	}
	b := &r.More().Bind
	context.QPNMKey[3] = uint8(b.NewKey)
	if b.Length == 0 {
		context.Free = abi.Mlx5KeyFree
		return b.NewKey
	}
	for _, right := range keyRights {
		context.AccessFlags |= flagIf(b.Access&right.access != 0, right.flag)
	}
	if b.Access&ib.ZeroBased == 0 {
		be.PutUint64(context.StartAddr[:], b.Addr)
	}
	be.PutUint64(context.Len[:], b.Length)
	putData(s, ib.SGE{Addr: b.Addr, Length: uint32(b.Length), Key: b.Region})
	put[[abi.Mlx5Block - Unit]byte](s)
	return b.NewKey
}

// Ready reports whether the last byte of a slot shows a CQE with an owner bit.
func Ready(last, owner uint8) bool {
	return last>>OpcodeShift != abi.Mlx5CQEInvalid && last&abi.Mlx5Owner == owner
}

// Completion is a CQE. Its ID has 16 bits, and every UMR shows as a bind.
type Completion struct {
	ib.Completion
	User        uint32
	Timestamp   uint64
	VendorError uint8
}

// CompletionOf reads a slot that is ready, and holds no resize mark.
func CompletionOf(slot []byte) (c Completion) {
	cqe := CQEOf[abi.Mlx5CQE](slot)
	code, source := cqe.OpOwn>>OpcodeShift, be.Uint32(cqe.FlagsRQPN[:])
	c.User, c.ID = be.Uint32(cqe.SRQNUIdx[:]), uint64(be.Uint16(cqe.WQECounter[:]))
	c.QPN = roce.QPN(be.Uint32(cqe.SopDropQPN[:]) & low24)
	c.Receive = code != abi.Mlx5CQESend && code != abi.Mlx5CQESendError
	if !c.Receive {
		c.Opcode, _ = SendOpcode(cqe.SopDropQPN[0])
	}
	if code == abi.Mlx5CQESendError || code == abi.Mlx5CQEReceiveError {
		failed := CQEOf[abi.Mlx5ErrorCQE](slot)
		c.Status, c.VendorError = mlx4entry.StatusOf(failed.Syndrome), failed.VendorErrSynd
		return c
	}
	c.Length, c.Timestamp = be.Uint32(cqe.ByteCnt[:]), be.Uint64(cqe.Timestamp[:])
	if !c.Receive {
		return c
	}
	c.Opcode, c.Solicited = ib.Opcode(slices.Index(receiveCodes[:], code)), cqe.OpOwn&solicited != 0
	c.SrcQP, c.GRH, c.SL = roce.QPN(source&low24), source&HasGRH != 0, uint8(source>>SLShift)&slMask
	c.SLID, c.PathBits = be.Uint16(cqe.SLID[:]), cqe.MLPath
	if operand := be.Uint32(cqe.ImmInvalPKey[:]); c.Opcode == ib.SendInvalidate {
		c.Invalidated = roce.Key(operand)
	} else {
		c.Immediate = operand
	}
	return c
}
