// Package inproc is the host that runs the core inside its clients' process, on
// any system. Memory is Go's, and time is package time's, so that it is virtual
// inside a testing/synctest bubble.
//
// The host has no goroutine. A call that makes work carries it out before it
// returns, and a timer carries out the rest. One order of calls therefore gives one history.
package inproc

import (
	"errors"
	"log/slog"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/node"
)

// ErrStopped is the error of every call after [Host.Close], and of a process's after its [Process.Exit].
var ErrStopped = errors.New("the emulator has stopped")

// Config describes a host.
type Config struct {
	// Devices holds device specifications, all on the local link. With none, there is one device of each model.
	Devices []string
	Seed    uint64
}

// Host is a running core. It is safe for concurrent use.
type Host struct {
	virtual bool

	mu        sync.Mutex
	clock     clock.Clock
	core      *core.Core
	stopped   bool
	alarm     *time.Timer
	alarmAt   clock.Time
	processes []*Process
	lastPID   int
	lastInode node.Inode
	// sharedFiles holds the files that name XRC domains.
	sharedFiles []*sharedFile
	// idles counts the empty polls since the core last had work.
	idles int
	// caller is the strict process that holds the lock, if any.
	caller *ib.Owner
}

// VirtualTime reports whether the caller is inside a synctest bubble, whose clock alone has no monotonic reading.
func VirtualTime() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the monotonic reading.
}

// Start starts a host.
func Start(config Config) (*Host, error) {
	h := &Host{virtual: VirtualTime(), alarmAt: clock.Never}
	h.clock.Start = time.Now()
	var spacing time.Duration
	if h.virtual {
		// Virtual time passes only when all else sleeps, so the goroutine that a message wakes races with no other.
		spacing = time.Microsecond
	}
	var err error
	h.core, err = core.New(core.Config{
		Clock: &h.clock, Log: slog.New(slog.DiscardHandler), Seed: config.Seed, Devices: config.Devices,
		Doorbells: doorbell.Announced, CMSpacing: spacing,
		Machine: core.Machine{Addresses: []link.GID{
			{Addr: netip.IPv6Loopback(), Interface: core.LoopbackInterface},
			{Addr: netip.AddrFrom4([4]byte{127, 0, 0, 1}), Interface: core.LoopbackInterface},
		}},
	})
	if err != nil {
		return nil, err
	}
	h.alarm = time.AfterFunc(time.Duration(clock.Never), h.onAlarm)
	h.alarm.Stop()
	return h, nil
}

// enter takes the core and brings it up to the present. If it returns true, leave must follow.
func (h *Host) enter() bool {
	h.mu.Lock()
	if h.stopped {
		h.mu.Unlock()
		return false
	}
	// What was due goes first, whether or not the alarm's goroutine has run yet.
	h.work()
	return true
}

func (h *Host) leave() {
	defer h.mu.Unlock()
	if h.caller != nil {
		h.caller.Call, h.caller = nil, nil
	}
	h.work()
	// The alarm only ever moves forward: a needless wake-up costs less than a reset for each call.
	if next := h.clock.Next(); next < h.alarmAt {
		h.alarmAt = next
		// Being a nanosecond late keeps it from racing with a caller that has slept for the same round time.
		h.alarm.Reset(next.Sub(h.clock.Now()) + 1)
	}
}

// work fires the timers that are due, and runs the core until it is idle. Timers that fall due meanwhile
// are left to the alarm: retries can come faster than they are served, and would then keep every caller out.
func (h *Host) work() {
	h.clock.Advance(h.clock.Stamp())
	for h.core.Work() || !h.core.Park() {
		h.idles = 0
		h.clock.Set(h.clock.Stamp())
	}
}

func (h *Host) onAlarm() {
	if h.enter() {
		h.alarmAt = clock.Never
		h.leave()
	}
}

// Do implements [core.Host].
func (h *Host) Do(f func(*core.Core) error) error {
	if !h.enter() {
		return ErrStopped
	}
	defer h.leave()
	return f(h.core)
}

// Settle does nothing: the core hears of a process's exit before that returns.
func (*Host) Settle() error { return nil }

// Idle follows a poll that found nothing. Virtual time passes only while
// everything sleeps, so there a caller that keeps polling is made to sleep.
func (h *Host) Idle() {
	const freePolls, napStep, longestNap = 16, 10 * time.Microsecond, 10 * time.Millisecond
	var nap time.Duration
	if h.enter() {
		h.idles++
		nap = min(time.Duration(h.idles-freePolls)*napStep, longestNap, h.clock.Next().Sub(h.clock.Now()))
		h.leave()
	}
	if h.virtual && nap > 0 {
		time.Sleep(nap)
	} else {
		runtime.Gosched()
	}
}

// Close flushes every queue, raises the fatal event on every context, and ends all processes.
func (h *Host) Close() {
	if !h.enter() {
		return
	}
	defer h.mu.Unlock()
	h.core.FailDevices()
	for _, p := range slices.Clone(h.processes) {
		p.exit()
	}
	h.core.Close()
	h.stopped = true
	h.alarm.Stop()
}
