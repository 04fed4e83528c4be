package roce

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"net/netip"
	"slices"
	"testing"
)

func TestV1Frame(t *testing.T) {
	f := Frame{
		DstMAC: MAC{2, 5: 2}, SrcMAC: MAC{2, 5: 1},
		Envelope: Envelope{
			Src: netip.MustParseAddr("192.0.2.1"), Dst: netip.MustParseAddr("192.0.2.2"),
			TrafficClass: 0x12, FlowLabel: 0x34567, HopLimit: 9,
		},
		Packet: Packet{Opcode: RC.Opcode(SendOnly), PKey: DefaultPKey, DestQP: 7, Payload: []byte("ping")},
	}
	frame := f.AppendV1(nil)
	const headers = "020000000002" + "020000000001" + "8915" + "61234567" + "0014" + "1b" + "09" +
		"00000000000000000000ffffc0000201" + "00000000000000000000ffffc0000202"
	body := frame[:len(frame)-ICRCLen]
	if got, want := hex.EncodeToString(body), headers+hex.EncodeToString(f.Packet.Append(nil)); got != want {
		t.Errorf("frame %s, want %s", got, want)
	}

	const lrhLen = 8
	masked := slices.Concat(bytes.Repeat([]byte{0xff}, lrhLen), body[ethernetLen:])
	masked[lrhLen] |= 0x0f
	for _, variant := range []int{1, 2, 3, 7, ipv6Len + 4} {
		masked[lrhLen+variant] = 0xff
	}
	if got, want := binary.LittleEndian.Uint32(frame[len(body):]), crc32.ChecksumIEEE(masked); got != want {
		t.Errorf("ICRC %#x, want %#x", got, want)
	}
}
