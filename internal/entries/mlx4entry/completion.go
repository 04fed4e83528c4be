package mlx4entry

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
)

const (
	// XRCTargetBit is set in the QPN of every XRC target and of no other QP.
	XRCTargetBit = 1 << 23
	// HasGRH is a flag beside a CQE's source QPN.
	HasGRH = 1 << 31

	pathBitsShift = 24
	vlanShift     = 16
)

// CompletionFormat is what the content of a CQE depends on.
type CompletionFormat struct {
	// Count is that of the ring's slots.
	Count      uint32
	InfiniBand bool
	// Timestamps take the place of the SL, the VLAN and the LID.
	Timestamps bool
}

// CQEOf returns the part of a slot that is in use: the second half, if it has 64 bytes.
func CQEOf[T abi.Mlx4CQE | abi.Mlx4ErrorCQE](slot []byte) *T {
	return abi.At[T](slot, len(slot)-abi.Size[T]())
}

// Encode writes the CQE of an index into a zeroed slot.
func (f CompletionFormat) Encode(slot []byte, index uint32, c *ib.Completion, timestamp uint64) {
	operand, source := c.Immediate, uint32(c.SrcQP)
	if c.Opcode == ib.SendInvalidate {
		operand = uint32(c.Invalidated)
	}
	if c.QPN&XRCTargetBit != 0 {
		source = uint32(c.SRQ)
	}
	source = source&low24 | uint32(c.PathBits)<<pathBitsShift
	if c.GRH {
		source |= HasGRH
	}
	cqe := CQEOf[abi.Mlx4CQE](slot)
	receiver := uint32(c.QPN)
	if c.VLAN != 0 {
		receiver |= abi.Mlx4VLANPresent
	}
	be.PutUint32(cqe.VLANMyQPN[:], receiver)
	be.PutUint32(cqe.ImmedRSSInvalid[:], operand)
	be.PutUint32(cqe.GMLPathRQPN[:], source)
	be.PutUint32(cqe.ByteCnt[:], c.Length)
	be.PutUint16(cqe.WQEIndex[:], uint16(c.ID))
	if c.ChecksumOK {
		be.PutUint32(cqe.Status[:], abi.Mlx4ChecksumsOK)
	}
	if f.Timestamps {
		be.PutUint32(cqe.Source[:], uint32(timestamp>>16))
		cqe.TS158, cqe.TS70 = uint8(timestamp>>8), uint8(timestamp)
	} else {
		be.PutUint32(cqe.Source[:], uint32(c.SL)<<SLShift(f.InfiniBand)|uint32(c.VLAN)<<vlanShift|uint32(c.SLID))
	}

	var last uint8
	switch {
	case c.Status != ib.Success:
		failed := CQEOf[abi.Mlx4ErrorCQE](slot)
		last, failed.Syndrome, failed.VendorErr = abi.Mlx4CQEError, syndromes[c.Status], VendorCode(c)
	case c.Receive:
		last, _ = receiveCodes.of(c.Opcode)
	default:
		last = SendCode(c.Opcode)
	}
	if !c.Receive {
		last |= abi.Mlx4CQEIsSend
	}
	if index&f.Count != 0 {
		last |= abi.Mlx4Owner
	}
	cqe.OwnerSROpcode = last
}
