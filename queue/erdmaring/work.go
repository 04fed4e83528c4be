package erdmaring

import (
	"encoding/binary"
	"fmt"

	"github.com/rxed-project/rxed/wire/roce"
)

// Opcode is the operation of a send entry or a completion.
type Opcode uint8

// The opcodes. Those named Received appear in completions only.
const (
	OpWrite                  Opcode = 0
	OpRead                   Opcode = 1
	OpSend                   Opcode = 2
	OpSendImmediate          Opcode = 3
	OpReceived               Opcode = 4
	OpReceivedWriteImmediate Opcode = 5
	OpReceivedInvalidate     Opcode = 6
	OpWriteImmediate         Opcode = 9
	OpReceivedImmediate      Opcode = 12
	OpSendInvalidate         Opcode = 13
	OpCompareSwap            Opcode = 17
	OpFetchAdd               Opcode = 18
)

// SGE is a range of registered memory.
type SGE struct {
	Addr   uint64
	Length uint32
	Key    roce.Key
}

const sgeSize = 16

func (s SGE) put(b []byte) {
	binary.LittleEndian.PutUint64(b, s.Addr)
	binary.LittleEndian.PutUint32(b[8:], s.Length)
	binary.LittleEndian.PutUint32(b[12:], uint32(s.Key))
}

func sgeAt(b []byte) SGE {
	return SGE{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint32(b[8:]), keyAt(b[12:])}
}

func keyAt(b []byte) roce.Key { return roce.Key(binary.LittleEndian.Uint32(b)) }

// Header is the first word of a send entry.
type Header uint64

const (
	headerSignaled  = 1 << 22
	headerSolicited = 1 << 23
	headerFence     = 1 << 24
	headerInline    = 1 << 25
	opcodeShift     = 27
	blocksShift     = 52
	countShift      = 56
	qpnMask         = 1<<20 - 1
)

// HeaderOf returns the header of the entry that starts with the given block.
func HeaderOf(block []byte) Header { return Header(binary.LittleEndian.Uint64(block)) }

// Blocks returns the length that the entry claims: 1 to 8.
func (h Header) Blocks() uint32 { return uint32(h>>blocksShift&7) + 1 }

// Belongs reports whether the entry says that it starts at that index of that QP's ring.
func (h Header) Belongs(qpn roce.QPN, index uint16) bool {
	return Doorbell(h).QPN() == qpn && Doorbell(h).Producer() == index+uint16(h.Blocks())
}

// The offsets in a send entry.
const (
	immediateAt = 8
	lengthAt    = 12
	// A send's payload follows at once. A write names its sink there, and so does a read, whose sink is local.
	sendPayloadAt = 16
	sinkKeyAt     = 16
	sinkAddrAt    = 20
	swapAddAt     = 16
	compareAt     = 24
	// The second block starts a write's payload, or holds the remote side of a read or an atomic.
	secondBlockAt = 32
	resultAt      = 48
)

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
		binary.LittleEndian.PutUint32(entry[lengthAt:], local.Length)
		putSink(entry[:], local.Addr, local.Key)
		SGE{s.RemoteAddr, local.Length, s.RKey}.put(entry[secondBlockAt:])
	case OpCompareSwap, OpFetchAdd:
		binary.LittleEndian.PutUint64(entry[swapAddAt:], s.SwapAdd)
		binary.LittleEndian.PutUint64(entry[compareAt:], s.Compare)
		SGE{Addr: s.RemoteAddr, Key: s.RKey}.put(entry[secondBlockAt:])
		local.put(entry[resultAt:])
	case OpWrite, OpWriteImmediate:
		binary.BigEndian.PutUint32(entry[immediateAt:], s.Immediate)
		putSink(entry[:], s.RemoteAddr, s.RKey)
		size, header = s.putPayload(entry[:], secondBlockAt)
	case OpSendInvalidate:
		binary.LittleEndian.PutUint32(entry[immediateAt:], uint32(s.Invalidate))
		size, header = s.putPayload(entry[:], sendPayloadAt)
	default:
		binary.BigEndian.PutUint32(entry[immediateAt:], s.Immediate)
		size, header = s.putPayload(entry[:], sendPayloadAt)
	}
	blocks = uint32(size+BlockSize-1) / BlockSize
	header |= uint64(NewDoorbell(qpn, index+uint16(blocks))) | uint64(blocks-1)<<blocksShift | uint64(s.Opcode)<<opcodeShift |
		flag(s.Signaled, headerSignaled) | flag(s.Solicited, headerSolicited) | flag(s.Fence, headerFence)
	binary.LittleEndian.PutUint64(entry[:], header)
	return blocks
}

