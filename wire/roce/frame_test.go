package roce_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/wire/roce"
)

// kernelFrames returns the frames of the captures whose names match pattern.
func kernelFrames(tb testing.TB, pattern string) (frames [][]byte) {
	tb.Helper()
	names, _ := filepath.Glob(filepath.Join("testdata", "kernel", pattern+".pcap"))
	for _, name := range names {
		b, err := os.ReadFile(name)
		if err != nil {
			tb.Fatal(err)
		}
		for b = b[24:]; len(b) > 0; {
			end := 16 + binary.LittleEndian.Uint32(b[8:])
			frames, b = append(frames, b[16:end]), b[end:]
		}
	}
	if len(frames) == 0 {
		tb.Fatalf("no frames in %s", pattern)
	}
	return frames
}

func mustDecodeFrame(tb testing.TB, b []byte) (f roce.Frame) {
	tb.Helper()
	if err := f.Decode(b); err != nil {
		tb.Fatalf("%v: %x", err, b)
	}
	return f
}

func TestKernelFramesRoundTrip(t *testing.T) {
	frames := kernelFrames(t, "*")
	if len(frames) != 178 {
		t.Fatalf("%d frames, want 178", len(frames))
	}
	for _, b := range frames {
		f := mustDecodeFrame(t, b)
		if got := f.Append(nil); !bytes.Equal(got, b) {
			t.Errorf("%v\n got %x\nwant %x", f.Packet.Opcode, got, b)
		}
		blind := f.Envelope
		blind.ID = 0
		if err := blind.RecoverID(b[len(b)-f.Packet.Len()-roce.ICRCLen:]); err != nil || blind != f.Envelope {
			t.Errorf("recovered ID %d, %v; want %d", blind.ID, err, f.Envelope.ID)
		}
	}
}

func TestKernelFields(t *testing.T) {
	packet := func(name string, i int) roce.Packet { return mustDecodeFrame(t, kernelFrames(t, name)[i]).Packet }
	if p := packet("rc-compare-swap", 0); p.Compare != 0x0102030405060708 || p.SwapAdd != 0x1122334455667788 {
		t.Errorf("compare and swap: %+v", p)
	}
	if p := packet("rc-fetch-add", 1); p.Original != 0x0102030405060708 || p.Syndrome != roce.Ack {
		t.Errorf("atomic acknowledgement: %+v", p)
	}
	if p := packet("rc-send-imm", 2); p.Immediate != 0xcafef00d || len(p.Payload) != 453 || !p.AckReq {
		t.Errorf("send with immediate: %+v", p)
	}
	if p := packet("rc-read", 0); p.Length != 2501 {
		t.Errorf("read request: %+v", p)
	}
	if p := packet("ud-send", 0); p.QKey != 0x11111111 || p.SrcQP != 0x1a || p.PSN != 0x100 ||
		p.PKey != roce.DefaultPKey {
		t.Errorf("datagram: %+v", p)
	}
	if f := mustDecodeFrame(t, kernelFrames(t, "ipv6-rc-send-tclass")[0]); f.Envelope.TrafficClass != 0x68 {
		t.Errorf("IPv6 envelope: %+v", f.Envelope)
	}
	if f := mustDecodeFrame(t, kernelFrames(t,
		"ud-multicast-mckey")[0]); f.DstMAC != roce.MulticastMAC(f.Envelope.Dst) {
		t.Errorf("multicast MAC %v, want %v", roce.MulticastMAC(f.Envelope.Dst), f.DstMAC)
	}
}

