package connectx

import (
	"math/bits"
	"sync/atomic"
)

// WorkQueue counts the requests of a ring whose slots return when their completions are polled. Indices run free.
// Posting and polling have different locks, and meet in head and tail.
type WorkQueue struct {
	depth uint32
	// ids holds the ID of each request, for which a WQE has no room. Its length is a power of two.
	ids        []uint64
	staged     uint32
	head, tail atomic.Uint32
}

// Init makes room for depth requests, and returns the power of two that is not below it.
func (q *WorkQueue) Init(depth uint32) (slots uint32) {
	slots = 1 << bits.Len32(max(depth, 1)-1)
	q.depth, q.ids = depth, make([]uint64, slots)
	return slots
}

// Reserve returns the index of one more request, unless the queue is full.
func (q *WorkQueue) Reserve(id uint64) (index uint32, ok bool) {
	index = q.staged
	if index-q.tail.Load() >= q.depth {
		return 0, false
	}
	q.staged++
	q.ids[index&uint32(len(q.ids)-1)] = id
	return index, true
}

// Publish counts the reserved requests as posted, and returns their indices.
func (q *WorkQueue) Publish() (first, end uint32) { return q.head.Swap(q.staged), q.staged }

// Abort implements [provider.Queue].
func (q *WorkQueue) Abort() { q.staged = q.head.Load() }

// Unfinished returns the indices of the requests that are posted and not retired.
func (q *WorkQueue) Unfinished() (first, end uint32) { return q.tail.Load(), q.head.Load() }

// Retire frees the oldest request that has a completion, with the unsignaled ones before it, and returns its ID.
func (q *WorkQueue) Retire(unsignaled uint32) (id uint64, ok bool) {
	first, end := q.Unfinished()
	if unsignaled >= end-first {
		return 0, false
	}
	id = q.ids[(first+unsignaled)&uint32(len(q.ids)-1)]
	q.tail.Store(first + unsignaled + 1)
	return id, true
}

// Rewind forgets all requests.
func (q *WorkQueue) Rewind() {
	q.staged = 0
	q.head.Store(0)
	q.tail.Store(0)
}