func putSink(entry []byte, addr uint64, key roce.Key) {
	binary.LittleEndian.PutUint32(entry[sinkKeyAt:], uint32(key))
	binary.LittleEndian.PutUint64(entry[sinkAddrAt:], addr)
}

func (s *Send) putPayload(entry []byte, at int) (end int, header uint64) {
	if length := copy(entry[at:], s.Inline); length > 0 {
		binary.LittleEndian.PutUint32(entry[lengthAt:], uint32(length))
		return at + length, uint64(length)<<countShift | headerInline
	}
	var length uint32
	for _, sge := range s.SGEs {
		sge.put(entry[at:])
		at, length = at+sgeSize, length+sge.Length
	}
	binary.LittleEndian.PutUint32(entry[lengthAt:], length)
	return at, uint64(len(s.SGEs)) << countShift
}

// Decode reads an entry from all its blocks, of which there is at least one. It
// reuses the storage of SGEs, and Inline refers to the entry.
func (s *Send) Decode(entry []byte) error {
	header := HeaderOf(entry)
	*s = Send{
		Opcode: Opcode(header >> opcodeShift & 0x1f), SGEs: s.SGEs[:0],
		Signaled: header&headerSignaled != 0, Solicited: header&headerSolicited != 0, Fence: header&headerFence != 0,
	}
	switch s.Opcode {
	case OpSend, OpSendImmediate:
		s.Immediate = binary.BigEndian.Uint32(entry[immediateAt:])
		return s.takePayload(header, entry[sendPayloadAt:])
	case OpSendInvalidate:
		s.Invalidate = keyAt(entry[immediateAt:])
		return s.takePayload(header, entry[sendPayloadAt:])
	case OpWrite, OpWriteImmediate:
		s.Immediate = binary.BigEndian.Uint32(entry[immediateAt:])
		s.RemoteAddr, s.RKey = binary.LittleEndian.Uint64(entry[sinkAddrAt:]), keyAt(entry[sinkKeyAt:])
		return s.takePayload(header, entry[secondBlockAt:])
	case OpRead, OpCompareSwap, OpFetchAdd:
		return s.takeFetch(entry)
	}
	return fmt.Errorf("opcode %d cannot be posted", s.Opcode)
}

func (s *Send) takeFetch(entry []byte) error {
	if len(entry) < 2*BlockSize {
		return fmt.Errorf("opcode %d needs two blocks, and the entry has one", s.Opcode)
	}
	remote := sgeAt(entry[secondBlockAt:])
	s.RemoteAddr, s.RKey = remote.Addr, remote.Key
	if s.Opcode != OpRead {
		s.SwapAdd, s.Compare = binary.LittleEndian.Uint64(entry[swapAddAt:]), binary.LittleEndian.Uint64(entry[compareAt:])
		s.SGEs = append(s.SGEs, sgeAt(entry[resultAt:]))
	} else if length := binary.LittleEndian.Uint32(entry[lengthAt:]); length > 0 {
		s.SGEs = append(s.SGEs, SGE{binary.LittleEndian.Uint64(entry[sinkAddrAt:]), length, keyAt(entry[sinkKeyAt:])})
	}
	return nil
}

func (s *Send) takePayload(header Header, payload []byte) error {
	count := int(header >> countShift)
	if header&headerInline != 0 {
		if room := min(len(payload), MaxInline); count > room {
			return fmt.Errorf("it claims %d inline bytes, and has room for %d", count, room)
		}
		s.Inline = payload[:count]
		return nil
	}
	if room := min(len(payload)/sgeSize, MaxSGEs); count > room {
		return fmt.Errorf("it claims %d SGEs, and has room for %d", count, room)
	}
	for i := range count {
		s.SGEs = append(s.SGEs, sgeAt(payload[i*sgeSize:]))
	}
	return nil
}

const receiveSGEAt = 16

// EncodeReceive fills the receive entry at an index of a QP's ring.
func EncodeReceive(entry []byte, qpn roce.QPN, index uint16, buffer SGE) {
	binary.LittleEndian.PutUint64(entry, uint64(NewDoorbell(qpn, index+1)))
	buffer.put(entry[receiveSGEAt:])
}

// DecodeReceive returns an entry's buffer, and whether the entry says that it lies at
// that index of that QP's ring. The address and key of an empty buffer mean nothing.
func DecodeReceive(entry []byte, qpn roce.QPN, index uint16) (buffer SGE, belongs bool) {
	header := Doorbell(binary.LittleEndian.Uint64(entry))
	return sgeAt(entry[receiveSGEAt:]), header.QPN() == qpn && header.Producer() == index+1
}
