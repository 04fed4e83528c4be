package mlx5entry

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
)

// The fields of a CQE.
const (
	// HasGRH and the SL lie above the source QPN.
	HasGRH  = 1 << 28
	SLShift = 24
	// SendCodeShift is the place of a send's own opcode, above its QPN.
	SendCodeShift = 24
	// OpcodeShift is the place of the CQE's opcode in its last byte.
	OpcodeShift = 4

	solicited = 1 << 1
	// abortedByInitiator is the vendor's code for a message that its DC initiator has left unfinished.
	abortedByInitiator = 0x99
)

var receiveCodes = [...]uint8{
	ib.Send: abi.Mlx5RecvSend, ib.SendImmediate: abi.Mlx5RecvSendImmediate,
	ib.SendInvalidate: abi.Mlx5RecvSendInvalidate, ib.WriteImmediate: abi.Mlx5RecvWriteImmediate,
}

// CQEOf returns the part of a slot that is in use: the second half, if it has 128 bytes.
func CQEOf[T abi.Mlx5CQE | abi.Mlx5ErrorCQE](slot []byte) *T {
	return abi.At[T](slot, len(slot)-abi.Size[T]())
}

// Owner returns the owner bit that makes the CQE of an index valid in a ring of count slots.
func Owner(index, count uint32) uint8 {
	if index&count != 0 {
		return abi.Mlx5Owner
	}
	return 0
}

// Encode writes a CQE into a zeroed slot. user is the index by which the provider finds the queue.
func Encode(slot []byte, owner uint8, c *ib.Completion, user uint32, timestamp uint64) {
	cqe, queue := CQEOf[abi.Mlx5CQE](slot), uint32(c.QPN)
	if !c.Receive {
		queue |= uint32(SendCode(c.Opcode)) << SendCodeShift
	}
	be.PutUint32(cqe.SRQNUIdx[:], user)
	be.PutUint32(cqe.SopDropQPN[:], queue)
	be.PutUint16(cqe.WQECounter[:], uint16(c.ID))
	if c.Status != ib.Success {
		cqe.OpOwn = encodeFailure(CQEOf[abi.Mlx5ErrorCQE](slot), c)<<OpcodeShift | owner
		return
	}
	be.PutUint32(cqe.ByteCnt[:], c.Length)
	be.PutUint64(cqe.Timestamp[:], timestamp)
	cqe.OpOwn = abi.Mlx5CQESend<<OpcodeShift | owner
	if c.Receive {
		cqe.OpOwn = receiveCodes[c.Opcode]<<OpcodeShift | owner
		encodeArrival(cqe, c)
	}
}

func encodeFailure(cqe *abi.Mlx5ErrorCQE, c *ib.Completion) (code uint8) {
	cqe.Syndrome, cqe.VendorErrSynd = mlx4entry.Syndrome(c.Status), mlx4entry.VendorCode(c)
	if !c.Receive {
		return abi.Mlx5CQESendError
	}
	if c.Status == ib.RemoteAborted {
		cqe.VendorErrSynd = abortedByInitiator
	}
	return abi.Mlx5CQEReceiveError
}

func encodeArrival(cqe *abi.Mlx5CQE, c *ib.Completion) {
	operand, source := c.Immediate, uint32(c.SrcQP)&low24|uint32(c.SL&slMask)<<SLShift
	if c.Opcode == ib.SendInvalidate {
		operand = uint32(c.Invalidated)
	}
	if c.GRH {
		source |= HasGRH
	}
	if c.Solicited {
		cqe.OpOwn |= solicited
	}
	be.PutUint32(cqe.ImmInvalPKey[:], operand)
	be.PutUint32(cqe.FlagsRQPN[:], source)
	be.PutUint16(cqe.SLID[:], c.SLID)
	cqe.MLPath = c.PathBits
}

// PutResizeMark writes, into a zeroed slot, the entry that ends a ring after a resize.
func PutResizeMark(slot []byte, owner uint8) {
	CQEOf[abi.Mlx5CQE](slot).OpOwn = abi.Mlx5CQEResize<<OpcodeShift | owner
}
