// Package erdmaentry is the device's side of erdma's queue entries: it decodes
// them into the daemon's work requests, and encodes its completions. Package
// erdmaring has the provider's side, and presents both in exported types.
package erdmaentry

import (
	"encoding/binary"
	"fmt"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// The sizes and limits of a send entry.
const (
	BlockSize = 32
	SGESize   = 16
	MaxSGEs   = 6
	MaxInline = 96
)

// The opcodes. Those named Received appear in completions only.
const (
	OpWrite                  = 0
	OpRead                   = 1
	OpSend                   = 2
	OpSendImmediate          = 3
	OpReceived               = 4
	OpReceivedWriteImmediate = 5
	OpReceivedInvalidate     = 6
	OpWriteImmediate         = 9
	OpReceivedImmediate      = 12
	OpSendInvalidate         = 13
	OpCompareSwap            = 17
	OpFetchAdd               = 18
)

// The fields of a send entry's first word.
const (
	HeaderSignaled  = 1 << 22
	HeaderSolicited = 1 << 23
	HeaderFence     = 1 << 24
	HeaderInline    = 1 << 25
	OpcodeShift     = 27
	BlocksShift     = 52
	CountShift      = 56
)

// The offsets in a send entry.
const (
	ImmediateAt = 8
	LengthAt    = 12
	// A send's payload follows at once. A write names its sink there, and so does a read, whose sink is local.
	SendPayloadAt = 16
	SinkKeyAt     = 16
	SinkAddrAt    = 20
	SwapAddAt     = 16
	CompareAt     = 24
	// The second block starts a write's payload, or holds the remote side of a read or an atomic.
	SecondBlockAt = 32
	ResultAt      = 48
)

var le = binary.LittleEndian

// SGEAt decodes the SGE that b starts with.
func SGEAt(b []byte) ib.SGE {
	return ib.SGE{Addr: le.Uint64(b), Length: le.Uint32(b[8:]), Key: keyAt(b[12:])}
}

func keyAt(b []byte) roce.Key { return roce.Key(le.Uint32(b)) }

// OpcodeOf returns the device's opcode of a send entry.
func OpcodeOf(entry []byte) uint8 { return uint8(le.Uint64(entry) >> OpcodeShift & 0x1f) }

var verbsOpcodes = [...]ib.Opcode{
	OpWrite: ib.Write, OpWriteImmediate: ib.WriteImmediate, OpRead: ib.Read,
	OpSend: ib.Send, OpSendImmediate: ib.SendImmediate, OpSendInvalidate: ib.SendInvalidate,
	OpCompareSwap: ib.CompareSwap, OpFetchAdd: ib.FetchAdd,
}

// DecodeSend reads an entry into a zeroed r, from all its blocks, of which there is at least one.
// It returns the inline data, which refers to the entry.
func DecodeSend(r *ib.SendRequest, entry []byte) (inline []byte, err error) {
	header, opcode := le.Uint64(entry), OpcodeOf(entry)
	r.Signaled, r.Solicited, r.Fence = header&HeaderSignaled != 0, header&HeaderSolicited != 0, header&HeaderFence != 0
	switch opcode {
	case OpSend, OpSendImmediate:
		r.Immediate = binary.BigEndian.Uint32(entry[ImmediateAt:])
		inline, err = decodePayload(r, header, entry[SendPayloadAt:])
	case OpSendInvalidate:
		r.Invalidate = keyAt(entry[ImmediateAt:])
		inline, err = decodePayload(r, header, entry[SendPayloadAt:])
	case OpWrite, OpWriteImmediate:
		r.Immediate = binary.BigEndian.Uint32(entry[ImmediateAt:])
		r.RemoteAddr, r.RKey = le.Uint64(entry[SinkAddrAt:]), keyAt(entry[SinkKeyAt:])
		inline, err = decodePayload(r, header, entry[SecondBlockAt:])
	case OpRead, OpCompareSwap, OpFetchAdd:
		err = decodeReadOrAtomic(r, opcode, entry)
	default:
		return nil, fmt.Errorf("opcode %d cannot be posted", opcode)
	}
	r.Opcode = verbsOpcodes[opcode]
	return inline, err
}

func decodeReadOrAtomic(r *ib.SendRequest, opcode uint8, entry []byte) error {
	if len(entry) < 2*BlockSize {
		return fmt.Errorf("opcode %d needs two blocks, and the entry has one", opcode)
	}
	remote := SGEAt(entry[SecondBlockAt:])
	r.RemoteAddr, r.RKey = remote.Addr, remote.Key
	if opcode == OpRead {
		sink := ib.SGE{
			Addr: le.Uint64(entry[SinkAddrAt:]), Length: le.Uint32(entry[LengthAt:]), Key: keyAt(entry[SinkKeyAt:]),
		}
		if sink.Length > 0 {
			r.SGEs = append(r.SGEs, sink)
		}
		return nil
	}
	r.SwapAdd, r.SGEs = le.Uint64(entry[SwapAddAt:]), append(r.SGEs, SGEAt(entry[ResultAt:]))
	// The provider leaves an earlier entry's bytes there in a fetch-and-add.
	if opcode == OpCompareSwap {
		r.Compare = le.Uint64(entry[CompareAt:])
	}
	return nil
}

func decodePayload(r *ib.SendRequest, header uint64, payload []byte) (inline []byte, err error) {
	count := int(header >> CountShift)
	if header&HeaderInline != 0 {
		if room := min(len(payload), MaxInline); count > room {
			return nil, fmt.Errorf("it claims %d inline bytes, and has room for %d", count, room)
		}
		return payload[:count], nil
	}
	if room := min(len(payload)/SGESize, MaxSGEs); count > room {
		return nil, fmt.Errorf("it claims %d SGEs, and has room for %d", count, room)
	}
	for i := range count {
		r.SGEs = append(r.SGEs, SGEAt(payload[i*SGESize:]))
	}
	return nil, nil
}
