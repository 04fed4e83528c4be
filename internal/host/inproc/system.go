package inproc

import (
	"errors"
	"os"
	"syscall"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/node"
)

// system is a process as the core sees it.
type system struct {
	host   *Host
	memory *space
	bell   *proto.Bell
	// ringBytes is what the process's device files hold.
	ringBytes int
}

func (s *system) Memory() node.Memory { return s.memory }

func (s *system) Bell() *proto.Bell { return s.bell }

func (s *system) LockLimit() (bytes uint64, limited bool) { return 0, false }

// CheckRoom refuses nothing: the memory is the program's own.
func (s *system) CheckRoom() error { return nil }

// descriptor is the process's end of one of three kinds of file.
type descriptor struct {
	id        node.FileID
	device    *deviceFile
	events    *eventQueue
	readiness *readiness
}

func (h *Host) newID() node.FileID {
	h.lastInode++
	return node.FileID{Inode: h.lastInode}
}

func (d *descriptor) ID() node.FileID { return d.id }

func (d *descriptor) Duplicate() (node.Descriptor, error) { return nil, errors.ErrUnsupported }

func (d *descriptor) Close() {
	if d.events != nil {
		d.events.abandon()
	}
}

func (s *system) NewDeviceFile(string) (node.DeviceFile, node.Descriptor, error) {
	f := &deviceFile{system: s}
	return f, &descriptor{id: s.host.newID(), device: f}, nil
}

// deviceFile hands out blocks of Go memory. A block lasts as long as either side refers to it.
type deviceFile struct {
	system *system
	blocks segments
	size   uint64
}

func (f *deviceFile) Alloc(size int) (memory.Block, error) {
	size = roundUp(max(size, 1), os.Getpagesize())
	if f.system.ringBytes+size > maxAllocation {
		return memory.Block{}, ib.Refuse(syscall.ENOMEM,
			"%d more bytes of rings would pass the limit of %d MiB for one process", size, maxAllocation>>20)
	}
	block := memory.Block{Offset: f.size, Bytes: newPages(size)}
	f.blocks.add(block.Offset, block.Bytes)
	f.size += uint64(size)
	f.system.ringBytes += size
	return block, nil
}

func (f *deviceFile) Free(block memory.Block) {
	if block.Bytes != nil {
		f.blocks.remove(block.Offset)
		f.system.ringBytes -= len(block.Bytes)
	}
}

// Abandoned is false, because a process here always says when it closes a file.
func (*deviceFile) Abandoned() bool { return false }

func (*deviceFile) Retire() {}

func (*deviceFile) Close() {}

func (s *system) NewReadiness(func()) (node.Readiness, node.Descriptor, error) {
	r := &readiness{readable: make(chan struct{})}
	return r, &descriptor{id: s.host.newID(), readiness: r}, nil
}

// readiness keeps a channel closed while events wait.
type readiness struct {
	readable    chan struct{}
	set, closed bool
}

func (r *readiness) SetLevel(n int) {
	switch set := n > 0 || r.closed; {
	case set && !r.set:
		close(r.readable)
	case !set && r.set:
		r.readable = make(chan struct{})
	}
	r.set = n > 0 || r.closed
}

func (*readiness) Abandoned() bool { return false }

func (r *readiness) Close() {
	r.closed = true
	r.SetLevel(0)
}
