package node

import (
	"errors"
	"syscall"

	"github.com/rxed-project/rxed/internal/ib"
)

// ErrWait is the error with which a command makes the process wait until the file is readable, and then try again.
var ErrWait = errors.New("no event is waiting")

// DescriptorError is the error with which a command asks to come again, carrying one of the process's descriptors.
type DescriptorError struct{ Number int32 }

func (*DescriptorError) Error() string { return "the command needs a descriptor of the process" }

// Call is one write() or ioctl on a device node. The host fills in Data, Ioctl and Passed, and the file the rest.
type Call struct {
	// Data is what the program wrote. It and Passed are valid until Write returns.
	Data []byte
	// Ioctl is 0 for a write(). Otherwise it is the address of the ioctl's argument, of which Data is a copy.
	Ioctl uint64
	// Passed is the descriptor that a [DescriptorError] asked for, when the command comes again.
	Passed Descriptor

	// Response is what the process finds at ResponseAddr when write() returns.
	Response     []byte
	ResponseAddr uint64
	// Made, if set, goes to the process, where its number replaces the int32 that Response starts with.
	Made Descriptor
}

// Descriptor returns the process's descriptor with the given number. If it
// returns an error, Write must return that having changed nothing.
func (c *Call) Descriptor(number int32) (Descriptor, error) {
	switch {
	case c.Passed != nil:
		return c.Passed, nil
	case number < 0:
		return nil, ib.Refuse(syscall.EBADF, "%d is not a descriptor", number)
	}
	return nil, &DescriptorError{number}
}
