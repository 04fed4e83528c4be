package hostnet

import (
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/host/linux/loop"
)

const (
	// settle lets one reading cover a run of changes.
	settle = 5 * time.Millisecond
	// retry is the pause after a reading that failed.
	retry = time.Second
)

// Follower reports changes.
type Follower struct {
	loop    *loop.Loop
	changed func(Interfaces)
	fd      int
	watch   *loop.Watch
	timer   *clock.Timer
	// reading says that a goroutine reads the state, and stale that it has changed since that began.
	reading, stale, stopped bool
}

// Follow calls changed on the loop soon after any interface or address changes.
// Notifications only prompt a fresh reading, so losing some does no harm.
func Follow(l *loop.Loop, changed func(Interfaces)) (*Follower, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	f := &Follower{loop: l, changed: changed, fd: fd}
	f.timer = l.Clock.NewTimer(f.read)
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR
	err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups})
	if err == nil {
		f.watch, err = l.Watch(fd, unix.EPOLLIN, f.notified)
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("follow the network interfaces: %w", err)
	}
	return f, nil
}

func (f *Follower) notified(uint32) {
	var discard [1]byte
	_, _ = unix.Read(f.fd, discard[:])
	f.stale = true
	if !f.reading && !f.timer.Pending() {
		f.timer.Set(settle)
	}
}

// read leaves the loop, because a dump takes time for each interface and waits for the kernel's routing lock.
func (f *Follower) read() {
	// The socket is opened here, since other threads may be in another network namespace.
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		f.timer.Set(retry)
		return
	}
	f.reading, f.stale = true, false
	go func() {
		all, err := read(handle)
		handle.Close()
		_ = f.loop.Do(func() { f.deliver(all, err) }) // A loop that has stopped needs no report.
	}()
}

func (f *Follower) deliver(all Interfaces, err error) {
	f.reading = false
	switch {
	case f.stopped:
		return
	case err != nil:
		f.timer.Set(retry)
		return
	case f.stale:
		f.timer.Set(settle)
	}
	f.changed(all)
}

// Stop ends the reports.
func (f *Follower) Stop() {
	f.stopped = true
	f.timer.Stop()
	f.watch.Stop()
	unix.Close(f.fd)
}
