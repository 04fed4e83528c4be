package mlx4ring

import (
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// XRCTargetBit is set in the QPN of every XRC target and of no other QP.
	XRCTargetBit roce.QPN = 1 << 23
	// TimestampMask holds the bits of the clock that fit a CQE.
	TimestampMask = 1<<48 - 1

	hasGRH = 1 << 31
	// unwritten fills the slots that have never held a CQE, as Linux does. It is no opcode.
	unwritten = 0x4c
)

var receiveCodes, receiveOpcodes = bothWays(map[ib.Opcode]uint8{
	ib.Send: abi.Mlx4RecvSend, ib.SendImmediate: abi.Mlx4RecvSendImmediate,
	ib.SendInvalidate: abi.Mlx4RecvSendInvalidate, ib.WriteImmediate: abi.Mlx4RecvWriteImmediate,
})

// syndromes holds 0, which providers take for a general error, where a status has none.
var syndromes = [ib.NumStatuses]uint8{
	ib.LocalLengthError: abi.Mlx4LocalLength, ib.LocalQPError: abi.Mlx4LocalQP, ib.LocalProtectionError: abi.Mlx4LocalProtection,
	ib.Flushed: abi.Mlx4Flushed, ib.BindError: abi.Mlx4BindError, ib.BadResponse: abi.Mlx4BadResponse,
	ib.LocalAccessError: abi.Mlx4LocalAccess, ib.RemoteInvalidRequest: abi.Mlx4RemoteInvalid,
	ib.RemoteAccessError: abi.Mlx4RemoteAccess, ib.RemoteOperationError: abi.Mlx4RemoteOperation,
	ib.RetryExceeded: abi.Mlx4RetryExceeded, ib.RNRRetryExceeded: abi.Mlx4RNRRetryExceeded, ib.RemoteAborted: abi.Mlx4RemoteAborted,
}

// Completions is the geometry and format of a completion queue.
type Completions struct {
	Shape
	InfiniBand bool
	// Timestamps take the place of the SL and the LID.
	Timestamps bool
}

// Completion is a CQE.
type Completion struct {
	QPN    roce.QPN
	Status ib.Status
	// Opcode is the request's; for a receive, the sender's. An error has none.
	Opcode  ib.Opcode
	Receive bool
	// Index runs free for sends, and is the slot for receives of a shared queue.
	Index  uint16
	Length uint32
	// Immediate is the key of a send with invalidate.
	Immediate uint32
	// Source is the sender's QPN, or, if QPN is that of an XRC target, the number of the SRQ.
	Source    uint32
	GRH       bool
	SL        uint8
	SLID      uint16
	Timestamp uint64
}

// cqeOf returns the part of a slot that is in use: the second half, if it has 64 bytes.
func cqeOf[T abi.Mlx4CQE | abi.Mlx4ErrorCQE](slot []byte) *T {
	return abi.At[T](slot, len(slot)-abi.Size[T]())
}

// OwnerOffset returns where a slot has its owner bit.
func (q *Completions) OwnerOffset() int { return int(q.Stride) - 1 }

// Put writes the CQE of an index into a zeroed slot.
func (q *Completions) Put(slot []byte, index uint32, c *Completion) {
	cqe := cqeOf[abi.Mlx4CQE](slot)
	be.PutUint32(cqe.VLANMyQPN[:], uint32(c.QPN))
	be.PutUint32(cqe.ImmedRSSInvalid[:], c.Immediate)
	be.PutUint32(cqe.GMLPathRQPN[:], flagIf(c.GRH, hasGRH)|c.Source&low24)
	be.PutUint32(cqe.ByteCnt[:], c.Length)
	be.PutUint16(cqe.WQEIndex[:], c.Index)
	if q.Timestamps {
		be.PutUint32(cqe.Source[:], uint32(c.Timestamp>>16))
		cqe.TS158, cqe.TS70 = uint8(c.Timestamp>>8), uint8(c.Timestamp)
	} else {
		be.PutUint32(cqe.Source[:], uint32(c.SL)<<slShift(q.InfiniBand)|uint32(c.SLID))
	}
	var code uint8
	switch {
	case c.Status != ib.Success:
		code, cqeOf[abi.Mlx4ErrorCQE](slot).Syndrome = abi.Mlx4CQEError, syndromes[c.Status]
	case c.Receive:
		code, _ = receiveCodes.of(c.Opcode)
	default:
		code, _ = sendCodes.of(c.Opcode)
	}
	cqe.OwnerSROpcode = q.owner(index) | uint8(flagIf(!c.Receive, abi.Mlx4CQEIsSend)) | code
}

// PutResizeMark writes, into a zeroed slot, the entry that ends a ring after a resize.
func (q *Completions) PutResizeMark(slot []byte, index uint32) {
	slot[q.OwnerOffset()] = q.owner(index) | abi.Mlx4CQEResize
}

// Vacant returns the byte that fills a slot so that the CQE of an index is not yet there.
func (q *Completions) Vacant(index uint32) byte { return q.owner(index) ^ abi.Mlx4Owner | unwritten }

// Ready reports whether the device has written the CQE of an index.
func (q *Completions) Ready(ring []byte, index uint32) bool {
	return uint8(load(q.Entry(ring, index)[q.Stride-4:]))&abi.Mlx4Owner == q.owner(index)
}

// Get reads the CQE of an index, once it is ready.
func (q *Completions) Get(ring []byte, index uint32) Completion {
	slot := q.Entry(ring, index)
	cqe := cqeOf[abi.Mlx4CQE](slot)
	sender, source := be.Uint32(cqe.GMLPathRQPN[:]), be.Uint32(cqe.Source[:])
	c := Completion{
		QPN: roce.QPN(be.Uint32(cqe.VLANMyQPN[:]) & low24), Receive: cqe.OwnerSROpcode&abi.Mlx4CQEIsSend == 0,
		Index: be.Uint16(cqe.WQEIndex[:]), Length: be.Uint32(cqe.ByteCnt[:]), Immediate: be.Uint32(cqe.ImmedRSSInvalid[:]),
		Source: sender & low24, GRH: sender&hasGRH != 0,
	}
	if q.Timestamps {
		c.Timestamp = uint64(source)<<16 | uint64(cqe.TS158)<<8 | uint64(cqe.TS70)
	} else {
		c.SL, c.SLID = uint8(source>>slShift(q.InfiniBand)), uint16(source)
	}
	switch code := cqe.OwnerSROpcode & abi.Mlx4OpcodeMask; {
	case code == abi.Mlx4CQEError:
		c.Status = ib.GeneralError
		if status := slices.Index(syndromes[:], cqeOf[abi.Mlx4ErrorCQE](slot).Syndrome); status > 0 {
			c.Status = ib.Status(status)
		}
	case c.Receive:
		c.Opcode, _ = receiveOpcodes.of(code)
	default:
		c.Opcode, _ = sendOpcodes.of(code)
	}
	return c
}

// Move makes the CQE in a slot, of this ring or of its forerunner, the one of another index.
func (q *Completions) Move(ring []byte, index uint32, from []byte) {
	slot, last := q.Entry(ring, index), q.OwnerOffset()
	copy(slot, from)
	slot[last] = from[last]&^abi.Mlx4Owner | q.owner(index)
}

// IsResizeMark reports whether a slot holds the entry that ends a ring after a resize.
func (q *Completions) IsResizeMark(slot []byte) bool {
	return slot[q.OwnerOffset()]&abi.Mlx4OpcodeMask == abi.Mlx4CQEResize
}
