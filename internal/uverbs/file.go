// Package uverbs is the codec of the kernel's uverbs write() commands. It turns
// their bytes into requests of package objects, and the results into responses.
package uverbs

import (
	"errors"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/objects"
)

// File is an open device, as a [node.File].
type File struct{ *objects.Context }

// Device implements [node.File].
func (f File) Device() string { return f.Context.Device.Name }

// exchange is one command on its way through a handler.
type exchange struct {
	*objects.Context
	call    *node.Call
	driver  device.DriverData
	request []byte
	// room is the size of the core response that the client expects.
	room int
}

// responseLength is what an extended response says of its own length.
func responseLength[T any](x *exchange) uint32 { return uint32(min(x.room, abi.Size[T]())) }

// Write implements [node.File].
func (f File) Write(call *node.Call) error {
	if len(call.Data) < abi.Size[abi.CommandHeader]() {
		return ib.Refuse(syscall.EINVAL, "a command of %d bytes is shorter than its header", len(call.Data))
	}
	header := abi.Decode[abi.CommandHeader](call.Data)
	command, known := commands[header.Command]
	if !known {
		return ib.Refuse(syscall.EOPNOTSUPP, "%s does not have uverbs command %#x", f.Device(), uint32(header.Command))
	}
	err := f.run(&command, header, call)
	f.Settle()
	refusal, refused := errors.AsType[*ib.Refusal](err)
	if !refused {
		return err
	}
	named := *refusal
	named.Cause = command.verb.String() + named.Cause
	if named.Subject == "" {
		return named.About("ibv_" + command.verb.String())
	}
	return &named
}

func (f File) run(command *command, header abi.CommandHeader, call *node.Call) error {
	frame, err := command.cut(header, call.Data)
	if err != nil {
		return err
	}
	if err := f.Admit(command.verb); err != nil {
		return err
	}
	// A command that carries a descriptor has been here before.
	if call.Passed == nil {
		if err := f.Fault(command.verb); err != nil {
			return err
		}
	}
	x := &exchange{Context: f.Context, call: call, request: frame.request, room: frame.room}
	x.driver.Request = frame.driverRequest
	response, err := command.run(x)
	switch {
	case err != nil:
		return err
	case x.driver.ResponseAddr != 0:
		call.ResponseAddr, call.Response = x.driver.ResponseAddr, x.driver.Response
	case frame.room > 0:
		call.ResponseAddr = frame.addr
		call.Response = make([]byte, frame.room+min(len(x.driver.Response), frame.driverRoom))
		copy(call.Response[:frame.room], response)
		copy(call.Response[frame.room:], x.driver.Response)
	}
	return nil
}

// descriptor returns the client's descriptor that a command names, or nil for -1.
func (x *exchange) descriptor(number int32) (node.Descriptor, error) {
	if number == -1 {
		return nil, nil
	}
	return x.call.Descriptor(number)
}

// ifSet returns a pointer to value if flag is set, and else nil.
func ifSet[T any](flag uint32, value T) *T {
	if flag == 0 {
		return nil
	}
	return &value
}
