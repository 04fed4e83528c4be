// Package channel carries commands in the kernel's RDMA ABI, either to the rxed
// daemon over its socket or to the kernel through /dev/infiniband.
package channel

import (
	"context"
	"errors"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
)

// The failures that are not a device's answer.
var (
	ErrClosed = errors.New("already closed")
	ErrLost   = errors.New("the device has failed or its daemon has gone")
)

// Refusal is a command's errno, with the daemon's reason. The kernel gives none.
type Refusal struct {
	Errno  syscall.Errno
	Reason string
}

func (r *Refusal) Error() string {
	if r.Reason == "" {
		return r.Errno.Error()
	}
	return r.Reason
}

func (r *Refusal) Unwrap() error { return r.Errno }

// Host is a daemon, or the kernel if Socket is empty. All files that a process
// opens on equal Hosts share one connection, so the daemon sees one owner.
type Host struct {
	Socket, Token string
}

// File is an open device node. Write may be called at any time, from any
// goroutine. The other methods must not overlap Close or follow it.
type File interface {
	// Write runs a command that names [abi.Address] of response as the place for
	// its response. Descriptors in either are this process's. If the command waits
	// for an event, ctx or Close ends the wait. Errors are a [*Refusal],
	// [ErrClosed], [ErrLost] or that of ctx.
	Write(ctx context.Context, command, response []byte) error
	// Describe returns the device's entry of [Host.List] as it is now.
	Describe() (proto.Device, error)
	// Map maps part of the node, for reading and writing.
	Map(offset uint64, size int) (*Memory, error)
	// Alloc returns zeroed, page-aligned memory that the device reaches at the least cost.
	Alloc(size int) (*Memory, error)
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

// Memory is a mapping outside Go's heap. It may outlive its File.
type Memory struct {
	Bytes []byte
	free  func()
}

// Free unmaps the memory. It ignores nil, and memory that is already free.
func (m *Memory) Free() {
	if m != nil && m.Bytes != nil {
		m.Bytes = nil
		m.free()
	}
}
