package roce

import (
	"encoding/binary"
	"net/netip"
)

const (
	ipv4Len = 20
	ipv6Len = 40
	udpLen  = 8

	protocolUDP   = 17
	dontFragment  = 0x4000
	flowLabelMask = 1<<20 - 1
)

// Envelope holds the fields of the IP and UDP headers around a packet. The
// addresses are both IPv4, plain or mapped as in a GID, or both IPv6.
type Envelope struct {
	Src, Dst     netip.Addr
	FlowLabel    uint32 // IPv6
	SrcPort      uint16
	ID           uint16 // IPv4
	TrafficClass uint8
	HopLimit     uint8
	MayFragment  bool // IPv4: the "don't fragment" flag is clear
}

func (e *Envelope) isIPv4() bool { return e.Dst.Is4() || e.Dst.Is4In6() }

func (e *Envelope) ipv4Flags() uint16 {
	if e.MayFragment {
		return 0
	}
	return dontFragment
}

// AppendIP appends the IP header, 20 or 40 bytes, of a packet whose
// [Packet.Len] is packetLen. A UD receive buffer begins with this header.
func (e *Envelope) AppendIP(b []byte, packetLen int) []byte {
	src, dst := e.Src.As16(), e.Dst.As16()
	n := uint16(udpLen + packetLen + ICRCLen)
	if !e.isIPv4() {
		b = be.AppendUint32(b, 6<<28|uint32(e.TrafficClass)<<20|e.FlowLabel&flowLabelMask)
		b = append(be.AppendUint16(b, n), protocolUDP, e.HopLimit)
		return append(append(b, src[:]...), dst[:]...)
	}
	b = append(b, 0x45, e.TrafficClass)
	b = be.AppendUint16(b, ipv4Len+n)
	b = be.AppendUint16(b, e.ID)
	b = be.AppendUint16(b, e.ipv4Flags())
	b = append(b, e.HopLimit, protocolUDP, 0, 0)
	b = append(append(b, src[12:]...), dst[12:]...)
	header := b[len(b)-ipv4Len:]
	be.PutUint16(header[10:], checksum(header, 0))
	return b
}

// AppendDatagram appends the UDP payload that carries p in this envelope: the
// packet and its ICRC.
func (e *Envelope) AppendDatagram(b []byte, p *Packet) []byte {
	start := len(b)
	b = p.Append(b)
	return binary.LittleEndian.AppendUint32(b, e.ICRC(b[start:]))
}

// checksum returns the Internet checksum of b, whose length is a multiple of 4,
// and of the words already added up in sum.
func checksum(b []byte, sum uint64) uint16 {
	for ; len(b) >= 4; b = b[4:] {
		sum += uint64(be.Uint32(b))
	}
	for sum>>16 != 0 {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}

const firstSourcePort = 0xc000

// SourcePort returns the UDP source port that Linux gives a connection. Both
// ends get the same port. The queue pair numbers count only if flowLabel is 0.
func SourcePort(flowLabel uint32, local, remote QPN) uint16 {
	if flowLabel == 0 {
		v := uint64(local) * uint64(remote)
		v ^= v >> 20
		flowLabel = uint32(v ^ v>>40)
	}
	flowLabel &= flowLabelMask
	return firstSourcePort | uint16(flowLabel&0x3fff^flowLabel>>14)
}

// DatagramSourcePort returns the UDP source port that Linux's Soft-RoCE gives a
// UD queue pair.
func DatagramSourcePort(local QPN) uint16 {
	const goldenRatio = 0x61c88647
	return firstSourcePort | uint16(uint32(local)*goldenRatio>>18)
}
