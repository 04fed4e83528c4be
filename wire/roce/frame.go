package roce

import (
	"cmp"
	"net"
	"net/netip"
)

const (
	ethernetLen   = 14
	etherTypeIPv4 = 0x0800
	etherTypeIPv6 = 0x86dd
)

// MAC is an Ethernet address.
type MAC [6]byte

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// MulticastMAC returns the Ethernet address of an IP multicast group.
func MulticastMAC(group netip.Addr) MAC {
	a := group.As16()
	if group.Unmap().Is4() {
		return MAC{0x01, 0x00, 0x5e, a[13] & 0x7f, a[14], a[15]}
	}
	return MAC{0x33, 0x33, a[12], a[13], a[14], a[15]}
}

// Frame is a packet as it appears on Ethernet, without the frame check sequence.
type Frame struct {
	DstMAC, SrcMAC MAC
	Tag            Tag
	Envelope       Envelope
	// UDPChecksum says that the UDP checksum is filled in. RoCE senders usually
	// leave it zero and receivers ignore it, as Decode does.
	UDPChecksum bool
	Packet      Packet
}

// Append appends the frame to b.
func (f *Frame) Append(b []byte) []byte {
	etherType, addrLen := uint16(etherTypeIPv6), 16
	if f.Envelope.isIPv4() {
		etherType, addrLen = etherTypeIPv4, 4
	}
	b = f.appendEthernet(b, etherType)
	packetLen := f.Packet.Len()
	b = f.Envelope.AppendIP(b, packetLen)

	udp, n := len(b), udpLen+packetLen+ICRCLen
	b = be.AppendUint32(b, uint32(f.Envelope.SrcPort)<<16|Port)
	b = be.AppendUint32(b, uint32(n)<<16)
	b = f.Envelope.AppendDatagram(b, &f.Packet)
	if f.UDPChecksum {
		// Both IP headers end with the addresses that the checksum covers.
		be.PutUint16(b[udp+6:], cmp.Or(checksum(b[udp-2*addrLen:], uint64(protocolUDP+n)), 0xffff))
	}
	return b
}

func (f *Frame) appendEthernet(b []byte, etherType uint16) []byte {
	b = append(append(b, f.DstMAC[:]...), f.SrcMAC[:]...)
	if f.Tag != 0 {
		b = be.AppendUint32(b, etherTypeVLAN<<16|uint32(f.Tag))
	}
	return be.AppendUint16(b, etherType)
}

// Decode sets f from an Ethernet frame and checks its ICRC. The payload refers
// to b. Other traffic gives [ErrNotRoCE]. After any other error the Ethernet
// header and the envelope are set, so a receiver can tell whose frame it was.
func (f *Frame) Decode(b []byte) error {
	if len(b) < ethernetLen {
		return ErrNotRoCE
	}
	f.DstMAC, f.SrcMAC, f.Tag = MAC(b), MAC(b[6:]), 0
	etherType, b := be.Uint16(b[12:]), b[ethernetLen:]
	if etherType == etherTypeVLAN && len(b) >= tagLen {
		f.Tag, etherType, b = Tag(be.Uint16(b)), be.Uint16(b[2:]), b[tagLen:]
	}
	var udp []byte
	var n int
	switch etherType {
	case etherTypeIPv4:
		udp, n = f.Envelope.decodeIPv4(b)
	case etherTypeIPv6:
		udp, n = f.Envelope.decodeIPv6(b)
	}
	if len(udp) < udpLen || be.Uint16(udp[2:]) != Port {
		return ErrNotRoCE
	}
	f.Envelope.SrcPort, f.UDPChecksum = be.Uint16(udp), be.Uint16(udp[6:]) != 0
	if n < udpLen || n > len(udp) || n != int(be.Uint16(udp[4:])) {
		return ErrLength
	}
	datagram := udp[udpLen:n] // Ethernet may have padded the frame
	if err := f.Envelope.Verify(datagram); err != nil {
		return err
	}
	return f.Packet.Decode(datagram[:len(datagram)-ICRCLen])
}

// decodeIPv4 returns what follows the header, and the length claimed for it. It
// returns nil unless the header is one that RoCEv2 allows: UDP, with no options,
// and not a fragment.
func (e *Envelope) decodeIPv4(b []byte) (udp []byte, n int) {
	if len(b) < ipv4Len || b[0] != 0x45 || b[9] != protocolUDP ||
		be.Uint16(b[6:])&^dontFragment != 0 || checksum(b[:ipv4Len], 0) != 0 {
		return nil, 0
	}
	*e = Envelope{
		Src:          netip.AddrFrom4([4]byte(b[12:])),
		Dst:          netip.AddrFrom4([4]byte(b[16:])),
		ID:           be.Uint16(b[4:]),
		TrafficClass: b[1],
		HopLimit:     b[8],
		MayFragment:  be.Uint16(b[6:]) == 0,
	}
	return b[ipv4Len:], int(be.Uint16(b[2:])) - ipv4Len
}

// decodeIPv6 is like decodeIPv4. Mapped addresses never appear on a wire.
func (e *Envelope) decodeIPv6(b []byte) (udp []byte, n int) {
	if len(b) < ipv6Len || b[0]>>4 != 6 || b[6] != protocolUDP {
		return nil, 0
	}
	*e = Envelope{
		Src:          netip.AddrFrom16([16]byte(b[8:])),
		Dst:          netip.AddrFrom16([16]byte(b[24:])),
		FlowLabel:    be.Uint32(b) & flowLabelMask,
		TrafficClass: uint8(be.Uint32(b) >> 20),
		HopLimit:     b[7],
	}
	if e.Src.Is4In6() || e.Dst.Is4In6() {
		return nil, 0
	}
	return b[ipv6Len:], int(be.Uint16(b[4:]))
}
