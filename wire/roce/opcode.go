package roce

import "fmt"

// Opcode is the first byte of a packet: a [Service] and an [Operation].
type Opcode uint8

// CNP is the opcode of RoCE v2's congestion notification packet. It belongs to
// no transport service, so its [Opcode.Service] and [Opcode.Operation] mean
// nothing. It carries only reserved bytes, and has BECN set.
const CNP Opcode = 0x81

// Service is a transport service, the top three bits of an opcode.
type Service uint8

// The transport services.
const (
	RC  Service = 0x00
	UC  Service = 0x20
	UD  Service = 0x60
	XRC Service = 0xa0
	// DC is rxed's own form of the dynamically connected service, in the range that is left to manufacturers.
	// No hardware speaks it. It has RC's operations and four more, and each packet has a [DCETH].
	DC Service = 0xc0
)

// Operation is the low five bits of an opcode.
type Operation uint8

// The operations. Not every service has each; see [Opcode.Valid].
const (
	SendFirst          Operation = 0x00
	SendMiddle         Operation = 0x01
	SendLast           Operation = 0x02
	SendLastImmediate  Operation = 0x03
	SendOnly           Operation = 0x04
	SendOnlyImmediate  Operation = 0x05
	WriteFirst         Operation = 0x06
	WriteMiddle        Operation = 0x07
	WriteLast          Operation = 0x08
	WriteLastImmediate Operation = 0x09
	WriteOnly          Operation = 0x0a
	WriteOnlyImmediate Operation = 0x0b
	ReadRequest        Operation = 0x0c
	ReadResponseFirst  Operation = 0x0d
	ReadResponseMiddle Operation = 0x0e
	ReadResponseLast   Operation = 0x0f
	ReadResponseOnly   Operation = 0x10
	Acknowledge        Operation = 0x11
	AtomicAcknowledge  Operation = 0x12
	CompareSwap        Operation = 0x13
	FetchAdd           Operation = 0x14
	SendLastInvalidate Operation = 0x16
	SendOnlyInvalidate Operation = 0x17
	Flush              Operation = 0x1c
	AtomicWrite        Operation = 0x1d
)

// The operations that open and close the connections of [DC]. Their payload is a [DCMessage].
const (
	DCConnect    Operation = 0x18
	DCAccept     Operation = 0x19
	DCReject     Operation = 0x1a
	DCDisconnect Operation = 0x1b
)

// Headers is a set of the parts that follow the base transport header.
type Headers uint16

// The parts of a packet, in their order on the wire.
const (
	DETH Headers = 1 << iota
	XRCETH
	FETH
	RETH
	AtomicETH
	AETH
	AtomicAckETH
	ImmDt
	IETH
	Payload
	// DCETH comes before all others.
	DCETH
)

type role uint8

const (
	first role = 1 << iota
	last
	response
	send
	write
	only = first | last
)

type opcodeInfo struct {
	headers Headers
	role    role
	valid   bool
}

