package rdmanet

import (
	"sync"
	"time"
)

// direction is the reading or the writing half of a connection. Its callers take turns.
type direction struct {
	// turn is a channel, because a goroutine that waits for a mutex stops the clock of a synctest bubble.
	turn chan struct{}
	// buffer and timer belong to the holder of the turn.
	buffer []byte
	timer  *time.Timer

	woken chan struct{}
	// deadline is guarded by the connection's lock.
	deadline time.Time
}

func newDirection(buffer []byte) *direction {
	d := &direction{turn: make(chan struct{}, 1), buffer: buffer, woken: make(chan struct{}, 1)}
	d.timer = time.AfterFunc(time.Hour, d.wake)
	d.timer.Stop()
	return d
}

func (d *direction) acquire() { d.turn <- struct{}{} }

func (d *direction) release() { <-d.turn }

// span returns the place of up to n bytes of the stream, from a position on. It stops where the buffer wraps.
func (d *direction) span(position, n uint64) []byte {
	rest := d.buffer[position%uint64(len(d.buffer)):]
	return rest[:min(n, uint64(len(rest)))]
}

func (d *direction) expired() bool { return !d.deadline.IsZero() && time.Until(d.deadline) <= 0 }

// wake makes the holder of the turn look at the connection again.
func (d *direction) wake() { raise(d.woken) }

// raise wakes the goroutine that waits on a channel with room for one, now or when it comes.
func raise(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// wait gives up the connection's lock until a wake-up or the deadline.
func (d *direction) wait(lock *sync.Mutex) {
	if !d.deadline.IsZero() {
		d.timer.Reset(time.Until(d.deadline))
		defer d.timer.Stop()
	}
	lock.Unlock()
	<-d.woken
	lock.Lock()
}
