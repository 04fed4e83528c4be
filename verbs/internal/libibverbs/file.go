//go:build libibverbs && cgo && linux

package libibverbs

// #include <unistd.h>
// #include "calls.h"
import "C"

import (
	"errors"
	"sync"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/wire/roce"
)

// file is an open device. It is a [channel.File], and the context of its own provider.
type file struct {
	channel.Hardware
	context     *C.struct_ibv_context
	completions *C.struct_ibv_comp_channel
	features    *features
	// The index of a reader is the descriptor that a response names for it.
	readers [2]*eventReader

	// mu guards the tables. A batch of sends holds it from the first object that it names until it is posted,
	// so that none is freed meanwhile.
	mu         sync.RWMutex
	objects    map[abi.Handle]any
	lastHandle abi.Handle
	regions    map[roce.Key]*region
}

func openFile(device *C.struct_ibv_device) (channel.File, error) {
	opened, err := C.ibv_open_device(device)
	if opened == nil {
		return nil, refusal(err)
	}
	f := &file{context: opened, objects: map[abi.Handle]any{}, regions: map[roce.Key]*region{}}
	f.features, err = f.learnFeatures()
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Close may be repeated, since it also ends the provider's context.
func (f *file) Close() {
	if f.context == nil {
		return
	}
	for _, r := range f.readers {
		if r != nil {
			r.Close()
		}
	}
	// A lost device destroys no CQ, and the library then keeps the channel.
	if f.completions != nil && C.ibv_destroy_comp_channel(f.completions) != 0 {
		C.close(f.completions.fd)
	}
	C.ibv_close_device(f.context)
	f.context = nil
}

// Map has no use, since the library's providers map what they need.
func (f *file) Map(uint64, int) (*channel.Memory, error) { return nil, errors.ErrUnsupported }

// Ring has nothing to do, since the library's providers ring as they post.
func (f *file) Ring(abi.Handle) error { return nil }

// add gives an object a handle, which is never 0.
func (f *file) add(object any) abi.Handle {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastHandle++
	for f.lastHandle == 0 || f.objects[f.lastHandle] != nil {
		f.lastHandle++
	}
	f.put(f.lastHandle, object)
	return f.lastHandle
}

// put is called with the lock.
func (f *file) put(handle abi.Handle, object any) {
	f.objects[handle] = object
	if r, ok := object.(*region); ok {
		f.regions[r.key()] = r
	}
}

func (f *file) restore(handle abi.Handle, object any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.put(handle, object)
}

// remove waits for the posts that may be using an object.
func (f *file) remove(handle abi.Handle) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r, ok := f.objects[handle].(*region); ok {
		delete(f.regions, r.key())
	}
	delete(f.objects, handle)
}

// find returns nil for the handle 0.
func find[T any](f *file, handle abi.Handle) *T {
	f.mu.RLock()
	defer f.mu.RUnlock()
	object, _ := f.objects[handle].(*T)
	return object
}

// destroy forgets an object, unless the call that destroys it fails.
func destroy[T any](f *file, handle abi.Handle, call func(*T) C.int) error {
	object := find[T](f, handle)
	f.remove(handle)
	err := status(call(object), nil)
	if err != nil {
		f.restore(handle, object)
	}
	return err
}

// added answers a command whose call has returned a new object, or else set errno.
func added[T any](f *file, object *T, errno error) (abi.HandleOnly, error) {
	if object == nil {
		return abi.HandleOnly{}, refusal(errno)
	}
	return abi.HandleOnly{Handle: f.add(object)}, nil
}