var operations = [32]struct {
	name    string
	headers Headers
	role    role
}{
	SendFirst:          {"SEND_FIRST", Payload, send | first},
	SendMiddle:         {"SEND_MIDDLE", Payload, send},
	SendLast:           {"SEND_LAST", Payload, send | last},
	SendLastImmediate:  {"SEND_LAST_IMM", ImmDt | Payload, send | last},
	SendOnly:           {"SEND_ONLY", Payload, send | only},
	SendOnlyImmediate:  {"SEND_ONLY_IMM", ImmDt | Payload, send | only},
	WriteFirst:         {"WRITE_FIRST", RETH | Payload, write | first},
	WriteMiddle:        {"WRITE_MIDDLE", Payload, write},
	WriteLast:          {"WRITE_LAST", Payload, write | last},
	WriteLastImmediate: {"WRITE_LAST_IMM", ImmDt | Payload, write | last},
	WriteOnly:          {"WRITE_ONLY", RETH | Payload, write | only},
	WriteOnlyImmediate: {"WRITE_ONLY_IMM", RETH | ImmDt | Payload, write | only},
	ReadRequest:        {"READ_REQUEST", RETH, only},
	ReadResponseFirst:  {"READ_RESPONSE_FIRST", AETH | Payload, response | first},
	ReadResponseMiddle: {"READ_RESPONSE_MIDDLE", Payload, response},
	ReadResponseLast:   {"READ_RESPONSE_LAST", AETH | Payload, response | last},
	ReadResponseOnly:   {"READ_RESPONSE_ONLY", AETH | Payload, response | only},
	Acknowledge:        {"ACK", AETH, response | only},
	AtomicAcknowledge:  {"ATOMIC_ACK", AETH | AtomicAckETH, response | only},
	CompareSwap:        {"COMPARE_SWAP", AtomicETH, only},
	FetchAdd:           {"FETCH_ADD", AtomicETH, only},
	SendLastInvalidate: {"SEND_LAST_INV", IETH | Payload, send | last},
	SendOnlyInvalidate: {"SEND_ONLY_INV", IETH | Payload, send | only},
	Flush:              {"FLUSH", FETH | RETH, only},
	AtomicWrite:        {"ATOMIC_WRITE", RETH | Payload, only},
	DCConnect:          {"CONNECT", Payload, only},
	DCAccept:           {"ACCEPT", Payload, response | only},
	DCReject:           {"REJECT", Payload, response | only},
	DCDisconnect:       {"DISCONNECT", Payload, only},
}

var opcodes = func() (table [256]opcodeInfo) {
	for i, row := range operations {
		if row.name == "" {
			continue
		}
		op, info := Operation(i), opcodeInfo{row.headers, row.role, true}
		table[DC.Opcode(op)] = opcodeInfo{row.headers | DCETH, row.role, true}
		if DCConnect <= op && op <= DCDisconnect {
			continue
		}
		table[RC.Opcode(op)] = info
		if op <= WriteOnlyImmediate {
			table[UC.Opcode(op)] = info
		}
		if op == SendOnly || op == SendOnlyImmediate {
			table[UD.Opcode(op)] = opcodeInfo{row.headers | DETH, row.role, true}
		}
		if row.role&response == 0 {
			info.headers |= XRCETH
		}
		table[XRC.Opcode(op)] = info
	}
	table[CNP].valid = true
	return table
}()

// Opcode returns the opcode of op in this service.
func (s Service) Opcode(op Operation) Opcode { return Opcode(s) | Opcode(op) }

// Service returns the opcode's transport service.
func (o Opcode) Service() Service { return Service(o & 0xe0) }

// Operation returns the opcode without its service.
func (o Opcode) Operation() Operation { return Operation(o & 0x1f) }

// Valid reports whether the opcode is defined.
func (o Opcode) Valid() bool { return opcodes[o].valid }

// Headers returns the parts that a packet with this opcode carries.
func (o Opcode) Headers() Headers { return opcodes[o].headers }

// First reports whether the packet starts a message.
func (o Opcode) First() bool { return opcodes[o].role&first != 0 }

// Last reports whether the packet ends a message.
func (o Opcode) Last() bool { return opcodes[o].role&last != 0 }

// IsResponse reports whether the packet travels from responder to requester.
func (o Opcode) IsResponse() bool { return opcodes[o].role&response != 0 }

// IsSend reports whether the packet is part of a SEND.
func (o Opcode) IsSend() bool { return opcodes[o].role&send != 0 }

// IsWrite reports whether the packet is part of an RDMA WRITE.
func (o Opcode) IsWrite() bool { return opcodes[o].role&write != 0 }

func (s Service) String() string {
	switch s {
	case RC:
		return "RC"
	case UC:
		return "UC"
	case UD:
		return "UD"
	case XRC:
		return "XRC"
	case DC:
		return "DC"
	}
	return fmt.Sprintf("service %#02x", uint8(s))
}

func (op Operation) String() string {
	if int(op) < len(operations) && operations[op].name != "" {
		return operations[op].name
	}
	return fmt.Sprintf("operation %#02x", uint8(op))
}

func (o Opcode) String() string {
	if o == CNP {
		return "CNP"
	}
	if !o.Valid() {
		return fmt.Sprintf("opcode %#02x", uint8(o))
	}
	return o.Service().String() + "_" + o.Operation().String()
}
