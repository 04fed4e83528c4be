package ethernet

import "cmp"

// The places of the checksums in their headers.
const (
	ipv4SumAt = 10
	tcpSumAt  = 16
	udpSumAt  = 6
)

// FillChecksums sets those of the IPv4 header and of TCP or UDP, whatever they were. A fragment has only the first.
func (ip IP) FillChecksums() {
	if ip.header != nil {
		be.PutUint16(ip.header[ipv4SumAt:], 0)
		be.PutUint16(ip.header[ipv4SumAt:], checksum(add(0, ip.header)))
	}
	switch {
	case ip.segment == nil:
	case ip.protocol == protocolTCP:
		be.PutUint16(ip.segment[tcpSumAt:], 0)
		be.PutUint16(ip.segment[tcpSumAt:], ip.segmentChecksum())
	default:
		// In UDP, 0 says that there is none.
		be.PutUint16(ip.segment[udpSumAt:], 0)
		be.PutUint16(ip.segment[udpSumAt:], cmp.Or(ip.segmentChecksum(), 0xffff))
	}
}

// ChecksumsOK reports whether the packet is TCP or UDP over IPv4 with no wrong checksum, as IBV_WC_IP_CSUM_OK does.
func (ip IP) ChecksumsOK() bool {
	if ip.header == nil || ip.segment == nil || checksum(add(0, ip.header)) != 0 {
		return false
	}
	return ip.protocol == protocolUDP && be.Uint16(ip.segment[udpSumAt:]) == 0 || ip.segmentChecksum() == 0
}

func (ip IP) segmentChecksum() uint16 {
	pseudoHeader := add(uint64(ip.protocol)+uint64(len(ip.segment)), ip.addresses)
	return checksum(add(pseudoHeader, ip.segment))
}

// add adds up b as RFC 1071 does, two words at a time.
func add(sum uint64, b []byte) uint64 {
	for ; len(b) >= 4; b = b[4:] {
		sum += uint64(be.Uint32(b))
	}
	var rest [4]byte
	copy(rest[:], b)
	return sum + uint64(be.Uint32(rest[:]))
}

func checksum(sum uint64) uint16 {
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
