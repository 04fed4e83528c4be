package ethernet

import (
	"bytes"
	"net"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/rxed-project/rxed/wire/roce"
)

// sample describes a frame, which gopacket writes.
type sample struct {
	ipv6, tcp, tagged, options bool
	payload                    int
}

func samples() (all []sample) {
	for i := range 64 {
		all = append(all, sample{i&1 != 0, i&2 != 0, i&4 != 0, i&8 != 0, i >> 4})
	}
	return all
}

func (s sample) frame(tb testing.TB, checksums bool) []byte {
	protocol, etherType := layers.IPProtocolUDP, layers.EthernetTypeIPv4
	var transport interface {
		gopacket.SerializableLayer
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	} = &layers.UDP{SrcPort: 1, DstPort: 2, Checksum: 0xbad}
	if s.tcp {
		protocol, transport = layers.IPProtocolTCP, &layers.TCP{SrcPort: 1, DstPort: 2, Checksum: 0xbad}
	}
	ipv4 := &layers.IPv4{Version: 4, Protocol: protocol, SrcIP: net.IP{10, 0, 0, 1}, DstIP: net.IP{10, 0, 0, 2}}
	if s.options {
		ipv4.Options = []layers.IPv4Option{{OptionType: 0x94, OptionLength: 4, OptionData: []byte{0, 0}}}
	}
	var network interface {
		gopacket.SerializableLayer
		gopacket.NetworkLayer
	} = ipv4
	if s.ipv6 {
		etherType = layers.EthernetTypeIPv6
		network = &layers.IPv6{Version: 6, NextHeader: protocol, SrcIP: net.IPv6loopback, DstIP: net.IPv6linklocalallnodes}
	}
	header := &layers.Ethernet{DstMAC: []byte{2, 0, 0, 0, 0, 2}, SrcMAC: []byte{2, 0, 0, 0, 0, 1}, EthernetType: etherType}
	stack := []gopacket.SerializableLayer{header, network, transport, gopacket.Payload("abc"[:s.payload])}
	if s.tagged {
		header.EthernetType = layers.EthernetTypeDot1Q
		stack = slices.Insert(stack, 1, gopacket.SerializableLayer(&layers.Dot1Q{VLANIdentifier: 5, Type: etherType}))
	}
	buffer, options := gopacket.NewSerializeBuffer(), gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: checksums}
	if transport.SetNetworkLayerForChecksum(network) != nil || gopacket.SerializeLayers(buffer, options, stack...) != nil {
		tb.Fatalf("gopacket cannot write %+v", s)
	}
	return buffer.Bytes()
}

func TestChecksumsAreThoseOfGopacket(t *testing.T) {
	for _, s := range samples() {
		frame, want := s.frame(t, false), s.frame(t, true)
		ip := InFrame(frame)
		before := ip.ChecksumsOK()
		ip.FillChecksums()
		if !bytes.Equal(frame, want) || before || ip.ChecksumsOK() == s.ipv6 {
			t.Errorf("%+v: got %x, want %x; right before: %v, after: %v", s, frame, want, before, ip.ChecksumsOK())
		}
	}
}

func TestAFragmentHasNoSegment(t *testing.T) {
	frame := sample{}.frame(t, false)
	frame[HeaderLen+6] = 0x20 // more fragments
	rest := bytes.Clone(frame[HeaderLen+20:])
	InFrame(frame).FillChecksums()
	if !bytes.Equal(frame[HeaderLen+20:], rest) || InFrame(frame).ChecksumsOK() || FieldsOf(frame).Layers != IPv4 {
		t.Errorf("got %x, with the fields %+v", frame, FieldsOf(frame))
	}
}

func TestFields(t *testing.T) {
	want := Fields{
		Dst: roce.MAC{2, 0, 0, 0, 0, 2}, Src: roce.MAC{2, 0, 0, 0, 0, 1}, EtherType: typeIPv4, Tag: 5,
		SrcIP: 0x0a000001, DstIP: 0x0a000002, SrcPort: 1, DstPort: 2, Layers: IPv4 | TCP,
	}
	got := FieldsOf(sample{tcp: true, tagged: true, options: true}.frame(t, true))
	if got != want || got.And(want) != want || got.And(Fields{}) != (Fields{}) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func FuzzFrame(f *testing.F) {
	for _, s := range samples()[:16] {
		f.Add(s.frame(f, false))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		b = slices.Clip(bytes.Clone(b))
		fields := FieldsOf(b)
		InFrame(b).FillChecksums()
		if whole := fields.Layers&IPv4 != 0 && fields.Layers != IPv4; FieldsOf(b) != fields || InFrame(b).ChecksumsOK() != whole {
			t.Errorf("%x had the fields %+v before its checksums were filled in", b, fields)
		}
		InFrame(b).Addresses()
		InDatagram(b).FillChecksums()
	})
}