func TestSourcePortsMatchTheKernel(t *testing.T) {
	for name, flowLabel := range map[string]uint32{"rc-send": 0, "rc-write": 0, "rc-send-tclass": 0x12345} {
		frames := kernelFrames(t, name)
		request, ack := mustDecodeFrame(t, frames[0]), mustDecodeFrame(t, frames[len(frames)-1])
		if got := roce.SourcePort(flowLabel, ack.Packet.DestQP,
			request.Packet.DestQP); got != request.Envelope.SrcPort {
			t.Errorf("%s: port %d, want %d", name, got, request.Envelope.SrcPort)
		}
	}
	for _, name := range []string{"ud-send", "cm-rping"} {
		f := mustDecodeFrame(t, kernelFrames(t, name)[0])
		if got := roce.DatagramSourcePort(f.Packet.SrcQP); got != f.Envelope.SrcPort {
			t.Errorf("%s: port %d, want %d", name, got, f.Envelope.SrcPort)
		}
	}
}

// The kernel's captures lack these headers; the bytes follow the specification.
func TestHeaderLayouts(t *testing.T) {
	for want, p := range map[string]roce.Packet{
		"ab f0 8001 c0000002 80000003 00000004 0000000000000005 00000006 00000007 00000008 09000000": {
			Opcode: roce.XRC.Opcode(roce.WriteOnlyImmediate), Solicited: true, MigReq: true, FECN: true, BECN: true,
			AckReq: true,
			PKey:   0x8001, DestQP: 2, PSN: 3, SRQ: 4, VA: 5, RKey: 6, Length: 7, Immediate: 8, Payload: []byte{9},
		},
		"b1 00 0000 00000000 00000000 62000005": {
			Opcode: roce.XRC.Opcode(roce.Acknowledge), Syndrome: roce.NakRemoteAccess, MSN: 5,
		},
		"81 00 ffff 40000002 00000000 00000000000000000000000000000000": {
			Opcode: roce.CNP, BECN: true, PKey: roce.DefaultPKey, DestQP: 2,
		},
		"d1 00 0000 00000000 00000000 01020304 62000005": {
			Opcode: roce.DC.Opcode(roce.Acknowledge), Connection: 0x01020304, Syndrome: roce.NakRemoteAccess, MSN: 5,
		},
		"17 00 0000 00000000 00000000 01020304": {
			Opcode: roce.RC.Opcode(roce.SendOnlyInvalidate), Invalidate: 0x01020304,
		},
		"1c 00 0000 00000000 00000000 00000012 0000000000000005 00000006 00000007": {
			Opcode: roce.RC.Opcode(roce.Flush), Selectivity: 1, Placement: 2, VA: 5, RKey: 6, Length: 7,
		},
	} {
		b, _ := hex.DecodeString(strings.ReplaceAll(want, " ", ""))
		if got := p.Append(nil); !bytes.Equal(got, b) || p.Len() != len(b) {
			t.Errorf("%v: %x (Len %d), want %x", p.Opcode, got, p.Len(), b)
		}
		var got roce.Packet
		if err := got.Decode(b); err != nil || !reflect.DeepEqual(got, p) {
			t.Errorf("decoded %+v, %v; want %+v", got, err, p)
		}
	}
}

func TestBadPackets(t *testing.T) {
	for text, want := range map[string]error{
		"0400ffff00000001":                         roce.ErrLength, // short of a base header
		"0400ffff0000000100000001aa":               roce.ErrLength, // not whole words
		"0410ffff0000000100000001":                 roce.ErrLength, // padding with no room
		"0a00ffff000000010000000100000000":         roce.ErrLength, // short of a RETH
		"1100ffff00000001000000011f00000000000000": roce.ErrLength, // an ACK with a payload
		"8100ffff4000000100000000":                 roce.ErrLength, // a CNP without its reserved bytes
		"0401ffff0000000100000001":                 roce.ErrOpcode, // version 1
		"2c00ffff0000000100000001":                 roce.ErrOpcode, // a UC read
	} {
		b, _ := hex.DecodeString(text)
		if err := new(roce.Packet).Decode(b); !errors.Is(err, want) {
			t.Errorf("%s: %v, want %v", text, err, want)
		}
	}
}

