//go:build libibverbs && cgo && linux

package libibverbs

// #cgo LDFLAGS: -lrdmacm -libverbs -ldl
// #include "calls.h"
import "C"

import (
	"errors"
	"syscall"
	"unsafe"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// Linked says whether this build has the C libraries.
const Linked = true

// SourceOf returns the source of a host's devices. The libraries take the place of the kernel.
func SourceOf(h channel.Host) channel.Source {
	if h.Emulated() {
		return h.Source()
	}
	return source{h.Source()}
}

type source struct{ channel.Source }

// withDevices lends use the devices that libibverbs has a provider for.
func withDevices(use func([]*C.struct_ibv_device) error) error {
	var count C.int
	list, err := C.ibv_get_device_list(&count)
	switch {
	case list != nil:
		defer C.ibv_free_device_list(list)
		return use(unsafe.Slice(list, count))
	case errors.Is(err, syscall.ENOSYS): // the kernel has no RDMA modules
		return use(nil)
	}
	return refusal(err)
}

func nameOf(device *C.struct_ibv_device) string { return C.GoString(C.ibv_get_device_name(device)) }

func (source) List() (listed []proto.Device, err error) {
	err = withDevices(func(devices []*C.struct_ibv_device) error {
		for _, device := range devices {
			listed = append(listed, proto.Device{
				Name: nameOf(device), Model: Model, RNIC: device.transport_type == C.IBV_TRANSPORT_IWARP,
			})
		}
		return nil
	})
	return listed, err
}

func (source) Open(name string) (opened channel.File, err error) {
	if name == proto.NodeCM {
		return openCM()
	}
	err = withDevices(func(devices []*C.struct_ibv_device) (err error) {
		for _, device := range devices {
			if nameOf(device) == name {
				opened, err = openFile(device)
				return err
			}
		}
		return channel.Refuse(syscall.ENODEV, "libibverbs has no device %q", name)
	})
	return opened, err
}

// refusal returns the error of a call that failed and left its cause in errno, which not every provider sets.
func refusal(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EIO:
		return channel.ErrLost
	case syscall.EPROTONOSUPPORT:
		errno = syscall.EOPNOTSUPP
	case 0:
		errno = syscall.EINVAL
	}
	return &channel.Refusal{Errno: errno}
}

// pinningRefusal is refusal for a call that locks memory, where the usual cause is worth naming.
func pinningRefusal(err error) error {
	if errors.Is(err, syscall.ENOMEM) {
		return channel.Refuse(syscall.ENOMEM, `out of memory, or beyond the limit on locked memory ("ulimit -l")`)
	}
	return refusal(err)
}

// status returns the error of a call whose result is 0, an errno of either sign, or -1 with errno set.
func status(result C.int, errno error) error {
	switch result {
	case 0:
		return nil
	case -1:
		return refusal(errno)
	}
	return refusal(syscall.Errno(max(result, -result)))
}

// array returns n zeroed elements in C's memory. Pages that stay unused cost nothing.
func array[T any](n uint32) []T {
	var element T
	memory := C.calloc(C.size_t(max(n, 1)), C.size_t(unsafe.Sizeof(element)))
	if memory == nil {
		panic("verbs: out of memory")
	}
	return unsafe.Slice((*T)(memory), max(n, 1))
}

func free[T any](elements []T) { C.free(unsafe.Pointer(unsafe.SliceData(elements))) }
