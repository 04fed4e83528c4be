// Package uverbs is the codec of the kernel's uverbs write() commands and ioctls. It turns
// their bytes into requests of package objects, and the results into responses.
package uverbs

import (
	"errors"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/internal/objects"
)

// File is an open device, as a [node.File].
type File struct {
	*objects.Context
	memory memory.Space
	// fallsBack says that libibverbs has asked whether ioctls carry all commands, as one that has write() too does.
	fallsBack bool
	// asyncEvents is the process's descriptor, between the ioctl that makes the context and the one that fetches it.
	asyncEvents node.Descriptor
}

// NewFile returns the file of a context, which belongs to the process with the given memory.
func NewFile(context *objects.Context, space memory.Space) *File {
	return &File{Context: context, memory: space}
}

// Close implements [node.File].
func (f *File) Close() {
	if f.asyncEvents != nil {
		f.asyncEvents.Close()
	}
	f.Context.Close()
}

// Device implements [node.File].
func (f *File) Device() string { return f.Context.Device.Name }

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
func (f *File) Write(call *node.Call) error {
	if call.Ioctl != 0 {
		return f.ioctl(call)
	}
	if len(call.Data) < abi.Size[abi.CommandHeader]() {
		return ib.Refuse(syscall.EINVAL, "a command of %d bytes is shorter than its header", len(call.Data))
	}
	header := abi.Decode[abi.CommandHeader](call.Data)
	command, known := commands[header.Command]
	if !known {
		return ib.Refuse(syscall.EOPNOTSUPP, "%s does not have uverbs command %#x", f.Device(), uint32(header.Command))
	}
	return f.answer(command.verb, f.run(&command, header, call))
}

// answer ends a request, and names its verb in a refusal.
func (f *File) answer(verb objects.Verb, err error) error {
	f.Settle()
	refusal, refused := errors.AsType[*ib.Refusal](err)
	if !refused {
		return err
	}
	named := *refusal
	named.Cause = verb.String() + named.Cause
	if named.Subject == "" {
		return named.About("ibv_" + verb.String())
	}
	return &named
}

func (f *File) run(command *command, header abi.CommandHeader, call *node.Call) error {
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
