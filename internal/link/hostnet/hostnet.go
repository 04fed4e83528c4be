// Package hostnet follows the machine's network interfaces through netlink.
package hostnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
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
func Read() (Interfaces, error) { return read(new(netlink.Handle)) }

func read(handle *netlink.Handle) (all Interfaces, err error) {
	for range 10 {
		all, err = readOnce(handle)
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the network interfaces: %w", err)
	}
	return all, nil
}

func readOnce(handle *netlink.Handle) (Interfaces, error) {
	links, err := handle.LinkList()
	if err != nil {
		return nil, err
	}
	addresses, err := handle.AddrList(nil, netlink.FAMILY_ALL)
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

// Index returns the index of an interface, or 0. Unlike [Read], it costs the same however many there are.
func Index(name string) uint32 {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	if unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request) != nil {
		return 0
	}
	return request.Uint32()
}
