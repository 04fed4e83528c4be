// Package node is the device nodes under /dev/infiniband as a process uses them:
// open, write and close. It also says what the core needs of the host that a
// process runs on. Everything here runs on the core's one thread.
package node

import (
	"errors"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/memory"
)

// System is what a host provides for one process. Each method that makes a file
// also returns the process's descriptor for it, which the caller passes on or closes.
type System interface {
	Memory() Memory
	Bell() *proto.Bell
	// LockLimit returns how many bytes a real device would let the process pin.
	LockLimit() (bytes uint64, limited bool)
	// CheckRoom refuses further objects if the host is about to run out of memory for them.
	CheckRoom() error

	NewDeviceFile(name string) (DeviceFile, Descriptor, error)
	// NewEventQueue takes records whose size divides 4096. abandoned, if set, runs once the process has closed its end.
	NewEventQueue(recordSize int, abandoned func()) (EventQueue, Descriptor, error)
	NewReadiness(abandoned func()) (Readiness, Descriptor, error)
}

// Memory is a process's address space.
type Memory interface {
	memory.Space
	// CheckRange refuses a range that is not mapped with the needed protection. It touches no page.
	CheckRange(addr, length uint64, write bool) error
	// Mappings returns the mappings that cover a range, up to its first gap or as far as they are known.
	Mappings(addr, length uint64) []memory.Mapping
	// Pin says that the device uses a range, until the result is released. It is nil if the process pins nothing.
	Pin(r memory.Range, use memory.Use) *memory.Pages
}

// Inode is the number by which a process names one of its open nodes.
type Inode uint64

// FileID identifies a file.
type FileID struct {
	Device uint64
	Inode  Inode
}

// Descriptor is a file descriptor, or what a host has in its place.
type Descriptor interface {
	ID() FileID
	// Duplicate returns a descriptor that keeps the file, and so its ID, in use.
	Duplicate() (Descriptor, error)
	Close()
}

// DeviceFile is the file behind one open of a device, from which the provider maps rings and doorbell pages.
type DeviceFile interface {
	memory.Arena
	// Abandoned reports whether the process has let go of its last descriptor and mapping.
	Abandoned() bool
	// Retire makes Free leave blocks as they are: a process that outlives the device has yet to read its last
	// completions.
	Retire()
	Close()
}

// Source identifies, within a process, the object that an event is about.
type Source uint64

// NoSource is the source of a device's and a port's events, which are never withdrawn.
const NoSource Source = 0

// The failures of [EventQueue.Push].
var (
	ErrNoReader    = errors.New("nobody reads the events")
	ErrBacklogFull = errors.New("too many events are unread")
)

// EventQueue carries records that a process takes with read(), as it would from the kernel.
type EventQueue interface {
	// Push adds a record, which it does not retain.
	Push(source Source, record []byte) error
	// Withdraw makes sure that the process sees no more records of a source, and returns how many it had not read.
	Withdraw(source Source) (unread uint32)
	// Close ends the queue. The process can still read what is in it.
	Close()
}

// Readiness makes the descriptor of an rdma_cm channel readable while events wait. They are fetched by command.
type Readiness interface {
	// SetLevel says how many events wait.
	SetLevel(n int)
	// Abandoned reports whether the process has closed its last descriptor.
	Abandoned() bool
	Close()
}
