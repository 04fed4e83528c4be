//go:build libibverbs && cgo && linux

package libibverbs

// #include "calls.h"
import "C"

import (
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
)

// The indices of a file's readers.
const (
	asyncEvents = iota
	cqEvents
)

// pollable returns a copy of a library's descriptor, on which reads park in the runtime's poller. Both stop blocking.
func pollable(fd C.int, name string) (*os.File, error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	_ = unix.SetNonblock(copied, true) // cannot fail on an open descriptor
	return os.NewFile(uintptr(copied), name), nil
}

// eventReader gives the library's events in the kernel's form, one for each Read.
// Close waits for a call of the library that is under way.
type eventReader struct {
	io.Closer
	raw syscall.RawConn
	// take is made once, so that reading allocates nothing. It leaves its result in event.
	take  func(uintptr) bool
	event C.struct_event
}

func newEventReader(fd C.int, next func() C.struct_event) (*eventReader, error) {
	file, err := pollable(fd, "RDMA events")
	if err != nil {
		return nil, err
	}
	r := &eventReader{Closer: file}
	r.raw, _ = file.SyscallConn() // fails only on a closed file
	r.take = func(uintptr) bool {
		r.event = next()
		return r.event.error != C.EAGAIN
	}
	return r, nil
}

// Read relies on a completion event being the start of an asynchronous one.
func (r *eventReader) Read(record []byte) (int, error) {
	if err := r.raw.Read(r.take); err != nil {
		return 0, err
	}
	if r.event.error != 0 {
		return 0, syscall.Errno(r.event.error)
	}
	event := abi.AsyncEvent{Element: uint64(r.event.element), EventType: uint32(r.event._type)}
	return copy(record, abi.Bytes(&event)), nil
}

func (f *file) getContext(abi.ResponseOnly) (response abi.GetContextResp, err error) {
	context := f.context
	f.readers[asyncEvents], err = newEventReader(context.async_fd,
		func() C.struct_event { return C.next_async_event(context) })
	return abi.GetContextResp{AsyncFD: asyncEvents}, err
}

func (f *file) createCompChannel(abi.ResponseOnly) (response abi.CreateCompChannelResp, err error) {
	created, errno := C.ibv_create_comp_channel(f.context)
	if created == nil {
		return response, refusal(errno)
	}
	f.completions = created
	f.readers[cqEvents], err = newEventReader(created.fd, func() C.struct_event { return C.next_cq_event(created) })
	return abi.CreateCompChannelResp{FD: cqEvents}, err
}

func (f *file) Events(number int32) io.ReadCloser { return f.readers[number] }
