// Package loop is the one thread that owns the emulator's state. It waits in the
// kernel for descriptors and deadlines, and between waits runs the data path.
package loop

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
)

// ErrStopped is the error of Do after the loop has ended.
var ErrStopped = errors.New("the daemon is shutting down")

const (
	// pollEvery is how long a busy loop may leave its descriptors alone.
	pollEvery = 20 * time.Microsecond
	// coolDown is how long after its last work the loop keeps its processor while it waits.
	coolDown = 4 * time.Millisecond
)

// Worker is the data path.
type Worker interface {
	// Work does a bounded amount of work, and reports whether it found any.
	Work() bool
	// Park arranges to be woken by new work. It returns false if some has arrived already.
	Park() bool
}

// Loop is an event loop. Only Do, Post and Stop may be called from other goroutines while it runs.
type Loop struct {
	Clock clock.Clock

	epoll, wake, alarm int
	alarmAt, lastPoll  clock.Time
	watches            map[int32]*Watch
	serial             int32
	events             [64]unix.EpollEvent

	mu       sync.Mutex
	calls    []func()
	stopping bool
	closed   bool
	done     chan struct{}
}

// New returns a loop that is not yet running.
func New() (*Loop, error) {
	l := &Loop{watches: map[int32]*Watch{}, alarmAt: clock.Never, done: make(chan struct{})}
	l.Clock.Start = time.Now()
	var errs [5]error
	l.epoll, errs[0] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	l.wake, errs[1] = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	l.alarm, errs[2] = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	_, errs[3] = l.Watch(l.wake, unix.EPOLLIN|unix.EPOLLET, func(uint32) { l.runCalls() })
	_, errs[4] = l.Watch(l.alarm, unix.EPOLLIN|unix.EPOLLET, func(uint32) { l.alarmAt = clock.Never })
	if err := errors.Join(errs[:]...); err != nil {
		l.Close()
		return nil, fmt.Errorf("create the event loop: %w", err)
	}
	return l, nil
}

// Close releases a loop that is not running.
func (l *Loop) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, fd := range []int{l.epoll, l.wake, l.alarm} {
		_ = unix.Close(fd)
	}
	close(l.done)
}

// Watch is a descriptor that the loop waits for.
type Watch struct {
	loop  *Loop
	fd    int
	id    int32
	ready func(events uint32)
}

// Watch calls ready on the loop whenever fd has one of the epoll events.
func (l *Loop) Watch(fd int, events uint32, ready func(events uint32)) (*Watch, error) {
	// Events name the watch rather than the descriptor, whose number may be reused within one batch.
	for l.serial++; l.watches[l.serial] != nil; {
		l.serial++
	}
	w := &Watch{l, fd, l.serial, ready}
	if err := unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: w.id}); err != nil {
		return nil, err
	}
	l.watches[w.id] = w
	return w, nil
}

// Change replaces the events that the watch waits for.
func (w *Watch) Change(events uint32) {
	_ = unix.EpollCtl(w.loop.epoll, unix.EPOLL_CTL_MOD, w.fd, &unix.EpollEvent{Events: events, Fd: w.id})
}

// Stop ends the watch. Call it before closing the descriptor.
func (w *Watch) Stop() {
	if w.loop.watches[w.id] == w {
		delete(w.loop.watches, w.id)
		_ = unix.EpollCtl(w.loop.epoll, unix.EPOLL_CTL_DEL, w.fd, nil)
	}
}

// Do runs f on the loop and waits for it. It must not be called on the loop.
func (l *Loop) Do(f func()) error {
	ran := make(chan struct{})
	l.Post(func() { f(); close(ran) })
	select {
	case <-ran:
		return nil
	case <-l.done:
		select {
		case <-ran:
			return nil
		default:
			return ErrStopped
		}
	}
}

// Stop makes Run return.
func (l *Loop) Stop() { l.Post(func() { l.stopping = true }) }

// Post has the loop run f soon, unless it has ended. It may be called on the loop too.
func (l *Loop) Post(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.calls = append(l.calls, f)
		one := uint64(1)
		_, _ = unix.Write(l.wake, abi.Bytes(&one))
	}
}

func (l *Loop) runCalls() {
	l.mu.Lock()
	calls := l.calls
	l.calls = nil
	l.mu.Unlock()
	for _, f := range calls {
		f()
	}
}

// Run serves the worker, the timers and the descriptors until Stop.
func (l *Loop) Run(worker Worker) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Keeping the only processor would starve the other goroutines.
	mayKeepProcessor := runtime.GOMAXPROCS(0) > 1
	var linger lingering
	for now := l.Clock.Stamp(); !l.stopping; {
		l.Clock.Advance(now)
		switch {
		case worker.Work():
			start := now
			now = l.glance()
			linger.worked(start, now)
		case mayKeepProcessor && linger.again(now):
			if now.Sub(linger.lastWork) >= yieldAfter {
				yieldRaw()
			}
			now = l.glance()
		case !worker.Park():
			now = l.glance()
		case mayKeepProcessor && now < linger.lastWork.Add(coolDown):
			// Telling the runtime about each short sleep would wake its monitor thread too.
			l.setAlarm(min(l.Clock.Next(), linger.lastWork.Add(coolDown)))
			now = l.dispatch(waitRaw(l.epoll, l.events[:], -1))
		default:
			l.setAlarm(l.Clock.Next())
			n, _ := unix.EpollWait(l.epoll, l.events[:], -1)
			now = l.dispatch(n)
		}
	}
}

// glance serves the descriptors without waiting, if that is due, and returns the time.
func (l *Loop) glance() clock.Time {
	if now := l.Clock.Stamp(); now.Sub(l.lastPoll) < pollEvery {
		return now
	}
	return l.dispatch(waitRaw(l.epoll, l.events[:], 0))
}

// dispatch serves n events, and returns the time at which they were there.
func (l *Loop) dispatch(n int) clock.Time {
	l.lastPoll = l.Clock.Stamp()
	l.Clock.Set(l.lastPoll)
	for _, event := range l.events[:max(n, 0)] {
		if w := l.watches[event.Fd]; w != nil {
			w.ready(event.Events)
		}
	}
	return l.lastPoll
}

// setAlarm only ever brings the alarm forward: a needless wake-up costs less than reprogramming it for each sleep.
func (l *Loop) setAlarm(at clock.Time) {
	if at < l.alarmAt {
		l.alarmAt = at
		setTimerRaw(l.alarm, max(at.Sub(l.Clock.Stamp()), 1))
	}
}
