package mlx4ring

import "github.com/rxed-project/rxed/internal/ib"

// The types that entries are described in. Their numbers are those of libibverbs.
type (
	// QPType is the transport service of a queue pair.
	QPType = ib.QPType
	// Opcode is the operation of a send work request.
	Opcode = ib.Opcode
	// Status is the outcome of a work request.
	Status = ib.Status
	// Access is a set of rights to a memory window.
	Access = ib.Access
	// Capacities has the fields SendDepth, ReceiveDepth, SendSGEs, ReceiveSGEs and Inline.
	Capacities = ib.Capacities
	// Address is an address vector. It has the fields LID, SL, PathBits, Rate, Port and VLAN,
	// and, if Global is set, GID, GIDIndex, FlowLabel, HopLimit and TrafficClass.
	Address = ib.Address
)

// The queue pair types.
const (
	RC           QPType = ib.RC
	UC           QPType = ib.UC
	UD           QPType = ib.UD
	RawPacket    QPType = ib.RawPacket
	XRCInitiator QPType = ib.XRCInitiator
	XRCTarget    QPType = ib.XRCTarget
)

// The opcodes.
const (
	OpWrite           Opcode = ib.Write
	OpWriteImmediate  Opcode = ib.WriteImmediate
	OpSend            Opcode = ib.Send
	OpSendImmediate   Opcode = ib.SendImmediate
	OpSendInvalidate  Opcode = ib.SendInvalidate
	OpRead            Opcode = ib.Read
	OpCompareSwap     Opcode = ib.CompareSwap
	OpFetchAdd        Opcode = ib.FetchAdd
	OpLocalInvalidate Opcode = ib.LocalInvalidate
	OpBindWindow      Opcode = ib.BindWindow
)

// The statuses.
const (
	Success              Status = ib.Success
	LocalLengthError     Status = ib.LocalLengthError
	LocalQPError         Status = ib.LocalQPError
	LocalProtectionError Status = ib.LocalProtectionError
	Flushed              Status = ib.Flushed
	BindError            Status = ib.BindError
	BadResponse          Status = ib.BadResponse
	LocalAccessError     Status = ib.LocalAccessError
	RemoteInvalidRequest Status = ib.RemoteInvalidRequest
	RemoteAccessError    Status = ib.RemoteAccessError
	RemoteOperationError Status = ib.RemoteOperationError
	RetryExceeded        Status = ib.RetryExceeded
	RNRRetryExceeded     Status = ib.RNRRetryExceeded
	RemoteAborted        Status = ib.RemoteAborted
	GeneralError         Status = ib.GeneralError
)

// The access flags of a window.
const (
	RemoteWrite  Access = ib.RemoteWrite
	RemoteRead   Access = ib.RemoteRead
	RemoteAtomic Access = ib.RemoteAtomic
	ZeroBased    Access = ib.ZeroBased
)
