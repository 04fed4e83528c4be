package roce

import (
	"encoding/binary"
	"hash/crc32"
)

const (
	etherTypeRoCEv1 = 0x8915
	// nextHeaderBTH is the next-header field of a GRH.
	nextHeaderBTH = 0x1b
)

// AppendGRH appends the 40-byte global route header that InfiniBand and RoCE v1 have in place of IP and UDP,
// for a packet whose [Packet.Len] is packetLen. IPv4 addresses appear as mapped GIDs.
func (e *Envelope) AppendGRH(b []byte, packetLen int) []byte {
	src, dst := e.Src.As16(), e.Dst.As16()
	b = be.AppendUint32(b, 6<<28|uint32(e.TrafficClass)<<20|e.FlowLabel&flowLabelMask)
	b = append(be.AppendUint16(b, uint16(packetLen+ICRCLen)), nextHeaderBTH, e.HopLimit)
	return append(append(b, src[:]...), dst[:]...)
}

// AppendV1 appends the frame to b as RoCE v1 sends it.
func (f *Frame) AppendV1(b []byte) []byte {
	b = f.appendEthernet(b, etherTypeRoCEv1)
	start := len(b)
	b = f.Packet.Append(f.Envelope.AppendGRH(b, f.Packet.Len()))
	grh, packet := b[start:][:ipv6Len], b[start+ipv6Len:]
	// The ICRC has ones for the traffic class, the flow label, the hop limit and the congestion bits.
	r := afterLRH.word(0x6fffffff).word(be.Uint32(grh[4:]) | 0xff).words(grh[8:])
	r = r.word(be.Uint32(packet)).word(be.Uint32(packet[4:]) | 0xff<<24)
	return binary.LittleEndian.AppendUint32(b, crc32.Update(^uint32(r), crc32.IEEETable, packet[8:]))
}
