// Package logqueue keeps a slow or absent reader of a log from holding up whoever writes to it.
package logqueue

import (
	"sync"
	"time"
)

// Capacity is how many entries may wait for the reader. Later ones are dropped and counted.
const Capacity = 4096

// Queue passes entries to a writer that may block, in a goroutine that exists only while some wait.
type Queue[T any] struct {
	write       func(T)
	noteDropped func(count int)

	mu      sync.Mutex
	waiting []entry[T]
	// empty closes when the goroutine has written everything. It is nil while there is no goroutine.
	empty chan struct{}
	// writingSince is when the write under way began.
	writingSince time.Time
	closed       bool
}

type entry[T any] struct {
	value T
	// droppedAfter counts the entries that should have followed this one.
	droppedAfter int
}

// NewQueue returns a queue that calls write for each entry, and noteDropped in the place of those that it had to drop.
func NewQueue[T any](write func(T), noteDropped func(count int)) *Queue[T] {
	return &Queue[T]{write: write, noteDropped: noteDropped}
}

// Put adds an entry. It never waits for the writer.
func (q *Queue[T]) Put(value T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		return
	case len(q.waiting) == Capacity:
		q.waiting[Capacity-1].droppedAfter++
		return
	}
	q.waiting = append(q.waiting, entry[T]{value: value})
	if q.empty == nil {
		q.empty, q.writingSince = make(chan struct{}), time.Now()
		go q.drain()
	}
}

func (q *Queue[T]) drain() {
	for {
		e, ok := q.next()
		if !ok {
			return
		}
		q.write(e.value)
		if e.droppedAfter > 0 {
			q.noteDropped(e.droppedAfter)
		}
	}
}

func (q *Queue[T]) next() (e entry[T], ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		close(q.empty)
		q.empty, q.waiting = nil, nil
		return e, false
	}
	e = q.waiting[0]
	q.waiting[0] = entry[T]{}
	q.waiting, q.writingSince = q.waiting[1:], time.Now()
	return e, true
}

// Flush waits until everything is written, but no longer than limit. Time that the
// writer has already spent on one entry counts, so a stuck writer is waited for only once.
func (q *Queue[T]) Flush(limit time.Duration) {
	began := time.Now()
	for {
		q.mu.Lock()
		empty, spent := q.empty, max(time.Since(began), time.Since(q.writingSince))
		q.mu.Unlock()
		if empty == nil || spent >= limit {
			return
		}
		select {
		case <-empty:
			return
		case <-time.After(limit - spent):
		}
	}
}

// Close is [Queue.Flush], after which what is left and what comes later is discarded.
func (q *Queue[T]) Close(limit time.Duration) {
	q.Flush(limit)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed, q.waiting = true, nil
}
