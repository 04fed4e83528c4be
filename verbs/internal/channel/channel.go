// Package channel carries commands in the kernel's RDMA ABI, to the rxed daemon over
// its socket, to the kernel through /dev/infiniband, or to an emulator in this process.
package channel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
)

// The failures that are not a device's answer.
var (
	ErrClosed error = closedError{}
	ErrLost         = errors.New("the device has failed or its daemon has gone")
)

// closedError also matches net.ErrClosed, since package cm follows package net.
type closedError struct{}

func (closedError) Error() string { return "already closed" }

func (closedError) Is(target error) bool { return target == net.ErrClosed }

// Refusal is a command's errno, with the daemon's reason. The kernel gives none.
type Refusal struct {
	Errno  syscall.Errno
	Reason string
	// SubjectLength is that of the command's name, if Reason starts with it and a colon.
	SubjectLength int
}

// Refuse returns a [*Refusal] that the library itself has decided on.
func Refuse(errno syscall.Errno, format string, args ...any) error {
	return &Refusal{Errno: errno, Reason: fmt.Sprintf(format, args...)}
}

// Explanation is the reason without its subject.
func (r *Refusal) Explanation() string {
	if r.SubjectLength <= 0 || r.SubjectLength > len(r.Reason) {
		return r.Reason
	}
	return strings.TrimPrefix(r.Reason[r.SubjectLength:], ": ")
}

func (r *Refusal) Error() string {
	if r.Reason == "" {
		return r.Errno.Error()
	}
	return r.Reason
}

func (r *Refusal) Unwrap() error { return r.Errno }

// File is an open device node. Write may be called at any time, from any
// goroutine. The other methods must not overlap Close or follow it.
type File interface {
	// Write runs a command that names [abi.Address] of response as the place for
	// its response. Descriptors in either are this process's. If the command waits
	// for an event, ctx or Close ends the wait. Errors are a [*Refusal],
	// [ErrClosed], [ErrLost] or that of ctx.
	Write(ctx context.Context, command, response []byte) error
	// GIDs returns the present table of one of the device's ports.
	GIDs(port uint8) ([]proto.GID, error)
	// Counters returns the counters of one of its ports, by their names in sysfs.
	Counters(port uint8) (map[string]uint64, error)
	// Map maps part of the node, for reading and writing.
	Map(offset uint64, size int) (*Memory, error)
	// Alloc returns zeroed, page-aligned memory that the device reaches at the least cost.
	Alloc(size int) (*Memory, error)
	// Expose returns the address at which the device reaches a pinned buffer, until withdraw is called.
	// It differs from the buffer's own by a multiple of alignment, which is at most a page.
	Expose(buf []byte, alignment uint64) (addr uint64, withdraw func())
	// Pass returns the number by which a command names a file, until done is called.
	Pass(file *os.File) (number int32, done func(), err error)
	// Events takes over an event descriptor from a response.
	Events(number int32) io.ReadCloser
	// Posting comes before sends are posted on a QP, so that a strict run can name the caller.
	Posting(qp abi.Handle)
	// Ring tells the device of new send work on a QP that is ready to send. It does not allocate.
	Ring(qp abi.Handle) error
	// RingIfFailed tells the device of new receives, which matters only if it must flush them.
	RingIfFailed(qp abi.Handle)
	// Idle lets the device have the processor after a poll that found nothing.
	Idle()
	// Explain says why a QP last failed, if that is known.
	Explain(qp abi.Handle) string
	// Close destroys all that was created through the file.
	Close()
}

// Memory is memory that the device reaches, and that does not move. It may outlive its File.
type Memory struct {
	Bytes []byte
	free  func()
}

// NewMemory returns memory that free releases.
func NewMemory(bytes []byte, free func()) *Memory { return &Memory{bytes, free} }

// Free unmaps the memory. It ignores nil, and memory that is already free.
func (m *Memory) Free() {
	if m != nil && m.Bytes != nil {
		m.Bytes = nil
		m.free()
	}
}
