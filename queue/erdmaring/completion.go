package erdmaring

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/erdmaentry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// Syndrome is the outcome of a work request.
type Syndrome uint8

// The syndromes. Providers report those from [ReceiveKey] to [ReceiveWrap] as remote
// access errors, and those from [SendKey] to [SendWrap] as local ones, on either queue.
const (
	Success Syndrome = iota
	GeneralError
	ReceiveFormat
	ReceiveKey
	ReceiveBounds
	ReceiveRights
	ReceiveDomain
	ReceiveWrap
	SendFormat
	NoReadsAllowed
	SendKey
	SendBounds
	SendRights
	SendDomain
	SendWrap
	Flushed
	RetryExceeded
)

// Status returns the enum ibv_wc_status and the vendor code that providers report.
func (s Syndrome) Status() (status uint8, vendorError uint32) {
	typed, vendorError := s.status()
	return uint8(typed), vendorError
}

func (s Syndrome) status() (status ib.Status, vendorError uint32) {
	switch {
	case s == Success:
		return ib.Success, 0
	case s == Flushed:
		return ib.Flushed, 0
	case s == RetryExceeded:
		return ib.RetryExceeded, 0
	case s == ReceiveFormat:
		return ib.GeneralError, 1
	case s >= ReceiveKey && s <= ReceiveWrap:
		return ib.RemoteAccessError, 2 + uint32(s-ReceiveKey)
	case s == SendFormat:
		return ib.LocalQPError, 0x20
	case s == NoReadsAllowed:
		return ib.GeneralError, 0x21
	case s >= SendKey && s <= SendWrap:
		return ib.LocalAccessError, 0x30 + uint32(s-SendKey)
	}
	return ib.GeneralError, 0
}

// OwnerOffset is the byte of a completion whose top bit flips with each lap. The device writes it last.
const OwnerOffset = erdmaentry.CQEOwnerAt

// Completion is a completion entry.
type Completion struct {
	Opcode   Opcode
	Syndrome Syndrome
	Receive  bool
	// Index is that of the work request's first block.
	Index  uint16
	QPN    roce.QPN
	Length uint32
	// Invalidated comes with [OpReceivedInvalidate], in the place of Immediate.
	Immediate   uint32
	Invalidated roce.Key
}

// Encode fills a zeroed entry, as the one at a free-running index of a ring of the given depth.
func (c *Completion) Encode(entry []byte, index, depth uint32) {
	erdmaentry.EncodeCompletion(entry, erdmaentry.Owner(index, depth), uint8(c.Opcode), uint8(c.Syndrome),
		&ib.Completion{
			ID: uint64(c.Index), QPN: c.QPN, Receive: c.Receive,
			Length: c.Length, Immediate: c.Immediate, Invalidated: c.Invalidated,
		})
}

// Poll reads the entry at a free-running index of a whole ring, if the device has published it.
func (c *Completion) Poll(ring []byte, index uint32) bool {
	depth := uint32(len(ring) / BlockSize)
	entry := ring[index&(depth-1)*BlockSize:][:BlockSize]
	var first [4]byte
	binary.NativeEndian.PutUint32(first[:], abi.At[atomic.Uint32](entry, 0).Load())
	if first[OwnerOffset]&erdmaentry.OwnerBit != erdmaentry.Owner(index, depth) {
		return false
	}
	*c = Completion{
		Opcode: Opcode(entry[erdmaentry.CQEOpcodeAt]), Syndrome: Syndrome(entry[erdmaentry.CQESyndromeAt]),
		Receive: entry[erdmaentry.CQEQueueAt] != 0,
		Index:   uint16(binary.BigEndian.Uint32(entry[erdmaentry.CQEIndexAt:])),
		QPN:     roce.QPN(binary.BigEndian.Uint32(entry[erdmaentry.CQEQPNAt:])),
		Length:  binary.BigEndian.Uint32(entry[erdmaentry.CQELengthAt:]),
	}
	if c.Opcode == OpReceivedInvalidate {
		c.Invalidated = roce.Key(binary.BigEndian.Uint32(entry[erdmaentry.CQEOperandAt:]))
	} else {
		c.Immediate = binary.LittleEndian.Uint32(entry[erdmaentry.CQEOperandAt:])
	}
	return true
}
