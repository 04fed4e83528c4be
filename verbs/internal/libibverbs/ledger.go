//go:build libibverbs && cgo && linux

package libibverbs

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
)

// A provider posts a list up to the first request that does not fit, where package verbs posts all or none.
// So each queue has a ledger of its outstanding requests, which also keeps their IDs.

// ticket is what the library has as a request's ID: the handle of a ledger, and an entry in it.
type ticket uint64

func newTicket(ledger abi.Handle, entry uint32) ticket { return ticket(ledger)<<32 | ticket(entry) }

// retire returns the ID of a completed request, unless its QP has since been reset or closed.
// The caller holds the lock.
func (f *file) retire(t ticket) (id uint64, ok bool) {
	switch ledger := f.objects[abi.Handle(t>>32)].(type) {
	case *sendLedger:
		return ledger.retire(uint32(t))
	case *receiveLedger:
		return ledger.retire(uint32(t))
	}
	return 0, false
}

// sendLedger is a ring, since a completion also stands for the unsignaled requests before it.
// Posting and polling have different locks, and meet in head and tail.
type sendLedger struct {
	depth      uint32
	ids        []uint64
	head, tail atomic.Uint32
}

func newSendLedger(depth uint32) *sendLedger {
	return &sendLedger{depth: depth, ids: make([]uint64, 1<<bits.Len32(depth-1))}
}

func (l *sendLedger) place(entry uint32) *uint64 { return &l.ids[entry&uint32(len(l.ids)-1)] }

// reserve returns the entry of a request that follows so many staged ones.
func (l *sendLedger) reserve(staged uint32, id uint64) (entry uint32, ok bool) {
	entry = l.head.Load() + staged
	if entry-l.tail.Load() >= l.depth {
		return 0, false
	}
	*l.place(entry) = id
	return entry, true
}

func (l *sendLedger) retire(entry uint32) (id uint64, ok bool) {
	tail := l.tail.Load()
	if entry-tail >= l.head.Load()-tail {
		return 0, false
	}
	id = *l.place(entry)
	l.tail.Store(entry + 1)
	return id, true
}

// receiveLedger is a pool, since the receives of an SRQ complete in any order, and on several CQs.
type receiveLedger struct {
	mu      sync.Mutex
	depth   int
	entries []receiveEntry
	free    []uint32
}

type receiveEntry struct {
	id    uint64
	taken bool
}

// resize keeps the entries that are taken, wherever they are.
func (l *receiveLedger) resize(depth uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.depth = int(depth)
	if len(l.entries) >= l.depth {
		return
	}
	l.free = append(make([]uint32, 0, depth), l.free...)
	for entry := uint32(len(l.entries)); entry < depth; entry++ {
		l.free = append(l.free, entry)
	}
	l.entries = append(l.entries, make([]receiveEntry, l.depth-len(l.entries))...)
}

func (l *receiveLedger) reserve(id uint64) (entry uint32, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.entries)-len(l.free) >= l.depth {
		return 0, false
	}
	last := len(l.free) - 1
	entry, l.free = l.free[last], l.free[:last]
	l.entries[entry] = receiveEntry{id, true}
	return entry, true
}

func (l *receiveLedger) retire(entry uint32) (id uint64, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if int(entry) >= len(l.entries) || !l.entries[entry].taken {
		return 0, false
	}
	l.entries[entry].taken = false
	l.free = append(l.free, entry)
	return l.entries[entry].id, true
}
