// Package fifo has first-in, first-out containers for the data path.
package fifo

// Queue is a queue that stops allocating once it has grown. Its zero value is empty.
type Queue[T any] struct {
	slots       []T
	head, count int
}

// Len returns the number of elements.
func (q *Queue[T]) Len() int { return q.count }

// At returns the element i places behind the oldest.
func (q *Queue[T]) At(i int) T { return q.slots[(q.head+i)&(len(q.slots)-1)] }

// Push adds an element.
func (q *Queue[T]) Push(v T) {
	if q.count == len(q.slots) {
		grown := make([]T, max(2*q.count, 16))
		for i := range q.count {
			grown[i] = q.At(i)
		}
		q.slots, q.head = grown, 0
	}
	q.slots[(q.head+q.count)&(len(q.slots)-1)] = v
	q.count++
}

// Pop removes the oldest element of a queue that is not empty.
func (q *Queue[T]) Pop() (v T) {
	v, q.slots[q.head] = q.slots[q.head], v
	q.head, q.count = (q.head+1)&(len(q.slots)-1), q.count-1
	return v
}

// HistoryLen is how many keys a [History] remembers.
const HistoryLen = 4096

// History is a map that forgets its oldest keys. Its zero value is empty.
type History[K comparable, V any] struct {
	entries map[K]V
	order   Queue[K]
}

// Get returns the value of a key, and whether the key is remembered.
func (h *History[K, V]) Get(key K) (V, bool) {
	value, ok := h.entries[key]
	return value, ok
}

// Put sets the value of a key. A key that is remembered keeps its age.
func (h *History[K, V]) Put(key K, value V) {
	if h.entries == nil {
		h.entries = map[K]V{}
	}
	if _, known := h.entries[key]; !known {
		if h.order.Len() == HistoryLen {
			delete(h.entries, h.order.Pop())
		}
		h.order.Push(key)
	}
	h.entries[key] = value
}
