package mlx5entry

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
)

// A UAR page has two send registers. Programs ring the halves of a register in turn.
const (
	RegistersOffset  = 0x800
	RegisterSize     = 512
	RegistersPerPage = 2
)

// The doorbell record of a QP counts receives and then send blocks. That of a CQ holds the consumer index and then
// the arm request.
const (
	RecordSize       = 8
	SendCountOffset  = 4
	ArmOffset        = 4
	ArmSequenceShift = 28

	sequenceMask = 3
	// NoRequest is an arm word that is not a CQ's first request, whose sequence is 0. A word of zeros is one.
	NoRequest = sequenceMask << ArmSequenceShift
)

// ArmOf returns the request in a copy of a CQ's record.
func ArmOf(record []byte) ib.Arm {
	word := be.Uint32(record[ArmOffset:])
	return ib.Arm{
		Requested: true, SolicitedOnly: word&abi.Mlx5ArmSolicited != 0,
		Sequence: uint8(word >> ArmSequenceShift & sequenceMask), Consumer: word & low24,
	}
}

// UntakenBlocks returns how many send blocks a copy of a QP's record counts beyond those taken.
func UntakenBlocks(record []byte, taken uint32) uint32 {
	return uint32(uint16(be.Uint32(record[SendCountOffset:]) - taken))
}
