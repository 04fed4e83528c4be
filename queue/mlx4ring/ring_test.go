package mlx4ring

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
)

func fromHex(t *testing.T, text string) []byte {
	t.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// The bytes are written out from the hardware's layouts, so that encoder and decoder cannot share a mistake.
func TestSendWQEs(t *testing.T) {
	rc, one := SendFormat{Type: ib.RC}, []sge{{Addr: 0x1122334455667788, Length: 8, Key: 0xa1a2a3a4}}
	const data = "00000008 a1a2a3a4 1122334455667788"
	for name, c := range map[string]struct {
		format SendFormat
		send   Send
		sges   []sge
		inline []byte
		want   string
	}{
		"send with immediate": {rc, Send{Opcode: ib.SendImmediate, Signaled: true, Solicited: true,
			Immediate: 0x01020304}, one, nil,
			"0000000b 00000002 0000000e 01020304" + data},
		"send with invalidate": {rc, Send{Opcode: ib.SendInvalidate, Fence: true, Invalidate: 0x4711}, nil, nil,
			"00000001 00000041 00000000 00004711"},
		"XRC read": {SendFormat{Type: ib.XRCInitiator}, Send{Opcode: ib.Read, SRQ: 0x012345, RemoteAddr: 0x99, RKey: 7},
			one, nil,
			"00000010 00000003 01234500 00000000  0000000000000099 00000007 00000000" + data},
		"compare and swap": {rc, Send{Opcode: ib.CompareSwap, RemoteAddr: 8, RKey: 7, SwapAdd: 1, Compare: 2}, one, nil,
			"00000011 00000004 00000000 00000000  0000000000000008 00000007 00000000" +
				"0000000000000001 0000000000000002" + data},
		"inline across a boundary": {rc, Send{Opcode: ib.Write}, nil, bytes.Repeat([]byte{0xee}, 30),
			"00000008 00000005 00000000 00000000" + strings.Repeat("00", 16) + "8000001c" + strings.Repeat("ee", 28) +
				"80000002 eeee"},
		"bind": {rc, Send{Opcode: ib.BindWindow,
			Bind: Bind{true, 0x1201, 0x3400, 0x50, 0x60, ib.RemoteRead | ib.RemoteAtomic | ib.ZeroBased}}, nil, nil,
			"00000018 00000003 00000080 00000000" +
				"a0000000 c0000000 00001201 00003400 0000000000000050 0000000000000060"},
		"local invalidate": {rc, Send{Opcode: ib.LocalInvalidate, Invalidate: 0x1201}, nil, nil,
			"0000001b 00000003 00000080 00000000  0000000000000000 00001201"},
		"RoCE datagram": {SendFormat{Type: ib.UD},
			Send{Opcode: ib.Send, Datagram: Datagram{PD: 5, QPN: 0x77, QKey: 0x11111111, Address: ib.Address{
				Global: true, GID: netip.MustParseAddr("10.0.0.1"), GIDIndex: 1, FlowLabel: 0xabcde, HopLimit: 64,
				TrafficClass: 0x12, SL: 3, Rate: 2, Port: 1,
			}}}, nil, nil,
			"0000000a 00000004 00000000 00000000" +
				"01000005 00800000 00010740 612abcde 00000000000000000000ffff0a000001 00000077 11111111"},
		"InfiniBand datagram": {SendFormat{ib.UD, true},
			Send{Opcode: ib.Send, Datagram: Datagram{Address: ib.Address{LID: 0x1234, SL: 9, PathBits: 1, Port: 1}}},
			nil, nil,
			"0000000a 00000004 00000000 00000000  01000000 00011234 00000000 90000000"},
	} {
		t.Run(name, func(t *testing.T) {
			got, want := make([]byte, 128), make([]byte, 128)
			copy(want, fromHex(t, c.want))
			PutSend(got, c.format, &c.send, c.sges, c.inline)
			if !bytes.Equal(got, want) {
				t.Errorf("encoded as\n%x, want\n%x", got, want)
			}
			var send Send
			payload, err := send.Decode(want, c.format)
			if err != nil || send != c.send {
				t.Fatalf("decoded as %+v, %v", send, err)
			}
			sges, inline, err := AppendPayload[sge](nil, nil, payload)
			if err != nil || !slices.Equal(sges, c.sges) || !bytes.Equal(inline, c.inline) {
				t.Errorf("the payload is %v and %x, %v", sges, inline, err)
			}
		})
	}
}

func TestEveryPromisedInlineLengthSurvives(t *testing.T) {
	data := make([]byte, MaxSendStride)
	for i := range data {
		data[i] = byte(i*7 + 1)
	}
	for qpType, opcode := range map[ib.QPType]ib.Opcode{ib.RC: ib.Write, ib.UC: ib.Send, ib.UD: ib.Send} {
		format := SendFormat{Type: qpType}
		for n := range (Shape{Stride: MaxSendStride}).SendCapacities(qpType).Inline + 1 {
			wqe := make([]byte, SendShape(qpType, ib.Capacities{Inline: n}).Stride)
			PutSend[sge](wqe, format, &Send{Opcode: opcode}, nil, data[:n])
			payload, err := new(Send).Decode(wqe, format)
			if _, got, _ := AppendPayload[sge](nil, nil, payload); err != nil || !bytes.Equal(got, data[:n]) {
				t.Fatalf("%d bytes on %v came back as %d, %v", n, qpType, len(got), err)
			}
		}
	}
}

func TestMalformedSendWQEs(t *testing.T) {
	for text, want := range map[string]string{
		"0000001f 00000001":                            "opcode 0x1f",
		"0000000a 00000000":                            "size field is 0",
		"0000000a 00000005":                            "exceeds the queue's stride",
		"00000011 00000002":                            "no room for the operands",
		"0000000a 00000002 00000000 00000000 8000000d": "13 bytes runs past",
	} {
		wqe := make([]byte, MinSendStride)
		copy(wqe, fromHex(t, text))
		payload, err := new(Send).Decode(wqe, SendFormat{Type: ib.RC})
		if err == nil {
			_, _, err = AppendPayload[sge](nil, nil, payload)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestCQEs(t *testing.T) {
	for name, c := range map[string]struct {
		ring  Completions
		index uint32
		cqe   Completion
		want  string
	}{
		"read": {Completions{Shape: Shape{4, 32}}, 1, Completion{QPN: 0x123, Opcode: ib.Read, Index: 0xfffe, Length: 9},
			"00000123 00000000 00000000 00000000 00000000 00000009 fffe 0000 00000050"},
		"datagram in the second lap": {Completions{Shape: Shape{4, 32}}, 4,
			Completion{
				QPN: 1, Opcode: ib.SendImmediate, Receive: true, Immediate: 0x01020304, Source: 0x77, GRH: true, SL: 2,
				Length: 40,
			},
			"00000001 01020304 80000077 40000000 00000000 00000028 0000 0000 00000082"},
		"InfiniBand source": {Completions{Shape: Shape{4, 32}, InfiniBand: true}, 0,
			Completion{Opcode: ib.Send, Receive: true, SL: 9, SLID: 3},
			"00000000 00000000 00000000 90000003 00000000 00000000 0000 0000 00000001"},
		"long entry with a timestamp": {Completions{Shape: Shape{4, 64}, Timestamps: true}, 0,
			Completion{Opcode: ib.Write, Timestamp: 0xa1a2a3a4a5a6},
			strings.Repeat("00", 32) + "00000000 00000000 00000000 a1a2a3a4 00000000 00000000 0000 0000 00a5a648"},
		"XRC receive error": {Completions{Shape: Shape{4, 32}}, 0,
			Completion{QPN: XRCTargetBit | 5, Status: ib.Flushed, Receive: true, Source: 0x42, Index: 2},
			"00800005 00000000 00000042 00000000 00000000 00000000 0002 0005 0000001e"},
		"status without a syndrome": {Completions{Shape: Shape{4, 32}}, 0, Completion{Status: ib.GeneralError},
			strings.Repeat("00", 31) + "5e"},
	} {
		t.Run(name, func(t *testing.T) {
			ring := bytes.Repeat([]byte{c.ring.Vacant(c.index)}, c.ring.Size())
			if c.ring.Ready(ring, c.index) {
				t.Error("a vacant slot is ready")
			}
			slot := c.ring.Entry(ring, c.index)
			clear(slot)
			c.ring.Put(slot, c.index, &c.cqe)
			if !bytes.Equal(slot, fromHex(t, c.want)) {
				t.Errorf("encoded as %x", slot)
			}
			got := c.ring.Get(ring, c.index)
			if got != c.cqe || !c.ring.Ready(ring, c.index) || c.ring.Ready(ring, c.index+c.ring.Count) {
				t.Errorf("decoded as %+v, or in the wrong lap", got)
			}
		})
	}
}

func TestDoorbellsAndRecords(t *testing.T) {
	uar, record := make(UAR, 64), make([]byte, CompletionRecordSize)
	arm := Arm{Requested: true, SolicitedOnly: true, Sequence: 3, Consumer: 0x123456}
	uar.RingSend(0x0abcde)
	uar.RingArm(record, 0x42, arm)
	PutConsumer(record, 0x01fffffe)
	got := slices.Concat(uar[0x14:0x18], uar[0x20:0x28], UAR(record))
	if !bytes.Equal(got, fromHex(t, "0abcde00 31000042 00123456 00fffffe 31123456")) {
		t.Errorf("the doorbells and the record hold %x", got)
	}
	if qpn, rung := uar.TakeSend(); qpn != 0x0abcde || !rung || !uar.TakeArm() || ArmOf(record) != arm {
		t.Errorf("took QP %#x, %v, and %+v", qpn, rung, ArmOf(record))
	}
	if _, rung := uar.TakeSend(); rung || uar.TakeArm() {
		t.Error("a doorbell was taken twice")
	}
	if n := Unpolled(record, 0x02000001); n != 3 {
		t.Errorf("%d unpolled across the 24-bit wrap, want 3", n)
	}
	PutPosted(record, 0x10001)
	if Untaken(record, 0xfffe) != 3 {
		t.Errorf("%d untaken across the 16-bit wrap, want 3", Untaken(record, 0xfffe))
	}
}
