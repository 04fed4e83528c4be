//go:build libibverbs && cgo && linux

package libibverbs

// #include <rdma/rdma_cma.h>
// #include <unistd.h>
import "C"

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// cmFile is an event channel of librdmacm. Its commands have no driver's part, and are the same for every device,
// so package cm's own go to the channel's descriptor, as librdmacm's would.
type cmFile struct {
	channel.File
	events  *C.struct_rdma_event_channel
	closing sync.Once
}

func openCM() (channel.File, error) {
	events, errno := C.rdma_create_event_channel()
	if events == nil {
		return nil, fmt.Errorf("librdmacm finds no device, or no /dev/infiniband/rdma_cm: %w", refusal(errno))
	}
	node, err := pollable(events.fd, proto.NodeCM)
	if err != nil {
		C.rdma_destroy_event_channel(events)
		return nil, err
	}
	fd := events.fd
	commands := channel.NewCM(node, func(command []byte) error { return write(fd, command) })
	return &cmFile{File: commands, events: events}, nil
}

func write(fd C.int, command []byte) error {
	for {
		written, err := C.write(fd, unsafe.Pointer(&command[0]), C.size_t(len(command)))
		errno, _ := errors.AsType[syscall.Errno](err)
		switch {
		case written >= 0:
			return nil
		case errno == syscall.EIO:
			return channel.ErrLost
		case errno != syscall.EINTR:
			return &channel.Refusal{Errno: errno}
		}
	}
}

// Write pins the response, whose address is in the command.
func (f *cmFile) Write(ctx context.Context, command, response []byte) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	if len(response) > 0 {
		pinner.Pin(&response[0])
	}
	return f.File.Write(ctx, command, response)
}

func (f *cmFile) Close() {
	f.closing.Do(func() {
		f.File.Close() // waits for the commands that are under way
		C.rdma_destroy_event_channel(f.events)
	})
}
