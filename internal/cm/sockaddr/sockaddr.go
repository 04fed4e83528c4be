// Package sockaddr converts the Linux socket addresses of rdma_cm commands.
package sockaddr

import (
	"encoding/binary"
	"net/netip"

	"github.com/rxed-project/rxed/internal/abi"
)

// Family is an address family.
type Family uint16

// The families that rdma_cm knows.
const (
	None  Family = 0
	Inet  Family = 2
	Inet6 Family = 10
	IB    Family = 27
)

// Size returns the length of the family's addresses, or 0 for an unknown one.
func (f Family) Size() int {
	switch f {
	case Inet:
		return 16
	case Inet6:
		return 28
	case IB:
		return 48
	}
	return 0
}

// Addr is a socket address.
type Addr struct {
	Family Family
	// IP is the GID of an [IB] address. It is never IPv4-mapped.
	IP   netip.Addr
	Port uint16
	// Flow is the IPv6 flow information, and Scope the interface of a link-local address.
	Flow, Scope uint32
	// Space is the service id of an [IB] address above its port, under SpaceMask.
	Space, SpaceMask uint64
}

// From returns the socket address of an IP address and a port.
func From(a netip.AddrPort) Addr {
	if ip := a.Addr().Unmap(); ip.Is4() {
		return Addr{Family: Inet, IP: ip, Port: a.Port()}
	}
	return Addr{Family: Inet6, IP: a.Addr().WithZone(""), Port: a.Port()}
}

// Any returns the wildcard address of a family.
func Any(f Family) Addr {
	if f == Inet {
		return Addr{Family: f, IP: netip.IPv4Unspecified()}
	}
	return Addr{Family: f, IP: netip.IPv6Unspecified()}
}

// AddrPort returns the IP address and the port.
func (a Addr) AddrPort() netip.AddrPort { return netip.AddrPortFrom(a.IP, a.Port) }

func (a Addr) String() string { return a.AddrPort().String() }

var be, host = binary.BigEndian, binary.NativeEndian

// Decode reads the address at the start of b. If the family is unknown, or b is
// too short for it, only Family is set.
func Decode(b []byte) Addr {
	a := Addr{Family: Family(host.Uint16(b))}
	if len(b) < a.Family.Size() {
		return a
	}
	switch a.Family {
	case Inet:
		a.Port, a.IP = be.Uint16(b[2:]), netip.AddrFrom4([4]byte(b[4:]))
	case Inet6:
		a.Port, a.Flow, a.Scope = be.Uint16(b[2:]), be.Uint32(b[4:]), host.Uint32(b[24:])
		a.IP = netip.AddrFrom16([16]byte(b[8:])).Unmap()
	case IB:
		service, mask := be.Uint64(b[24:]), be.Uint64(b[32:])
		a.Port, a.Space, a.SpaceMask = uint16(service&mask), service>>16, mask>>16
		a.Flow, a.IP = be.Uint32(b[4:]), netip.AddrFrom16([16]byte(b[8:])).Unmap()
	}
	return a
}

// Encode returns the address as the kernel stores it.
func (a Addr) Encode() (b abi.Sockaddr) {
	host.PutUint16(b[:], uint16(a.Family))
	be.PutUint16(b[2:], a.Port)
	ip := a.IP.As16()
	if a.Family == Inet {
		copy(b[4:], ip[12:])
		return b
	}
	be.PutUint32(b[4:], a.Flow)
	copy(b[8:], ip[:])
	host.PutUint32(b[24:], a.Scope)
	if a.Family == IB {
		be.PutUint16(b[2:], 0xffff) // the P_Key
		be.PutUint64(b[24:], a.Space<<16|uint64(a.Port))
		be.PutUint64(b[32:], ^uint64(0))
	}
	return b
}
