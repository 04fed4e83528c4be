package verbs

import (
	"slices"
	"sync"
)

// eventQueue holds the asynchronous events that the program has not yet taken.
type eventQueue struct {
	mu     sync.Mutex
	unread []Event
	// counts holds the number of unread events of each open resource that has any.
	counts map[Resource]int
	// stale counts the events of closed resources, which are left in place until they are many.
	stale int
	ready signal
}

func newEventQueue() eventQueue { return eventQueue{counts: map[Resource]int{}, ready: newSignal()} }

func (q *eventQueue) add(e Event, o object) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if o == nil || !o.base().closed.Load() {
		q.unread = append(q.unread, e)
		q.counts[e.Resource]++
		q.ready.raise()
	}
}

func (q *eventQueue) take() (Event, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.unread) > 0 {
		event := q.unread[0]
		q.unread = q.unread[1:]
		if q.isStale(event) {
			q.stale--
			continue
		}
		q.counts[event.Resource]--
		if len(q.unread) > 0 {
			q.ready.raise()
		}
		return event, true
	}
	return Event{}, false
}

func (q *eventQueue) isStale(e Event) bool { return q.counts[e.Resource] == 0 }

// drop discards the events of a resource that has been closed.
func (q *eventQueue) drop(r Resource) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stale += q.counts[r]
	delete(q.counts, r)
	if q.stale > len(q.unread)/2 {
		q.unread, q.stale = slices.DeleteFunc(q.unread, q.isStale), 0
	}
}
