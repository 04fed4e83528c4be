package mlx4ring

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/wire/roce"
)

// The sizes of doorbell records, which are aligned to them.
const (
	ReceiveRecordSize    = 4
	CompletionRecordSize = 8
)

const (
	// armOffset is where a CQ's record has its arm request, after the consumer index.
	armOffset     = 4
	sequenceShift = 28
	sequenceMask  = 3
	// FirstSequence is the sequence number of a CQ's first arm request.
	FirstSequence = 1
)

// bigEndian converts between a number and the word that holds it big-endian.
func bigEndian(v uint32) uint32 {
	var word [4]byte
	be.PutUint32(word[:], v)
	return binary.NativeEndian.Uint32(word[:])
}

func load(word []byte) uint32 { return bigEndian(abi.At[atomic.Uint32](word, 0).Load()) }

func store(word []byte, v uint32) { abi.At[atomic.Uint32](word, 0).Store(bigEndian(v)) }

// take empties a word. It writes only if there is something to take, to leave the cache line shared.
func take(word []byte) uint32 {
	if load(word) == 0 {
		return 0
	}
	return bigEndian(abi.At[atomic.Uint32](word, 0).Swap(0))
}

// UAR is a context's doorbell page. All its queues share two words, so one store may overwrite another.
type UAR []byte

// RingSend says that a QP has new send WQEs.
func (u UAR) RingSend(qpn roce.QPN) { store(u[abi.Mlx4SendDoorbell:], uint32(qpn)<<8) }

// TakeSend clears the send doorbell, and returns the QP that rang it last, if any did.
func (u UAR) TakeSend() (qpn roce.QPN, rung bool) {
	word := take(u[abi.Mlx4SendDoorbell:])
	return roce.QPN(word >> 8), word != 0
}

// Arm is a request for one completion event.
type Arm struct {
	Requested, SolicitedOnly bool
	// Sequence has two bits, and rises with each event that the provider reads.
	Sequence uint8
	// Consumer is the 24-bit index of the first entry that had not been polled.
	Consumer uint32
}

// RingArm writes a request into a CQ's record, and rings the doorbell.
func (u UAR) RingArm(record []byte, cqn uint32, arm Arm) {
	request := uint32(arm.Sequence&sequenceMask)<<sequenceShift |
		flagIf(arm.SolicitedOnly, abi.Mlx4ArmSolicited) | flagIf(!arm.SolicitedOnly, abi.Mlx4ArmAny)
	store(record[armOffset:], request|arm.Consumer&low24)
	store(u[abi.Mlx4CQDoorbell:], request|cqn&low24)
	store(u[abi.Mlx4CQDoorbell+4:], arm.Consumer&low24)
}

// TakeArm clears the CQ doorbell, and reports whether any CQ had rung it.
func (u UAR) TakeArm() bool { return take(u[abi.Mlx4CQDoorbell:]) != 0 }

// ArmOf returns the request in a copy of a CQ's record.
func ArmOf(record []byte) Arm {
	word := be.Uint32(record[armOffset:])
	return Arm{
		Requested: word&(abi.Mlx4ArmAny|abi.Mlx4ArmSolicited) != 0, SolicitedOnly: word&abi.Mlx4ArmAny == 0,
		Sequence: uint8(word >> sequenceShift & sequenceMask), Consumer: word & low24,
	}
}

// PutConsumer writes into a CQ's record how far the provider has polled.
func PutConsumer(record []byte, index uint32) { store(record, index&low24) }

// Unpolled returns how many entries lie between the consumer index in a copy of a CQ's record and the producer's.
func Unpolled(record []byte, producer uint32) uint32 { return (producer - be.Uint32(record)) & low24 }

// PutPosted writes into the record of a receive queue how many requests have been posted.
func PutPosted(record []byte, count uint32) { store(record, uint32(uint16(count))) }

// Untaken returns how many requests a copy of a receive queue's record counts beyond those taken.
func Untaken(record []byte, taken uint32) uint32 { return uint32(uint16(be.Uint32(record) - taken)) }
