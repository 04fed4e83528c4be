package erdmaentry

import (
	"encoding/binary"

	"github.com/rxed-project/rxed/internal/ib"
)

// The offsets in a completion.
const (
	CQEOwnerAt    = 0
	CQEOpcodeAt   = 1
	CQEQueueAt    = 2
	CQESyndromeAt = 3
	CQEIndexAt    = 4
	CQEQPNAt      = 8
	CQEOperandAt  = 12
	CQELengthAt   = 16
)

// OwnerBit flips with each lap of a completion ring.
const OwnerBit = 0x80

// Owner returns the owner bit of a valid entry. It is set in the first lap, so a zeroed ring is empty.
func Owner(index, depth uint32) uint8 {
	if index&depth == 0 {
		return OwnerBit
	}
	return 0
}

// EncodeCompletion fills a zeroed entry. The device's opcode and syndrome stand for c's opcode and status.
func EncodeCompletion(entry []byte, owner, opcode, syndrome uint8, c *ib.Completion) {
	entry[CQEOwnerAt], entry[CQEOpcodeAt], entry[CQESyndromeAt] = owner, opcode, syndrome
	if c.Receive {
		entry[CQEQueueAt] = 1
	}
	binary.BigEndian.PutUint32(entry[CQEIndexAt:], uint32(uint16(c.ID)))
	binary.BigEndian.PutUint32(entry[CQEQPNAt:], uint32(c.QPN))
	binary.BigEndian.PutUint32(entry[CQELengthAt:], c.Length)
	if opcode == OpReceivedInvalidate {
		binary.BigEndian.PutUint32(entry[CQEOperandAt:], uint32(c.Invalidated))
	} else {
		le.PutUint32(entry[CQEOperandAt:], c.Immediate)
	}
}

// The flags of a CQ's doorbell.
const (
	ArmRequested = 1 << 31
	ArmSolicited = 1 << 30
)

// DecodeArm returns the request in a CQ's doorbell, the CQ's number, and the provider's count of its requests.
func DecodeArm(value uint64) (arm ib.Arm, cq uint32, count uint8) {
	const low24 = 1<<24 - 1
	return ib.Arm{
		Requested: value&ArmRequested != 0, SolicitedOnly: value&ArmSolicited != 0,
		Sequence: uint8(value >> 28 & 3), Consumer: uint32(value & low24),
	}, uint32(value >> 32 & low24), uint8(value >> 56)
}