func TestEveryBitIsCheckedButTheVariantOnes(t *testing.T) {
	for _, name := range []string{"ud-send", "ipv6-ud-send"} {
		b := kernelFrames(t, name)[0]
		f := mustDecodeFrame(t, b)
		datagram := b[len(b)-f.Packet.Len()-roce.ICRCLen:]
		for bit := range 8 * len(datagram) {
			datagram[bit/8] ^= 1 << (bit % 8)
			want := roce.ErrICRC
			if bit/8 == 4 { // FECN, BECN and reserved bits
				want = nil
			}
			e := f.Envelope
			if whole, blind := new(roce.Frame).Decode(b), e.RecoverID(datagram); !errors.Is(whole, want) ||
				!errors.Is(blind, want) {
				t.Errorf("%s, bit %d: %v and %v, want %v", name, bit, whole, blind, want)
			}
			datagram[bit/8] ^= 1 << (bit % 8)
		}
		for n := range b {
			if new(roce.Frame).Decode(b[:n]) == nil {
				t.Errorf("%s decodes when cut to %d bytes", name, n)
			}
		}
	}
}

func TestRecoverIDAtEveryLength(t *testing.T) {
	sender := roce.Envelope{Src: netip.MustParseAddr("::ffff:192.0.2.1"), Dst: netip.MustParseAddr("::ffff:192.0.2.2")}
	payload := make([]byte, 9000)
	for n := range payload {
		sender.ID = uint16(n * 7919)
		receiver := roce.Envelope{Src: sender.Src.Unmap(), Dst: sender.Dst.Unmap(), ID: 77}
		if err := receiver.RecoverID(sender.AppendDatagram(nil, &roce.Packet{Payload: payload[:n]})); err != nil ||
			receiver.ID != sender.ID {
			t.Fatalf("%d bytes: ID %d, %v; want %d", n, receiver.ID, err, sender.ID)
		}
	}
}

func TestFramesDoNotAllocate(t *testing.T) {
	frames, buf := kernelFrames(t, "*"), make([]byte, 0, 2048)
	allocs := testing.AllocsPerRun(3, func() {
		for _, b := range frames {
			var f roce.Frame
			_ = f.Decode(b)
			f.UDPChecksum = true
			f.Append(buf)
			f.Envelope.ID++
			_ = f.Envelope.RecoverID(b[len(b)-f.Packet.Len()-roce.ICRCLen:])
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func FuzzPacket(f *testing.F) {
	for op := range 256 {
		if p := (roce.Packet{Opcode: roce.Opcode(op), Payload: []byte("abcde")}); p.Opcode.Valid() {
			f.Add(p.Append(nil))
		}
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var p, again roce.Packet
		if p.Decode(b) != nil {
			return
		}
		if err := again.Decode(p.Append(nil)); err != nil || p.Len() != len(b) || !reflect.DeepEqual(p, again) {
			t.Fatalf("%+v (Len %d of %d) came back as %+v, %v", p, p.Len(), len(b), again, err)
		}
	})
}

func FuzzFrame(f *testing.F) {
	for _, b := range kernelFrames(f, "*ud-*") {
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var frame roce.Frame
		if frame.Decode(b) != nil {
			return
		}
		if again := mustDecodeFrame(t, frame.Append(nil)); !reflect.DeepEqual(frame, again) {
			t.Fatalf("%+v came back as %+v", frame, again)
		}
	})
}

func BenchmarkDatagram(b *testing.B) {
	e := roce.Envelope{Src: netip.MustParseAddr("192.0.2.1"), Dst: netip.MustParseAddr("192.0.2.2")}
	p := roce.Packet{Opcode: roce.RC.Opcode(roce.WriteMiddle), Payload: make([]byte, 4096)}
	buf := e.AppendDatagram(nil, &p)
	run := func(name string, step func()) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(p.Payload)))
			for b.Loop() {
				step()
			}
		})
	}
	run("Append", func() { e.AppendDatagram(buf[:0], &p) })
	run("Verify", func() { _ = e.Verify(buf) })
	run("RecoverID", func() { e.ID = 0xabcd; _ = e.RecoverID(buf) })
}
