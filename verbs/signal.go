package verbs

import "sync/atomic"

// latch is a flag that is set once, cheap to test, and can be waited for.
type latch struct {
	flag atomic.Bool
	done chan struct{}
}

func newLatch() latch { return latch{done: make(chan struct{})} }

func (l *latch) isSet() bool { return l.flag.Load() }

func (l *latch) set() {
	if !l.flag.Swap(true) {
		close(l.done)
	}
}

// signal wakes one waiter, now or when one comes.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) clear() {
	select {
	case <-s:
	default:
	}
}
