// Package ib is the vocabulary that every layer of the emulator shares. Numeric
// values are those of libibverbs and the kernel's uverbs ABI.
package ib

import (
	"fmt"
	"strings"
)

// QPType is the transport service of a queue pair.
type QPType uint8

// The queue pair types.
const (
	RC           QPType = 2
	UC           QPType = 3
	UD           QPType = 4
	RawPacket    QPType = 8
	XRCInitiator QPType = 9
	XRCTarget    QPType = 10

	// The ends of the dynamically connected service have no numbers in the ABI.
	// Programs ask for DriverDefined, and the driver's part of the command says which they mean.
	DCInitiator   QPType = 0x40
	DCTarget      QPType = 0x41
	DriverDefined QPType = 0xff
)

func (t QPType) String() string {
	return nameOf(t, "type", []string{
		RC: "RC", UC: "UC", UD: "UD", RawPacket: "raw packet", XRCInitiator: "XRC_SEND", XRCTarget: "XRC_RECV",
		DCInitiator: "DCI", DCTarget: "DCT",
	})
}

// DC reports whether the type is an end of the dynamically connected service.
func (t QPType) DC() bool { return t == DCInitiator || t == DCTarget }

// InABI returns the type as the kernel's interfaces name it.
func (t QPType) InABI() QPType {
	if t.DC() {
		return DriverDefined
	}
	return t
}

// Reliable reports whether the service acknowledges and retransmits.
func (t QPType) Reliable() bool { return t != UC && t.Connected() }

// Connected reports whether a QP of the type has one peer at a time. The others send each message as one packet.
func (t QPType) Connected() bool { return t != UD && t != RawPacket }

// QPState is the state of a queue pair.
type QPState uint8

// The queue pair states.
const (
	Reset QPState = iota
	Init
	RTR
	RTS
	SQD
	SQE
	Error
)

func (s QPState) String() string {
	return nameOf(s, "state", []string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"})
}

// MTU is the code of a path MTU.
type MTU uint8

// The path MTUs.
const (
	MTU256 MTU = iota + 1
	MTU512
	MTU1024
	MTU2048
	MTU4096
)

// Bytes returns the largest payload of one packet.
func (m MTU) Bytes() int { return 128 << m }

// Opcode is the operation of a send work request.
type Opcode uint8

// The work request opcodes.
const (
	Write           Opcode = 0
	WriteImmediate  Opcode = 1
	Send            Opcode = 2
	SendImmediate   Opcode = 3
	Read            Opcode = 4
	CompareSwap     Opcode = 5
	FetchAdd        Opcode = 6
	LocalInvalidate Opcode = 7
	BindWindow      Opcode = 8
	SendInvalidate  Opcode = 9
	Flush           Opcode = 14
	AtomicWrite     Opcode = 15
	// Nop does nothing but complete in its turn. It has no number in the ABI: only some rings can hold it.
	Nop Opcode = 16
)

func (o Opcode) String() string {
	return nameOf(o, "opcode", []string{
		Write: "RDMA WRITE", WriteImmediate: "RDMA WRITE with immediate", Send: "SEND",
		SendImmediate: "SEND with immediate", Read: "RDMA READ", CompareSwap: "compare-and-swap",
		FetchAdd: "fetch-and-add", LocalInvalidate: "local invalidate", BindWindow: "window bind",
		SendInvalidate: "SEND with invalidate", Flush: "FLUSH", AtomicWrite: "atomic write", Nop: "NOP",
	})
}

// Status is the outcome of a work request.
type Status uint8

// The completion statuses.
const (
	Success              Status = 0
	LocalLengthError     Status = 1
	LocalQPError         Status = 2
	LocalProtectionError Status = 4
	Flushed              Status = 5
	BindError            Status = 6
	BadResponse          Status = 7
	LocalAccessError     Status = 8
	RemoteInvalidRequest Status = 9
	RemoteAccessError    Status = 10
	RemoteOperationError Status = 11
	RetryExceeded        Status = 12
	RNRRetryExceeded     Status = 13
	RemoteAborted        Status = 16
	GeneralError         Status = 21

	// NumStatuses bounds arrays that a status indexes.
	NumStatuses = 22
)

// Failures returns the statuses, other than Success, that a device can report.
func Failures() []Status {
	return []Status{
		LocalLengthError, LocalQPError, LocalProtectionError, Flushed, BindError, BadResponse, LocalAccessError,
		RemoteInvalidRequest, RemoteAccessError, RemoteOperationError, RetryExceeded, RNRRetryExceeded,
		RemoteAborted, GeneralError,
	}
}

func (s Status) String() string {
	return nameOf(s, "status", []string{
		"SUCCESS", "LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_EEC_OP_ERR", "LOC_PROT_ERR", "WR_FLUSH_ERR", "MW_BIND_ERR",
		"BAD_RESP_ERR", "LOC_ACCESS_ERR", "REM_INV_REQ_ERR", "REM_ACCESS_ERR", "REM_OP_ERR", "RETRY_EXC_ERR",
		"RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR", "REM_INV_RD_REQ_ERR", "REM_ABORT_ERR", "INV_EECN_ERR",
		"INV_EEC_STATE_ERR", "FATAL_ERR", "RESP_TIMEOUT_ERR", "GENERAL_ERR",
	})
}

// Access is a set of rights to memory.
type Access uint32

// The access flags.
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic
	WindowBind
	ZeroBased
	OnDemand
	HugeTLB
	FlushGlobal
	FlushPersistent

	// RelaxedOrdering lets writes to a region be placed out of order.
	RelaxedOrdering Access = 1 << 20
	// OptionalAccess holds the flags that a device may ignore, such as relaxed ordering.
	OptionalAccess Access = 0x3ff << 20
)

func (a Access) String() string {
	return FlagNames(a, "|", []string{
		"IBV_ACCESS_LOCAL_WRITE", "IBV_ACCESS_REMOTE_WRITE", "IBV_ACCESS_REMOTE_READ", "IBV_ACCESS_REMOTE_ATOMIC",
		"IBV_ACCESS_MW_BIND", "IBV_ACCESS_ZERO_BASED", "IBV_ACCESS_ON_DEMAND", "IBV_ACCESS_HUGETLB",
		"IBV_ACCESS_FLUSH_GLOBAL", "IBV_ACCESS_FLUSH_PERSISTENT",
	})
}

// Event is the type of an asynchronous event.
type Event uint32

// The asynchronous events that a device raises.
const (
	EventCQError        Event = 0
	EventQPFatal        Event = 1
	EventQPRequestError Event = 2
	EventQPAccessError  Event = 3
	EventEstablished    Event = 4
	EventSQDrained      Event = 5
	EventDeviceFatal    Event = 8
	EventPortActive     Event = 9
	EventPortError      Event = 10
	EventSRQError       Event = 14
	EventSRQLimit       Event = 15
	EventLastWQE        Event = 16
	EventGIDChange      Event = 18
)

func nameOf[T ~uint8](v T, kind string, names []string) string {
	if int(v) < len(names) && names[v] != "" {
		return names[v]
	}
	return fmt.Sprintf("%s %d", kind, uint8(v))
}

// FlagNames lists the bits of flags by name, lowest first, and unknown ones in hexadecimal.
func FlagNames[T ~uint32](flags T, separator string, names []string) string {
	var set []string
	for bit, name := range names {
		if flags&(1<<bit) != 0 {
			set = append(set, name)
			flags &^= 1 << bit
		}
	}
	if flags != 0 || set == nil {
		set = append(set, fmt.Sprintf("%#x", uint32(flags)))
	}
	return strings.Join(set, separator)
}
