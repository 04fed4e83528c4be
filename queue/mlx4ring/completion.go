package mlx4ring

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// XRCTargetBit is set in the QPN of every XRC target and of no other QP.
	XRCTargetBit roce.QPN = mlx4entry.XRCTargetBit
	// TimestampMask holds the bits of the clock that fit a CQE.
	TimestampMask = 1<<48 - 1

	// unwritten fills the slots that have never held a CQE, as Linux does. It is no opcode.
	unwritten = 0x4c
)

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
	Status Status
	// Opcode is the request's; for a receive, the sender's. An error has none.
	Opcode  Opcode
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
	// ChecksumOK says that a frame or a datagram is TCP or UDP over IPv4, with no wrong checksum.
	ChecksumOK bool
	// VendorError comes with a Status other than success.
	VendorError uint8
	// VLAN is that of what was received, or 0. A timestamp takes its place.
	VLAN roce.VLAN
}

// OwnerOffset returns where a slot has its owner bit.
func (q *Completions) OwnerOffset() int { return int(q.Stride) - 1 }

// Put writes the CQE of an index into a zeroed slot.
func (q *Completions) Put(slot []byte, index uint32, c *Completion) {
	format := mlx4entry.CompletionFormat{Count: q.Count, InfiniBand: q.InfiniBand, Timestamps: q.Timestamps}
	format.Encode(slot, index, &ib.Completion{
		ID: uint64(c.Index), QPN: c.QPN, Status: c.Status, Opcode: c.Opcode, Receive: c.Receive, Length: c.Length,
		Immediate: c.Immediate, Invalidated: roce.Key(c.Immediate), SrcQP: roce.QPN(c.Source), SRQ: roce.SRQN(c.Source),
		GRH: c.GRH, SL: c.SL, SLID: c.SLID, ChecksumOK: c.ChecksumOK, VLAN: c.VLAN,
	}, c.Timestamp)
	if c.Status != ib.Success {
		mlx4entry.CQEOf[abi.Mlx4ErrorCQE](slot).VendorErr = c.VendorError
	}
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
	cqe := mlx4entry.CQEOf[abi.Mlx4CQE](slot)
	sender, source := be.Uint32(cqe.GMLPathRQPN[:]), be.Uint32(cqe.Source[:])
	c := Completion{
		QPN: roce.QPN(be.Uint32(cqe.VLANMyQPN[:]) & low24), Receive: cqe.OwnerSROpcode&abi.Mlx4CQEIsSend == 0,
		Index: be.Uint16(cqe.WQEIndex[:]), Length: be.Uint32(cqe.ByteCnt[:]),
		Immediate: be.Uint32(cqe.ImmedRSSInvalid[:]),
		Source:    sender & low24, GRH: sender&mlx4entry.HasGRH != 0,
		ChecksumOK: be.Uint32(cqe.Status[:])&abi.Mlx4ChecksumsOK == abi.Mlx4ChecksumsOK,
	}
	if q.Timestamps {
		c.Timestamp = uint64(source)<<16 | uint64(cqe.TS158)<<8 | uint64(cqe.TS70)
	} else {
		c.SL, c.SLID = uint8(source>>mlx4entry.SLShift(q.InfiniBand)), uint16(source)
		if be.Uint32(cqe.VLANMyQPN[:])&abi.Mlx4VLANPresent != 0 {
			c.VLAN = roce.Tag(source >> 16).VLAN()
		}
	}
	switch code := cqe.OwnerSROpcode & abi.Mlx4OpcodeMask; {
	case code == abi.Mlx4CQEError:
		failed := mlx4entry.CQEOf[abi.Mlx4ErrorCQE](slot)
		c.Status, c.VendorError = mlx4entry.StatusOf(failed.Syndrome), failed.VendorErr
	case c.Receive:
		c.Opcode = mlx4entry.ReceiveOpcode(code)
	default:
		c.Opcode, _ = mlx4entry.SendOpcode(code)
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
