// Package ethernet reads the headers of the frames that raw packet QPs carry, and does what a NIC's offloads do to
// them. A frame may be cut short, and its sender may change it meanwhile, so each length is read once and checked.
package ethernet

import (
	"encoding/binary"
	"net/netip"

	"github.com/rxed-project/rxed/wire/roce"
)

// The sizes of a frame, without its check sequence.
const (
	HeaderLen = 14
	TagLen    = 4
	// MinFrame is what a NIC pads a shorter frame to.
	MinFrame = 60
	// MaxFrame is a tagged jumbo frame.
	MaxFrame = 9900 + HeaderLen + TagLen
)

const (
	typeIPv4 = 0x0800
	typeVLAN = 0x8100
	typeIPv6 = 0x86dd

	protocolTCP = 6
	protocolUDP = 17
)

var be = binary.BigEndian

// IsMulticast reports whether a frame is for a group, as a broadcast also is.
func IsMulticast(frame []byte) bool { return len(frame) > 0 && frame[0]&1 != 0 }

// split returns what follows a frame's addresses. tag is 0 if it has none.
func split(frame []byte) (tag roce.Tag, etherType uint16, payload []byte) {
	if len(frame) < HeaderLen {
		return 0, 0, nil
	}
	etherType, payload = be.Uint16(frame[HeaderLen-2:]), frame[HeaderLen:]
	if etherType == typeVLAN && len(payload) >= TagLen {
		return roce.Tag(be.Uint16(payload)), be.Uint16(payload[2:]), payload[TagLen:]
	}
	return 0, etherType, payload
}

// IP is the parts of an IP packet. It is zero for anything else.
type IP struct {
	// header is nil but for IPv4. addresses are the source and the destination.
	header, addresses []byte
	// segment is a whole TCP segment or UDP datagram, or nil.
	segment  []byte
	protocol uint8
}

// InFrame returns the IP packet of an Ethernet frame.
func InFrame(frame []byte) IP {
	_, etherType, payload := split(frame)
	return parseIP(etherType, payload)
}

// InDatagram returns the IP packet of an InfiniBand datagram, which starts with the header of RFC 4391.
func InDatagram(datagram []byte) IP {
	const encapsulationLen = 4
	if len(datagram) < encapsulationLen {
		return IP{}
	}
	return parseIP(be.Uint16(datagram), datagram[encapsulationLen:])
}

func parseIP(etherType uint16, b []byte) (ip IP) {
	const ipv4Len, ipv6Len, fragmentBits = 20, 40, 0x3fff
	var start, end int
	switch {
	case etherType == typeIPv4 && len(b) >= ipv4Len && b[0]>>4 == 4:
		start, end = 4*int(b[0]&0xf), int(be.Uint16(b[2:]))
		if start < ipv4Len || start > len(b) {
			return IP{}
		}
		ip = IP{header: b[:start], addresses: b[12:20], protocol: b[9]}
		if be.Uint16(b[6:])&fragmentBits != 0 {
			return ip
		}
	case etherType == typeIPv6 && len(b) >= ipv6Len && b[0]>>4 == 6:
		start, end = ipv6Len, ipv6Len+int(be.Uint16(b[4:]))
		ip = IP{addresses: b[8:ipv6Len], protocol: b[6]}
	}
	const tcpLen, udpLen = 20, 8
	long := ip.protocol == protocolTCP && end-start >= tcpLen || ip.protocol == protocolUDP && end-start >= udpLen
	if long && end <= len(b) {
		ip.segment = b[start:end]
	}
	return ip
}

// Addresses returns the packet's source and destination.
func (ip IP) Addresses() (src, dst netip.Addr) {
	half := len(ip.addresses) / 2
	src, _ = netip.AddrFromSlice(ip.addresses[:half])
	dst, _ = netip.AddrFromSlice(ip.addresses[half:])
	return src, dst
}

// Layers is a set of the headers above Ethernet.
type Layers uint8

// The layers.
const (
	IPv4 Layers = 1 << iota
	TCP
	UDP
)

// Fields are what flow rules compare, or a mask of that. Those of a header that a frame lacks are zero.
type Fields struct {
	Dst, Src         roce.MAC
	EtherType        uint16
	Tag              roce.Tag
	SrcIP, DstIP     uint32
	SrcPort, DstPort uint16
	Layers           Layers
}

// FieldsOf returns the fields of a frame.
func FieldsOf(frame []byte) (f Fields) {
	if len(frame) < HeaderLen {
		return f
	}
	var payload []byte
	f.Dst, f.Src = roce.MAC(frame), roce.MAC(frame[len(f.Dst):])
	f.Tag, f.EtherType, payload = split(frame)
	ip := parseIP(f.EtherType, payload)
	if ip.header != nil {
		f.Layers, f.SrcIP, f.DstIP = IPv4, be.Uint32(ip.addresses), be.Uint32(ip.addresses[4:])
	}
	if ip.segment == nil {
		return f
	}
	f.SrcPort, f.DstPort = be.Uint16(ip.segment), be.Uint16(ip.segment[2:])
	if ip.protocol == protocolTCP {
		f.Layers |= TCP
	} else {
		f.Layers |= UDP
	}
	return f
}

// And returns the bits of f that mask has too.
func (f Fields) And(mask Fields) Fields {
	for i := range f.Dst {
		f.Dst[i] &= mask.Dst[i]
		f.Src[i] &= mask.Src[i]
	}
	f.EtherType &= mask.EtherType
	f.Tag &= mask.Tag
	f.SrcIP &= mask.SrcIP
	f.DstIP &= mask.DstIP
	f.SrcPort &= mask.SrcPort
	f.DstPort &= mask.DstPort
	f.Layers &= mask.Layers
	return f
}

// Broadcast returns the address of all stations, which is also the mask of a whole address.
func Broadcast() roce.MAC { return roce.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff} }
