package inproc

import (
	"bytes"
	"io"
	"sync"

	"github.com/rxed-project/rxed/internal/node"
)

// eventQueue is guarded by the host's lock.
type eventQueue struct {
	changed *sync.Cond
	records []record
	// unread counts each source's records. Those of a source that it lacks have been withdrawn.
	unread            map[node.Source]uint32
	closed, abandoned bool
	onAbandoned       func()
}

type record struct {
	source node.Source
	data   []byte
}

func (s *system) NewEventQueue(_ int, abandoned func()) (node.EventQueue, node.Descriptor, error) {
	q := &eventQueue{changed: sync.NewCond(&s.host.mu), unread: map[node.Source]uint32{}, onAbandoned: abandoned}
	return q, &descriptor{id: s.host.newID(), events: q}, nil
}

func (q *eventQueue) Push(source node.Source, data []byte) error {
	if q.closed || q.abandoned {
		return node.ErrNoReader
	}
	q.records = append(q.records, record{source, bytes.Clone(data)})
	q.unread[source]++
	q.changed.Signal()
	return nil
}

func (q *eventQueue) Withdraw(source node.Source) uint32 {
	unread := q.unread[source]
	delete(q.unread, source)
	return unread
}

func (q *eventQueue) Close() {
	q.closed = true
	q.changed.Broadcast()
}

func (q *eventQueue) abandon() {
	q.abandoned, q.records = true, nil
	q.changed.Broadcast()
	if q.onAbandoned != nil {
		q.onAbandoned()
	}
}

// take waits for a record, and returns nil at the end of the queue.
func (q *eventQueue) take() []byte {
	for {
		for len(q.records) > 0 {
			next := q.records[0]
			q.records = q.records[1:]
			if q.unread[next.source] > 0 {
				q.unread[next.source]--
				return next.data
			}
		}
		if q.closed || q.abandoned {
			return nil
		}
		q.changed.Wait()
	}
}

// Events takes over an event descriptor from a response. Each read gives one record.
func (p *Process) Events(number int32) io.ReadCloser {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	d, _ := p.descriptors[number].(*descriptor)
	return &eventReader{p, number, d.events}
}

type eventReader struct {
	process *Process
	number  int32
	queue   *eventQueue
}

func (r *eventReader) Read(b []byte) (int, error) {
	r.process.host.mu.Lock()
	defer r.process.host.mu.Unlock()
	data := r.queue.take()
	if data == nil {
		return 0, io.EOF
	}
	return copy(b, data), nil
}

func (r *eventReader) Close() error {
	r.process.CloseDescriptor(r.number)
	return nil
}
