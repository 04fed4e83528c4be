// Package hostnet follows the machine's network interfaces through netlink.
package hostnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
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

// Interface is the state of a network interface.
type Interface struct {
	Index, MTU int
	Name       string
	// Enabled is the administrator's setting. Running also needs a carrier.
	Enabled, Running bool
	Loopback         bool
	Addresses        []Address
}

// Address is an interface's address.
type Address struct {
	netip.Prefix
	// Tentative means that IPv6 has not yet found the address to be unique.
	Tentative bool
}

// Interfaces is the state of all interfaces.
type Interfaces []Interface

// Named returns the interface with this name, or nil.
func (all Interfaces) Named(name string) *Interface {
	if i := slices.IndexFunc(all, func(i Interface) bool { return i.Name == name }); i >= 0 {
		return &all[i]
	}
	return nil
}

// Owner returns the interface that has addr, or nil. The loopback interface has all of its IPv4 networks.
func (all Interfaces) Owner(addr netip.Addr) (owner *Interface, tentative bool) {
	for i := range all {
		for _, a := range all[i].Addresses {
			if a.Addr() == addr {
				return &all[i], a.Tentative
			}
			if all[i].Loopback && addr.Is4() && a.Contains(addr) {
				owner = &all[i]
			}
		}
	}
	return owner, false
}

// Read returns the present state.
func Read() (all Interfaces, err error) {
	for range 10 {
		if all, err = readOnce(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the network interfaces: %w", err)
	}
	return all, nil
}

func readOnce() (Interfaces, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, err
	}
	byIndex := map[int][]Address{}
	for _, a := range addresses {
		if addr, ok := netip.AddrFromSlice(a.IP); ok {
			bits, _ := a.Mask.Size()
			byIndex[a.LinkIndex] = append(byIndex[a.LinkIndex], Address{
				Prefix:    netip.PrefixFrom(addr.Unmap(), bits),
				Tentative: a.Flags&unix.IFA_F_TENTATIVE != 0,
			})
		}
	}
	all := make(Interfaces, len(links))
	for i, link := range links {
		a := link.Attrs()
		all[i] = Interface{
			Index: a.Index, MTU: a.MTU, Name: a.Name, Addresses: byIndex[a.Index],
			Enabled: a.Flags&net.FlagUp != 0, Running: a.RawFlags&unix.IFF_LOWER_UP != 0,
			Loopback: a.Flags&net.FlagLoopback != 0,
		}
	}
	return all, nil
}

// Follower reports changes.
type Follower struct {
	fd    int
	watch *loop.Watch
	timer *clock.Timer
}

// Follow calls changed on the loop soon after any interface or address changes.
// Notifications only prompt a fresh reading, so losing some does no harm.
func Follow(l *loop.Loop, changed func(Interfaces)) (*Follower, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	f := &Follower{fd: fd}
	f.timer = l.Clock.NewTimer(func() {
		if all, err := Read(); err == nil {
			changed(all)
		} else {
			f.timer.Set(retry)
		}
	})
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR
	if err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err == nil {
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
	if !f.timer.Pending() {
		f.timer.Set(settle)
	}
}

// Stop ends the reports.
func (f *Follower) Stop() {
	f.timer.Stop()
	f.watch.Stop()
	unix.Close(f.fd)
}
