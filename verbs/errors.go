package verbs

import (
	"errors"
	"syscall"

	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

var (
	// ErrClosed means that a resource, or its device, was closed before or during the call.
	// It matches [net.ErrClosed].
	ErrClosed = channel.ErrClosed
	// ErrDeviceLost means that the device failed for good or that its daemon has gone. Only Close still works.
	ErrDeviceLost = channel.ErrLost
	// ErrQueueFull means that a batch did not fit. Slots come free as signaled work completes.
	ErrQueueFull = provider.ErrQueueFull
	// ErrOverrun means that a CQ overflowed and lost completions.
	ErrOverrun = errors.New("the completion queue overflowed")
)

// OpError says what failed and why.
type OpError struct {
	// Op is what was attempted, such as "modify QP 0x11 to RTR".
	Op string
	// Reason is the cause in words. The kernel's devices give none.
	Reason string
	// Err is usually a [syscall.Errno] or a [Status].
	Err error
}

func (e *OpError) Error() string {
	if e.Reason == "" {
		return e.Op + ": " + e.Err.Error()
	}
	if status, ok := errors.AsType[Status](e.Err); ok {
		return e.Op + ": " + status.Error() + ": " + e.Reason
	}
	return e.Op + ": " + e.Reason
}

func (e *OpError) Unwrap() error { return e.Err }

// failed returns err as an [*OpError], or nil.
func failed(op string, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*channel.Refusal](err); ok {
		return &OpError{Op: op, Reason: refusal.Explanation(), Err: refusal.Errno}
	}
	return &OpError{Op: op, Err: err}
}

func invalid(format string, args ...any) error {
	return channel.Refuse(syscall.EINVAL, format, args...)
}

func (d *Device) lacks(feature string) error {
	return channel.Refuse(syscall.EOPNOTSUPP, "%s does not support %s", d.info.Name, feature)
}
