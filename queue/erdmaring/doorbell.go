package erdmaring

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/erdmaentry"
	"github.com/rxed-project/rxed/wire/roce"
)

// A provider writes each doorbell's value twice: to the queue's record in its own
// memory, and then to a page of the device, where queues share words.
const (
	// RecordSize is the size of a queue's record. A send doorbell or an [Arm] is at its start.
	RecordSize = 16
	// ReceiveRecord is the offset of the receive doorbell in a QP's record.
	ReceiveRecord = 8
	// DoorbellSize is the size of every doorbell.
	DoorbellSize = 8

	// SendWords and ReceiveWords are how many doorbells those pages hold.
	SendWords    = 32
	ReceiveWords = 128
	// Entries is how many entries of the type [SendEntry] a page holds.
	Entries = 16
)

// Word is a doorbell or its record in mapped memory.
type Word struct{ at *atomic.Uint64 }

// WordAt returns the word at an offset, which is a multiple of 8.
func WordAt(memory []byte, offset int) Word { return Word{abi.At[atomic.Uint64](memory, offset)} }

// Store sets the word, after all earlier writes.
func (w Word) Store(value uint64) { w.at.Store(littleEndian(value)) }

// Load returns the word.
func (w Word) Load() uint64 { return littleEndian(w.at.Load()) }

// Take returns the word and leaves 0. It does not write to a word that is 0 already.
func (w Word) Take() uint64 {
	if w.at.Load() == 0 {
		return 0
	}
	return littleEndian(w.at.Swap(0))
}

func littleEndian(value uint64) uint64 {
	var b [8]byte
	binary.LittleEndian.PutUint64(b[:], value)
	return binary.NativeEndian.Uint64(b[:])
}

// SendType says how much of its send doorbell page a context may use.
type SendType uint32

// The types of send doorbell.
const (
	// SendPage gives a context the page, with a word for each QPN modulo 32.
	SendPage SendType = iota
	// SendEntry gives it one entry, so all its QPs ring one word.
	SendEntry
	// SendShared is addressed like SendPage. The hardware gives that page to many contexts.
	SendShared
)

// Offset returns where a QP's send doorbell lies in the page. entry matters to [SendEntry] only.
func (t SendType) Offset(entry uint32, qpn roce.QPN) int {
	if t == SendEntry {
		return int(entry%Entries) * (PageSize / Entries)
	}
	return int(qpn%SendWords) * (PageSize / SendWords)
}

// ReceiveOffset returns where a QP's receive doorbell lies in its page.
func ReceiveOffset(qpn roce.QPN) int { return int(qpn%ReceiveWords) * (PageSize / ReceiveWords) }

// ArmOffset returns where a CQ's doorbell lies in its page.
func ArmOffset(cq uint32) int { return int(cq%(PageSize/DoorbellSize)) * DoorbellSize }

// Doorbell announces the producer index of a send ring, in blocks, or of a receive ring.
type Doorbell uint64

// NewDoorbell returns a QP's doorbell.
func NewDoorbell(qpn roce.QPN, producer uint16) Doorbell {
	return Doorbell(qpn)<<32 | Doorbell(producer)
}

// QPN returns the QP that rang.
func (d Doorbell) QPN() roce.QPN { return roce.QPN(d >> 32 & qpnMask) }

// Producer returns the index after the last posted entry.
func (d Doorbell) Producer() uint16 { return uint16(d) }

// Arm is a CQ's doorbell, which asks for an event.
type Arm struct {
	// CQ and Consumer have 24 bits.
	CQ, Consumer             uint32
	Requested, SolicitedOnly bool
	// Sequence counts the events that have been read, in 2 bits, and Count the requests.
	Sequence, Count uint8
}

const (
	mask24  = 1<<24 - 1
	qpnMask = 1<<20 - 1
)

// Encode returns the doorbell's value.
func (a Arm) Encode() uint64 {
	return uint64(a.Count)<<56 | uint64(a.CQ&mask24)<<32 | uint64(a.Sequence&3)<<28 | uint64(a.Consumer&mask24) |
		flag(a.Requested, erdmaentry.ArmRequested) | flag(a.SolicitedOnly, erdmaentry.ArmSolicited)
}

// DecodeArm is the inverse of [Arm.Encode].
func DecodeArm(value uint64) Arm {
	arm, cq, count := erdmaentry.DecodeArm(value)
	return Arm{
		CQ: cq, Consumer: arm.Consumer, Requested: arm.Requested, SolicitedOnly: arm.SolicitedOnly,
		Sequence: arm.Sequence, Count: count,
	}
}
