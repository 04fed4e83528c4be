package erdmaring

import (
	"encoding/binary"

	"github.com/rxed-project/rxed/internal/entries/erdmaentry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// Opcode is the operation of a send entry or a completion.
type Opcode uint8

// The opcodes. Those named Received appear in completions only.
const (
	OpWrite                  Opcode = erdmaentry.OpWrite
	OpRead                   Opcode = erdmaentry.OpRead
	OpSend                   Opcode = erdmaentry.OpSend
	OpSendImmediate          Opcode = erdmaentry.OpSendImmediate
	OpReceived               Opcode = erdmaentry.OpReceived
	OpReceivedWriteImmediate Opcode = erdmaentry.OpReceivedWriteImmediate
	OpReceivedInvalidate     Opcode = erdmaentry.OpReceivedInvalidate
	OpWriteImmediate         Opcode = erdmaentry.OpWriteImmediate
	OpReceivedImmediate      Opcode = erdmaentry.OpReceivedImmediate
	OpSendInvalidate         Opcode = erdmaentry.OpSendInvalidate
	OpCompareSwap            Opcode = erdmaentry.OpCompareSwap
	OpFetchAdd               Opcode = erdmaentry.OpFetchAdd
)

// SGE is a range of registered memory.
type SGE struct {
	Addr   uint64
	Length uint32
	Key    roce.Key
}

func putSGE(b []byte, s SGE) {
	binary.LittleEndian.PutUint64(b, s.Addr)
	binary.LittleEndian.PutUint32(b[8:], s.Length)
	binary.LittleEndian.PutUint32(b[12:], uint32(s.Key))
}

// Header is the first word of a send entry.
type Header uint64

// HeaderOf returns the header of the entry that starts with the given block.
func HeaderOf(block []byte) Header { return Header(binary.LittleEndian.Uint64(block)) }

// Blocks returns the length that the entry claims: 1 to 8.
func (h Header) Blocks() uint32 { return uint32(h>>erdmaentry.BlocksShift&7) + 1 }

// Belongs reports whether the entry says that it starts at that index of that QP's ring.
func (h Header) Belongs(qpn roce.QPN, index uint16) bool {
	return Doorbell(h).QPN() == qpn && Doorbell(h).Producer() == index+uint16(h.Blocks())
}

// Send is a send entry. Only the operands of its opcode have meaning.
type Send struct {
	Opcode                     Opcode
	Signaled, Solicited, Fence bool
	// The payload is Inline, if that is not empty, or else SGEs. A read or an atomic has at most one SGE.
	SGEs   []SGE
	Inline []byte

	RemoteAddr uint64
	RKey       roce.Key
	// Immediate is the four bytes read as a big-endian number.
	Immediate        uint32
	Invalidate       roce.Key
	SwapAdd, Compare uint64
}

// Encode lays the entry out in zeroed blocks, as it starts at an index of a QP's ring, and
// returns how many it took. The opcode must be one that can be posted, and the payload within the limits.
func (s *Send) Encode(entry *[MaxBlocks * BlockSize]byte, qpn roce.QPN, index uint16) (blocks uint32) {
	size, header := 2*BlockSize, uint64(0)
	var local SGE
	if len(s.SGEs) > 0 {
		local = s.SGEs[0]
	}
	switch s.Opcode {
	case OpRead:
		binary.LittleEndian.PutUint32(entry[erdmaentry.LengthAt:], local.Length)
		putSink(entry[:], local.Addr, local.Key)
		putSGE(entry[erdmaentry.SecondBlockAt:], SGE{Addr: s.RemoteAddr, Length: local.Length, Key: s.RKey})
	case OpCompareSwap, OpFetchAdd:
		binary.LittleEndian.PutUint64(entry[erdmaentry.SwapAddAt:], s.SwapAdd)
		binary.LittleEndian.PutUint64(entry[erdmaentry.CompareAt:], s.Compare)
		putSGE(entry[erdmaentry.SecondBlockAt:], SGE{Addr: s.RemoteAddr, Key: s.RKey})
		putSGE(entry[erdmaentry.ResultAt:], local)
	case OpWrite, OpWriteImmediate:
		binary.BigEndian.PutUint32(entry[erdmaentry.ImmediateAt:], s.Immediate)
		putSink(entry[:], s.RemoteAddr, s.RKey)
		size, header = s.putPayload(entry[:], erdmaentry.SecondBlockAt)
	case OpSendInvalidate:
		binary.LittleEndian.PutUint32(entry[erdmaentry.ImmediateAt:], uint32(s.Invalidate))
		size, header = s.putPayload(entry[:], erdmaentry.SendPayloadAt)
	default:
		binary.BigEndian.PutUint32(entry[erdmaentry.ImmediateAt:], s.Immediate)
		size, header = s.putPayload(entry[:], erdmaentry.SendPayloadAt)
	}
	blocks = uint32(size+BlockSize-1) / BlockSize
	header |= uint64(NewDoorbell(qpn, index+uint16(blocks))) | uint64(blocks-1)<<erdmaentry.BlocksShift |
		uint64(s.Opcode)<<erdmaentry.OpcodeShift |
		flag(s.Signaled, erdmaentry.HeaderSignaled) | flag(s.Solicited, erdmaentry.HeaderSolicited) |
		flag(s.Fence, erdmaentry.HeaderFence)
	binary.LittleEndian.PutUint64(entry[:], header)
	return blocks
}

func putSink(entry []byte, addr uint64, key roce.Key) {
	binary.LittleEndian.PutUint32(entry[erdmaentry.SinkKeyAt:], uint32(key))
	binary.LittleEndian.PutUint64(entry[erdmaentry.SinkAddrAt:], addr)
}

func (s *Send) putPayload(entry []byte, at int) (end int, header uint64) {
	if length := copy(entry[at:], s.Inline); length > 0 {
		binary.LittleEndian.PutUint32(entry[erdmaentry.LengthAt:], uint32(length))
		return at + length, uint64(length)<<erdmaentry.CountShift | erdmaentry.HeaderInline
	}
	var length uint32
	for _, sge := range s.SGEs {
		putSGE(entry[at:], sge)
		at, length = at+erdmaentry.SGESize, length+sge.Length
	}
	binary.LittleEndian.PutUint32(entry[erdmaentry.LengthAt:], length)
	return at, uint64(len(s.SGEs)) << erdmaentry.CountShift
}

// Decode reads an entry from all its blocks, of which there is at least one. It
// reuses the storage of SGEs, and Inline refers to the entry.
func (s *Send) Decode(entry []byte) error {
	var r ib.SendRequest
	inline, err := erdmaentry.DecodeSend(&r, entry)
	sges := s.SGEs[:0]
	for _, sge := range r.SGEs {
		sges = append(sges, SGE(sge))
	}
	*s = Send{
		Opcode: Opcode(erdmaentry.OpcodeOf(entry)), Signaled: r.Signaled, Solicited: r.Solicited, Fence: r.Fence,
		SGEs: sges, Inline: inline, RemoteAddr: r.RemoteAddr, RKey: r.RKey,
		Immediate: r.Immediate, Invalidate: r.Invalidate, SwapAdd: r.SwapAdd, Compare: r.Compare,
	}
	return err
}

const receiveSGEAt = 16

// EncodeReceive fills the receive entry at an index of a QP's ring.
func EncodeReceive(entry []byte, qpn roce.QPN, index uint16, buffer SGE) {
	binary.LittleEndian.PutUint64(entry, uint64(NewDoorbell(qpn, index+1)))
	putSGE(entry[receiveSGEAt:], buffer)
}

// DecodeReceive returns an entry's buffer, and whether the entry says that it lies at
// that index of that QP's ring. The address and key of an empty buffer mean nothing.
func DecodeReceive(entry []byte, qpn roce.QPN, index uint16) (buffer SGE, belongs bool) {
	header := Doorbell(binary.LittleEndian.Uint64(entry))
	return SGE(erdmaentry.SGEAt(entry[receiveSGEAt:])), header.QPN() == qpn && header.Producer() == index+1
}
