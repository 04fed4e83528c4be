// Package loop is the one goroutine that owns the emulator's state. It waits in the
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
	// coolDown is how long after its last work an exclusive loop keeps its processor while it waits.
	coolDown = 4 * time.Millisecond
)

// Worker is the data path.
type Worker interface {
	// Work does a bounded amount of work, and reports whether it found any.
	Work() bool
	// Park arranges to be woken by new work. It returns false if some has arrived already.
	Park() bool
}

// Config describes a loop.
type Config struct {
	// Exclusive says that the process does little else. The loop then keeps a thread and one of Go's processors
	// between bursts of work. Otherwise it takes turns with the other goroutines, which may be loops too.
	Exclusive bool
}

// Loop is an event loop. Only Do, Post and Stop may be called from other goroutines while it runs.
type Loop struct {
	Clock clock.Clock

	exclusive          bool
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
func New(config Config) (*Loop, error) {
	l := &Loop{watches: map[int32]*Watch{}, alarmAt: clock.Never, done: make(chan struct{})}
	// Keeping the only processor would starve the other goroutines.
	l.exclusive = config.Exclusive && runtime.GOMAXPROCS(0) > 1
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

// Exclusive reports whether code on the loop may hide its system calls from Go's scheduler.
func (l *Loop) Exclusive() bool { return l.exclusive }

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
	err := unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: w.id})
	if errors.Is(err, unix.ENOSPC) {
		return nil, fmt.Errorf("the user's epoll watches are used up; "+
			"raise the sysctl fs.epoll.max_user_watches: %w", err)
	}
	if err != nil {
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
	linger := lingering{shortest: shortestSharedLinger}
	if l.exclusive {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		linger.shortest = shortestLinger
	}
	for now := l.Clock.Stamp(); !l.stopping; {
		l.Clock.Advance(now)
		if worker.Work() {
			start := now
			now = l.pollIfDue()
			linger.worked(start, now)
			continue
		}
		if linger.again(now) {
			l.yield(now.Sub(linger.lastWork))
			now = l.pollIfDue()
			continue
		}
		if worker.Park() {
			now = l.sleep(now, linger.lastWork)
		} else {
			now = l.pollIfDue()
		}
	}
}

// yield lets the client run that the loop is waiting for, which may be a goroutine or another process.
func (l *Loop) yield(idle time.Duration) {
	switch {
	case !l.exclusive:
		runtime.Gosched()
		if idle >= sharedYieldAfter {
			_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	case idle >= yieldAfter:
		yieldRaw()
	}
}

// sleep waits for a descriptor or a deadline, serves the descriptors, and returns the time.
func (l *Loop) sleep(now, lastWork clock.Time) clock.Time {
	if cool := lastWork.Add(coolDown); l.exclusive && now < cool {
		// Telling the runtime about each short sleep would wake its monitor thread too.
		l.setAlarm(min(l.Clock.Next(), cool))
		return l.dispatch(waitRaw(l.epoll, l.events[:], -1))
	}
	l.setAlarm(l.Clock.Next())
	n, _ := unix.EpollWait(l.epoll, l.events[:], -1)
	return l.dispatch(n)
}

// pollIfDue serves the descriptors without waiting, unless that was done just now, and returns the time.
func (l *Loop) pollIfDue() clock.Time {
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
