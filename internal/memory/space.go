// Package memory is how the core sees memory: a client's address space, and the
// pages that the device shares with it. The hosts provide both.
package memory

import "errors"

// The failures of an access. Errors wrap them.
var (
	// ErrFault is the error of an address that is not mapped with the needed protection.
	ErrFault = errors.New("no longer mapped with the needed protection")
	// ErrGone is the error of every access once the process has exited or called exec.
	ErrGone = errors.New("the process has ended")
)

// Span pairs an address in a client with bytes in the daemon.
type Span struct {
	Addr uint64
	Data []byte
	// Pages, where it has the address, is used in place of what the client has mapped there.
	Pages *Pages
	// Last asks that the span be moved only after all before it, in this call and earlier ones.
	Last bool
}

// Space is the address space of one client. Package memorytest checks its contract.
type Space interface {
	// Read fills the spans in order, or those of one page at once.
	// It returns how many it filled, and why it stopped short.
	// It acquires: what it reads is at least as new as what earlier calls have seen.
	Read(spans []Span) (int, error)
	// Write stores the spans in order. It returns how many it stored, and why it stopped short.
	Write(spans []Span) (int, error)
	// View returns the client's bytes themselves if the daemon has them mapped,
	// else nil. They are valid until the client's next request.
	View(addr uint64, length int) []byte
}

// Block is zeroed memory at an offset of its arena.
type Block struct {
	Offset uint64
	Bytes  []byte
}

// Arena is the content of a device's descriptor, which the client maps by offset.
type Arena interface {
	// Alloc returns a block of size bytes, rounded up to whole pages. The first is at offset 0.
	Alloc(size int) (Block, error)
	// Free releases a block. It ignores the zero Block.
	Free(Block)
}
