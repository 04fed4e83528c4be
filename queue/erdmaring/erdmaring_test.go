package erdmaring

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"
	"testing"
)

const testQPN = 0xabcde

func unhex(t *testing.T, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestSendLayouts(t *testing.T) {
	const remote, rkey = 0x1122334455667788, 0xa1a2a3a4
	local := []SGE{{Addr: 0x0102030405060708, Length: 8, Key: 0xb1b2b3b4}}
	for _, c := range []struct {
		send  Send
		bytes string
	}{
		{Send{Opcode: OpSend, Signaled: true}, "0000 4010 debc0a00"},
		{
			Send{Opcode: OpSendImmediate, Solicited: true, Immediate: 0xc1c2c3c4, SGEs: local},
			"0000 8018 debc0a01  c1c2c3c4 08000000  0807060504030201 08000000 b4b3b2b1",
		},
		{
			Send{Opcode: OpSendInvalidate, Fence: true, Invalidate: rkey, Inline: []byte("0123456789abcdefg")},
			"0100 006b debc1a11  a4a3a2a1 11000000  30313233343536373839616263646566  67",
		},
		{
			Send{Opcode: OpWriteImmediate, Immediate: 1, RemoteAddr: remote, RKey: rkey, SGEs: local},
			"0100 0048 debc1a01  00000001 08000000  a4a3a2a1 8877665544332211 00000000" +
				"0807060504030201 08000000 b4b3b2b1",
		},
		{
			Send{Opcode: OpRead, RemoteAddr: remote, RKey: rkey, SGEs: local},
			"0100 0008 debc1a00  00000000 08000000  b4b3b2b1 0807060504030201 00000000" +
				"8877665544332211 08000000 a4a3a2a1",
		},
		{
			Send{Opcode: OpCompareSwap, SwapAdd: 1, Compare: 2, RemoteAddr: remote, RKey: rkey, SGEs: local},
			`0100 0088 debc1a00  0000000000000000 0100000000000000 0200000000000000
			 8877665544332211 00000000 a4a3a2a1  0807060504030201 08000000 b4b3b2b1`,
		},
	} {
		var entry, want [MaxBlocks * BlockSize]byte
		copy(want[:], unhex(t, c.bytes))
		blocks := c.send.Encode(&entry, testQPN, 0xffff)
		if entry != want {
			t.Errorf("opcode %d:\n got %x\nwant %x", c.send.Opcode, entry, want)
		}
		header := HeaderOf(want[:])
		if header.Blocks() != blocks || !header.Belongs(testQPN, 0xffff) || header.Belongs(testQPN, 0) ||
			header.Belongs(1, 0xffff) {
			t.Errorf("opcode %d: the header %#x does not place its %d blocks", c.send.Opcode, header, blocks)
		}
		var got Send
		if err := got.Decode(want[:blocks*BlockSize]); err != nil || !reflect.DeepEqual(got, c.send) {
			t.Errorf("decoded %+v, %v; want %+v", got, err, c.send)
		}
	}
}

func TestDecodeRefusesWhatDoesNotFit(t *testing.T) {
	for _, c := range []struct {
		header string
		blocks int
		want   string
	}{
		{"0000 0020 00000000", 1, "opcode 4 cannot be posted"},
		{"0000 0008 00000000", 1, "needs two blocks"},
		{"0000 0010 00000002", 1, "2 SGEs, and has room for 1"},
		{"0000 0010 00000007", 4, "7 SGEs, and has room for 6"},
		{"0000 0002 00000001", 1, "1 inline bytes, and has room for 0"},
		{"0000 0012 00000061", 4, "97 inline bytes, and has room for 96"},
	} {
		entry := make([]byte, c.blocks*BlockSize)
		copy(entry, unhex(t, c.header))
		if err := new(Send).Decode(entry); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.header, err, c.want)
		}
	}
}

