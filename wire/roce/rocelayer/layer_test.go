package rocelayer_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rxed-project/rxed/wire/roce"
	"github.com/rxed-project/rxed/wire/roce/rocelayer"
)

func TestKernelFrames(t *testing.T) {
	names, _ := filepath.Glob("../testdata/kernel/*.pcap")
	frames := 0
	for _, name := range names {
		file, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		reader, err := pcapgo.NewReader(bytes.NewReader(file))
		if err != nil {
			t.Fatal(err)
		}
		for packet := range gopacket.NewPacketSource(reader, layers.LinkTypeEthernet).Packets() {
			checkLayer(t, packet)
			frames++
		}
	}
	if frames != 178 {
		t.Errorf("%d frames, want 178", frames)
	}
}

// The frame is scapy's.
func TestCongestionNotification(t *testing.T) {
	frame, _ := hex.DecodeString("020000000002020000000001080045c2003c000140004011b5eac0000201c0000202c00012b700280000" +
		"8100ffff400000200000000000000000000000000000000000000000c00c953c")
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
	checkLayer(t, packet)
	layer, _ := packet.Layer(rocelayer.LayerType).(*rocelayer.RoCE)
	if p := layer.Packet; p.Opcode != roce.CNP || p.DestQP != 0x20 || !p.BECN {
		t.Errorf("decoded %+v", p)
	}
}

func checkLayer(t *testing.T, packet gopacket.Packet) {
	t.Helper()
	layer, ok := packet.Layer(rocelayer.LayerType).(*rocelayer.RoCE)
	if !ok || packet.ErrorLayer() != nil {
		t.Fatalf("not decoded: %v", packet)
	}
	if layer.Verify() == nil {
		t.Error("verified without the surrounding layers")
	}
	udp, _ := packet.TransportLayer().(*layers.UDP)
	layer.SetLayersForICRC(packet.NetworkLayer(), udp)
	if err := layer.Verify(); err != nil {
		t.Errorf("%v: %v", err, packet)
	}
	if !bytes.HasPrefix(udp.Payload, append(bytes.Clone(layer.LayerContents()), layer.LayerPayload()...)) {
		t.Errorf("contents and payload do not add up: %v", packet)
	}
	for _, payload := range []gopacket.Payload{nil, layer.Packet.Payload} {
		layer.ICRC = 0
		buf := gopacket.NewSerializeBuffer()
		err := gopacket.SerializeLayers(buf, gopacket.SerializeOptions{ComputeChecksums: true}, layer, payload)
		if err != nil || !bytes.Equal(buf.Bytes(), udp.Payload) {
			t.Errorf("serialised %x, %v; want %x", buf.Bytes(), err, udp.Payload)
		}
	}
	udp.SrcPort++
	if err := layer.Verify(); !errors.Is(err, roce.ErrICRC) {
		t.Errorf("with another source port: %v", err)
	}
}

func TestShortDatagram(t *testing.T) {
	for n := range 16 {
		if gopacket.NewPacket(make([]byte, n), rocelayer.LayerType, gopacket.Default).ErrorLayer() == nil {
			t.Errorf("%d bytes decoded", n)
		}
	}
}
