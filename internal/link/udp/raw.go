package udp

import (
	"encoding/binary"
	"net/netip"
	"structs"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/wire/roce"
)

// ipv6FlowInfo is IPV6_FLOWINFO of <linux/in6.h>.
const ipv6FlowInfo = 11

// message is struct mmsghdr.
type message struct {
	_      structs.HostLayout
	header unix.Msghdr
	length uint32
}

// parts is what a message points to.
type parts struct {
	iovec   unix.Iovec
	control [160]byte
	peer    sockaddr
}

// point makes the message refer to data, to p's peer and to so many of p's control bytes.
func (m *message) point(p *parts, data []byte, controlLen int) {
	p.iovec.Base = &data[0]
	p.iovec.SetLen(len(data))
	m.header = unix.Msghdr{
		Name: &p.peer[0], Namelen: uint32(len(p.peer)), Iov: &p.iovec, Iovlen: 1, Control: &p.control[0],
	}
	m.header.SetControllen(controlLen)
}

// transfer makes a sendmmsg or recvmmsg call. The socket never blocks, so the Go scheduler need not know.
func transfer(call uintptr, fd int, messages []message) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call,
		uintptr(fd), uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// sockaddr is struct sockaddr_in or sockaddr_in6.
type sockaddr [unix.SizeofSockaddrInet6]byte

// rocePortOf returns the socket address of port 4791. The interface counts only for a link-local address.
func rocePortOf(addr netip.Addr, ifindex int) (s sockaddr) {
	binary.NativeEndian.PutUint16(s[:], uint16(family(addr)))
	binary.BigEndian.PutUint16(s[2:], roce.Port)
	if addr.Is4() {
		*(*[4]byte)(s[4:]) = addr.As4()
	} else {
		*(*[16]byte)(s[8:]) = addr.As16()
		binary.NativeEndian.PutUint32(s[24:], uint32(ifindex))
	}
	return s
}

func (s *sockaddr) decode() (netip.Addr, uint16) {
	port := binary.BigEndian.Uint16(s[2:])
	if binary.NativeEndian.Uint16(s[:]) == unix.AF_INET {
		return netip.AddrFrom4([4]byte(s[4:])), port
	}
	return netip.AddrFrom16([16]byte(s[8:])), port
}

// appendControl adds a control message to b, which must be aligned and have room, and returns its data too.
func appendControl(b []byte, level, kind int32, size int) (all, data []byte) {
	start := len(b)
	b = b[:start+unix.CmsgSpace(size)]
	h := (*unix.Cmsghdr)(unsafe.Pointer(&b[start]))
	h.Level, h.Type = level, kind
	h.SetLen(unix.CmsgLen(size))
	return b, b[start+unix.CmsgLen(0):][:size]
}

func appendControlInt(b []byte, level, kind int32, value uint8) []byte {
	b, data := appendControl(b, level, kind, 4)
	binary.NativeEndian.PutUint32(data, uint32(value))
	return b
}
