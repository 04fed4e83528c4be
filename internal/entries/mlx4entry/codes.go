// Package mlx4entry is the device's side of ConnectX-3 queue entries: it decodes
// WQEs into the daemon's work requests, and encodes its completions. Package
// mlx4ring has the provider's side, and presents both in exported types.
package mlx4entry

import (
	"encoding/binary"
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
)

var be = binary.BigEndian

const low24 = 1<<24 - 1

// opcodes is one direction of a mapping between a device's codes and the verbs'.
type opcodes[From, To ~uint8] [abi.Mlx4OpcodeMask + 1]struct {
	code  To
	known bool
}

func (o *opcodes[From, To]) of(from From) (To, bool) {
	entry := o[from&abi.Mlx4OpcodeMask]
	return entry.code, entry.known
}

func bothWays(pairs map[ib.Opcode]uint8) (toDevice opcodes[ib.Opcode, uint8], toVerbs opcodes[uint8, ib.Opcode]) {
	for opcode, code := range pairs {
		toDevice[opcode].code, toDevice[opcode].known = code, true
		toVerbs[code].code, toVerbs[code].known = opcode, true
	}
	return toDevice, toVerbs
}

var sendCodes, sendOpcodes = bothWays(map[ib.Opcode]uint8{
	ib.Send: abi.Mlx4OpSend, ib.SendImmediate: abi.Mlx4OpSendImmediate, ib.SendInvalidate: abi.Mlx4OpSendInvalidate,
	ib.Write: abi.Mlx4OpWrite, ib.WriteImmediate: abi.Mlx4OpWriteImmediate, ib.Read: abi.Mlx4OpRead,
	ib.CompareSwap: abi.Mlx4OpCompareSwap, ib.FetchAdd: abi.Mlx4OpFetchAdd,
	ib.BindWindow: abi.Mlx4OpBindWindow, ib.LocalInvalidate: abi.Mlx4OpLocalInvalidate,
})

var receiveCodes, receiveOpcodes = bothWays(map[ib.Opcode]uint8{
	ib.Send: abi.Mlx4RecvSend, ib.SendImmediate: abi.Mlx4RecvSendImmediate,
	ib.SendInvalidate: abi.Mlx4RecvSendInvalidate, ib.WriteImmediate: abi.Mlx4RecvWriteImmediate,
})

// SendCode returns the device's code for an operation, in a WQE and in its CQE.
func SendCode(opcode ib.Opcode) uint8 {
	code, _ := sendCodes.of(opcode)
	return code
}

// SendOpcode is the inverse of [SendCode].
func SendOpcode(code uint8) (opcode ib.Opcode, known bool) { return sendOpcodes.of(code) }

// ReceiveOpcode returns the sender's operation for the code in a receive's CQE.
func ReceiveOpcode(code uint8) ib.Opcode {
	opcode, _ := receiveOpcodes.of(code)
	return opcode
}

// syndromes holds 0, which providers take for a general error, where a status has none.
var syndromes = [ib.NumStatuses]uint8{
	ib.LocalLengthError:     abi.Mlx4LocalLength,
	ib.LocalQPError:         abi.Mlx4LocalQP,
	ib.LocalProtectionError: abi.Mlx4LocalProtection,
	ib.Flushed:              abi.Mlx4Flushed,
	ib.BindError:            abi.Mlx4BindError,
	ib.BadResponse:          abi.Mlx4BadResponse,
	ib.LocalAccessError:     abi.Mlx4LocalAccess,
	ib.RemoteInvalidRequest: abi.Mlx4RemoteInvalid,
	ib.RemoteAccessError:    abi.Mlx4RemoteAccess,
	ib.RemoteOperationError: abi.Mlx4RemoteOperation,
	ib.RetryExceeded:        abi.Mlx4RetryExceeded,
	ib.RNRRetryExceeded:     abi.Mlx4RNRRetryExceeded,
	ib.RemoteAborted:        abi.Mlx4RemoteAborted,
}

// Syndrome returns the code of a failure in an error CQE.
func Syndrome(status ib.Status) uint8 { return syndromes[status] }

// VendorCode returns the code that cards are seen to give beside a status, or 0. Mellanox publishes no list.
func VendorCode(c *ib.Completion) uint8 {
	if c.Receive && receiveVendorCodes[c.Status] != 0 {
		return receiveVendorCodes[c.Status]
	}
	return vendorCodes[c.Status]
}

var (
	vendorCodes = [ib.NumStatuses]uint8{
		ib.LocalLengthError: 0x69, ib.LocalQPError: 0x6b, ib.LocalProtectionError: 0x51, ib.Flushed: 0xf9,
		ib.BindError: 0x78, ib.RetryExceeded: 0x81, ib.RNRRetryExceeded: 0x87, ib.RemoteAccessError: 0x88,
		ib.RemoteOperationError: 0x89, ib.RemoteInvalidRequest: 0x8a,
	}
	receiveVendorCodes = [ib.NumStatuses]uint8{ib.LocalLengthError: 0xd7, ib.LocalProtectionError: 0x32}
)

// StatusOf returns the status that a provider reports for the syndrome of an error CQE.
func StatusOf(syndrome uint8) ib.Status {
	if status := slices.Index(syndromes[:], syndrome); status > 0 {
		return ib.Status(status)
	}
	return ib.GeneralError
}
