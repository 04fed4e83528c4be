package provider

import "sync"

// Directory finds the queue that a completion names. Queues are added without their CQ's lock,
// so it has its own; Find and Remove are called with the CQ's.
type Directory[Number comparable, Queue any] struct {
	mu         sync.Mutex
	queues     map[Number]*Queue
	last       *Queue
	lastNumber Number
}

// Add enters a queue.
func (d *Directory[Number, Queue]) Add(number Number, q *Queue) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.queues == nil {
		d.queues = map[Number]*Queue{}
	}
	d.queues[number] = q
}

// Remove forgets a queue.
func (d *Directory[Number, Queue]) Remove(number Number) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.queues, number)
	d.last = nil
}

// Find returns nil if no queue has the number. A run of completions of one queue takes the lock once.
func (d *Directory[Number, Queue]) Find(number Number) *Queue {
	if d.last == nil || d.lastNumber != number {
		d.mu.Lock()
		d.last, d.lastNumber = d.queues[number], number
		d.mu.Unlock()
	}
	return d.last
}
