package server

import (
	"errors"
	"syscall"

	"github.com/rxed-project/rxed/internal/ib"
)

// Node opens a device node for a process. It returns the file and the client's
// descriptor for it, which the server marks, passes on and closes.
type Node func(p *Process) (file File, fd int, err error)

// File is an open device node.
type File interface {
	// Write serves one write(). An error should be an [ib.Refusal], whose text
	// says what was asked; the server logs it and reports it by its blame.
	Write(call *Call) error
	// Device names the device that refusals concern, or is empty.
	Device() string
	// Abandoned reports whether the client has let go of its last descriptor.
	Abandoned() bool
	// Close destroys all that was created through the file.
	Close()
}

// QPMaker is a File whose provider may refuse a QP without asking the daemon.
type QPMaker interface {
	// ExplainRefusedQP returns what is wrong with a struct ibv_qp_cap, or nil.
	ExplainRefusedQP(capacities []byte) error
}

// Call is one write() on a device node.
type Call struct {
	// Data is what the program wrote. It is valid until Write returns.
	Data []byte

	passed   int
	wanted   int32
	wait     bool
	addr     uint64
	response []byte
	give     int
	giveAt   int
}

// NewCall returns the call for the given bytes.
func NewCall(data []byte) *Call { return &Call{Data: data, passed: -1, wanted: -1, give: -1} }

// Respond sets the bytes that the client finds at addr when write() returns.
func (c *Call) Respond(addr uint64, data []byte) { c.addr, c.response = addr, data }

// Response returns what Respond set.
func (c *Call) Response() []byte { return c.response }

// GiveFD passes a descriptor to the client and closes it. Its number there replaces the int32 at an offset of the response.
func (c *Call) GiveFD(fd, offset int) { c.give, c.giveAt = fd, offset }

// FD returns a descriptor, valid until Write returns, for the client's
// descriptor with the given number. If it returns an error, Write must return
// that having changed nothing, and the client sends the command again with the descriptor.
func (c *Call) FD(number int32) (int, error) {
	switch {
	case c.passed >= 0:
		return c.passed, nil
	case number < 0:
		return -1, ib.Refuse(syscall.EBADF, "%d is not a descriptor", number)
	}
	c.wanted = number
	return -1, errAgain
}

// Repeated reports whether the command has come before, and now carries the descriptor that FD asked for.
func (c *Call) Repeated() bool { return c.passed >= 0 }

// Wait returns the error with which Write makes the client read one byte from the file and then try again.
func (c *Call) Wait() error {
	c.wait = true
	return errAgain
}

var errAgain = errors.New("the client must send the command again")