func TestReceiveLayout(t *testing.T) {
	entry, buffer := make([]byte, BlockSize), SGE{Addr: 0x0102030405060708, Length: 9, Key: 0xb1b2b3b4}
	EncodeReceive(entry, testQPN, 4, buffer)
	want := unhex(t, "0500 0000 debc0a00 0000000000000000 0807060504030201 09000000 b4b3b2b1")
	if !bytes.Equal(entry, want) {
		t.Errorf("got %x, want %x", entry, want)
	}
	entry[2], entry[3] = 0xff, 0xff // the stock provider never clears these
	if got, belongs := DecodeReceive(entry, testQPN, 4); got != buffer || !belongs {
		t.Errorf("decoded %+v, %v", got, belongs)
	}
	if _, belongs := DecodeReceive(entry, testQPN, 4+64); belongs {
		t.Error("an entry of an earlier lap passes")
	}
}

func TestCompletionLayoutAndOwner(t *testing.T) {
	for want, c := range map[string]Completion{
		"800c0100 00000102 000abcde c4c3c2c1 00000009": {Opcode: OpReceivedImmediate, Receive: true,
			Immediate: 0xc1c2c3c4},
		"80060100 00000102 000abcde c1c2c3c4 00000009": {Opcode: OpReceivedInvalidate, Receive: true,
			Invalidated: 0xc1c2c3c4},
		"80120010 00000102 000abcde 00000000 00000009": {Opcode: OpFetchAdd, Syndrome: RetryExceeded},
	} {
		c.Index, c.QPN, c.Length = 0x102, testQPN, 9
		ring := make([]byte, 64*BlockSize)
		for lap := range uint32(3) {
			var got Completion
			index := 64*lap + 1
			if got.Poll(ring, index) {
				t.Fatalf("entry %d is valid before it is written", index)
			}
			c.Encode(ring[BlockSize:], index, 64)
			if !got.Poll(ring, index) || got != c {
				t.Errorf("entry %d is %+v, want %+v", index, got, c)
			}
		}
		if !bytes.HasPrefix(ring[BlockSize:], unhex(t, want)) {
			t.Errorf("got %x, want %s", ring[BlockSize:][:BlockSize], want)
		}
	}
}

func TestDoorbells(t *testing.T) {
	arm := Arm{CQ: 0x123456, Consumer: 0xabcdef, Requested: true, Sequence: 2, Count: 0x77}
	if got := arm.Encode(); got != 0x77123456_a0abcdef || DecodeArm(got) != arm {
		t.Errorf("%+v is %#x", arm, got)
	}
	if got := (Arm{Consumer: 1<<24 + 1, SolicitedOnly: true, Sequence: 5}).Encode(); got != 0x50000001 {
		t.Errorf("running counters leave their fields: %#x", got)
	}
	page := make([]byte, PageSize)
	word := WordAt(page, 8)
	word.Store(uint64(NewDoorbell(testQPN, 0x102)))
	if !bytes.Equal(page[8:16], unhex(t, "0201 0000 debc0a00")) || Doorbell(word.Take()).Producer() != 0x102 ||
		word.Load() != 0 {
		t.Errorf("the page holds %x", page[:16])
	}
	got := []int{
		SendPage.Offset(3, testQPN), SendShared.Offset(3, testQPN), SendEntry.Offset(3, testQPN),
		ReceiveOffset(testQPN), ArmOffset(513),
	}
	if want := []int{30 * 128, 30 * 128, 3 * 256, 94 * 32, 8}; !reflect.DeepEqual(got, want) {
		t.Errorf("the offsets are %v, want %v", got, want)
	}
}

func TestGeometry(t *testing.T) {
	for asked, want := range map[[2]uint32]Geometry{{1, 1}: {4, 1, 4096}, {33, 500}: {256, 512, 8192},
		{8192, 32768}: {32768, 32768, 1 << 20}} {
		if got := NewGeometry(asked[0], asked[1]); got != want {
			t.Errorf("%v: got %+v, want %+v", asked, got, want)
		}
	}
	if CQDepth(1) != 64 || CQDepth(128) != 128 || CQDepth(129) != 256 {
		t.Errorf("the CQ depths are %d, %d and %d", CQDepth(1), CQDepth(128), CQDepth(129))
	}
}
