package channel

import (
	"context"
	"encoding/binary"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
)

// DriverData is the driver's part of a uverbs command, and the room for its part of the response.
type DriverData struct {
	Request, Response []byte
}

// Run frames and runs a uverbs command. If a plain command has a response, its
// request starts with the response's address, which Run fills in. If it has
// none, the driver's request may hold the address of the driver's response.
func Run(f File, command abi.Command, request, response []byte, driver DriverData) error {
	header := abi.CommandHeader{Command: command}
	if len(response) == 0 && command&abi.CmdExtended == 0 {
		header.InWords = uint16((abi.Size[abi.CommandHeader]() + len(request) + len(driver.Request)) / 4)
		return f.Write(context.Background(), slices.Concat(abi.Bytes(&header), request, driver.Request),
			driver.Response)
	}

	out := make([]byte, len(response)+len(driver.Response))
	var message []byte
	if command&abi.CmdExtended != 0 {
		header.InWords, header.OutWords = uint16(len(request)/8), uint16(len(response)/8)
		extension := abi.ExtendedHeader{
			ProviderInWords:  uint16(len(driver.Request) / 8),
			ProviderOutWords: uint16(len(driver.Response) / 8),
		}
		if len(out) > 0 { // the kernel refuses an address without room
			extension.Response = abi.Address(out)
		}
		message = slices.Concat(abi.Bytes(&header), abi.Bytes(&extension), request, driver.Request)
	} else {
		header.InWords = uint16((abi.Size[abi.CommandHeader]() + len(request) + len(driver.Request)) / 4)
		header.OutWords = uint16(len(out) / 4)
		binary.NativeEndian.PutUint64(request, abi.Address(out))
		message = slices.Concat(abi.Bytes(&header), request, driver.Request)
	}
	if err := f.Write(context.Background(), message, out); err != nil {
		return err
	}
	copy(driver.Response, out[copy(response, out):])
	return nil
}

var errMisfit = &Refusal{Errno: syscall.EPROTO, Reason: "the daemon's reply does not fit the command"}

// Deliver stores a reply's data at addr as the kernel would, but only within response.
func Deliver(addr uint64, data, response []byte) error {
	if len(data) == 0 {
		return nil
	}
	offset := addr - abi.Address(response)
	if offset > uint64(len(response)) || len(data) > len(response[offset:]) {
		return errMisfit
	}
	copy(response[offset:], data)
	return nil
}
