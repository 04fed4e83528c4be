package daemon

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/rxering"
)

func wantRefusal(t *testing.T, answer proto.Answer, errno unix.Errno, words string) {
	t.Helper()
	if unix.Errno(answer.Errno) != errno || !strings.Contains(answer.Text, words) {
		t.Errorf("got %v, %q; want %v with %q", unix.Errno(answer.Errno), answer.Text, errno, words)
	}
}

func TestMalformedCommandsGetTheKernelsErrno(t *testing.T) {
	e := startSealedOff(t)
	allocPD := makingCommands()[0]
	wantRefusal(t, openRaw(t, e, "rxe0").write(allocPD), unix.EINVAL, "no context yet")
	noRoom := slices.Clone(allocPD)
	abi.At[abi.CommandHeader](noRoom, 0).OutWords = 0
	r := newRig(t, e)
	for _, c := range []struct {
		command []byte
		errno   unix.Errno
		words   string
	}{
		{allocPD[:7], unix.EINVAL, "shorter than its header"},
		{allocPD[:12], unix.EINVAL, "its header says 16"},
		{noRoom, unix.ENOSPC, "room for 0 bytes"},
		{getContext, unix.EINVAL, "a context already"},
		{make([]byte, proto.MaxMessage), unix.EINVAL, "longer than"},
		{encode(99, abi.HandleOnly{}), unix.EOPNOTSUPP, "0x63"},
		{encode(abi.CmdRegMR, abi.ResponseOnly{Response: anyResponse}), unix.ENOSPC, "shorter"},
		{encode(abi.CmdAllocPD, abi.ResponseOnly{}), unix.EFAULT, "null"},
		{encode(abi.CmdDeregMR, abi.HandleOnly{Handle: 1 << 31}), unix.ENOENT, "no MR has the handle"},
		{encode(abi.CmdDeallocPD, abi.HandleOnly{}), unix.EBUSY, "1 AH, 1 MR, 1 MW, 1 QP, 1 SRQ"},
		{connectingCommands(0)[1], unix.EINVAL, "cannot go from RTS to RTR"},
	} {
		wantRefusal(t, r.write(c.command), c.errno, c.words)
	}
}

func TestOnlyTheOpenerCanUseAContext(t *testing.T) {
	e := startSealedOff(t)
	opener, other := newRig(t, e), openRaw(t, e, "rxe0")
	other.must(other.write(getContext))
	wantRefusal(t, other.write(doorbell), unix.ENOENT, "no QP has the handle")
	other.ask(proto.Request{Op: proto.OpClosed, File: other.inodeOf(opener.node), Arg: 1}, nil)
	other.node = opener.node
	wantRefusal(t, other.write(doorbell), unix.EACCES, "inherited")
	opener.must(opener.write(doorbell))
}

func TestGreetingsAreChecked(t *testing.T) {
	e := startSealedOff(t)
	wantRefusal(t, dialRaw(t, e).ask(proto.Request{Op: proto.OpHello, Arg: proto.Version + 1}, nil), unix.EPROTO, "same build")
	wantRefusal(t, dialRaw(t, e).ask(proto.Request{Op: proto.OpList}, nil), unix.EPROTO, "greeting")
}

// FuzzCommands sends the commands that its input holds, each after a byte of length.
func FuzzCommands(f *testing.F) {
	handle := abi.HandleRequest{Response: anyResponse}
	extended := abi.CommandHeader{Command: abi.CmdExtended | abi.CmdQueryDevice, InWords: 1, OutWords: 38}
	commands := slices.Concat(makingCommands(), connectingCommands(0x11), [][]byte{
		doorbell,
		slices.Concat(abi.Bytes(&extended), abi.Bytes(&abi.ExtendedHeader{Response: anyResponse}), make([]byte, 8)),
		encode(abi.CmdResizeCQ, abi.ResizeCQ{Response: anyResponse, CQE: 100}),
		encode(abi.CmdModifySRQ, abi.ModifySRQ{AttrMask: abi.SRQLimit, SRQLimit: 2}),
		encode(abi.CmdAttachMcast, abi.Multicast{GID: [16]byte{0xff, 0x0e}}),
		encode(abi.CmdOpenXRCD, abi.OpenXRCD{Response: anyResponse, FD: -1}),
		encode(abi.CmdModifyQP, abi.ModifyQP{AttrMask: uint32(ib.AttrState), QPState: uint8(ib.Error)}),
		encode(abi.CmdModifyQP, abi.ModifyQP{AttrMask: uint32(ib.AttrState)}),
		encode(abi.CmdQueryQP, handle), encode(abi.CmdDestroyQP, handle), encode(abi.CmdDestroySRQ, handle), encode(abi.CmdDestroyCQ, handle),
		encode(abi.CmdDeregMR, abi.HandleOnly{}), encode(abi.CmdDeallocMW, abi.HandleOnly{}), encode(abi.CmdDestroyAH, abi.HandleOnly{}),
	})
	var all []byte
	for _, command := range commands {
		framed := append([]byte{byte(len(command))}, command...)
		all = append(all, framed...)
		f.Add(uint8(0), framed)
	}
	e := startSealedOff(f)
	for i := range e.core.Devices() {
		f.Add(uint8(i), all)
	}
	f.Fuzz(func(t *testing.T, device uint8, input []byte) {
		c := newRig(t, e).rawClient
		if d := e.core.Devices()[int(device)%len(e.core.Devices())]; d.Name != "rxe0" {
			c = openRaw(t, e, d.Name)
			c.must(c.write(getContext))
		}
		for len(input) > 0 {
			end := min(1+int(input[0]), len(input))
			if answer := c.write(input[1:end]); answer.Errno != 0 && answer.Text == "" {
				t.Errorf("%x was refused without a reason", input[1:end])
			}
			input = input[end:]
		}
		c.must(c.write(encode(abi.CmdQueryPort, abi.QueryPort{Response: anyResponse, PortNum: 1})))
	})
}

// FuzzRxeRings overwrites a QP's rings, headers and all. keyMark in the input stands for the valid key.
func FuzzRxeRings(f *testing.F) {
	const keyMark, start = 0x6b657921, bufferAddr + bufferThird
	ring := func(size int, entry []byte) []byte {
		geometry := rxering.NewGeometry(3, size)
		memory := make([]byte, geometry.Size())
		producer := rxering.Create(memory, geometry)
		copy(producer.Reserve(), entry)
		producer.Publish()
		return memory
	}
	sge := abi.Bytes(&abi.RxeSGE{Addr: start + bufferThird - 600, Length: 600, LKey: keyMark})
	receives := ring(128, append(abi.Bytes(&abi.RxeRecvWQE{DMA: abi.RxeDMA{NumSGE: 1}}), sge...))
	for opcode := range uint32(ib.AtomicWrite) + 2 {
		for _, addr := range []uint64{start, start - 8, start + bufferThird - 8} {
			wqe := abi.RxeSendWQE{Opcode: opcode, SendFlags: abi.SendSignaled, DMA: abi.RxeDMA{NumSGE: 1, Length: 600}}
			copy(wqe.Operands[:], abi.Bytes(&abi.RxeAtomic{RemoteAddr: addr, CompareAdd: keyMark, RKey: keyMark}))
			f.Add(ring(256, append(abi.Bytes(&wqe), sge...)), receives)
		}
	}
	f.Add(bytes.Repeat([]byte{0xff}, 2000), bytes.Repeat([]byte{0xfe}, 2000))
	e := startSealedOff(f)
	f.Fuzz(func(t *testing.T, sends, receives []byte) {
		r := newRig(t, e)
		copy(r.buffer[bufferThird:], bytes.Repeat([]byte{1}, bufferThird))
		mark, key := binary.NativeEndian.AppendUint32(nil, keyMark), binary.NativeEndian.AppendUint32(nil, r.key)
		copy(r.mapShared(r.node, r.rings.RQ.Offset, int(r.rings.RQ.Size)), bytes.ReplaceAll(receives, mark, key))
		copy(r.mapShared(r.node, r.rings.SQ.Offset, int(r.rings.SQ.Size)), bytes.ReplaceAll(sends, mark, key))
		r.must(r.write(doorbell))
		r.must(r.write(encode(abi.CmdDestroyQP, abi.HandleRequest{Response: anyResponse})))
		if guard := make([]byte, bufferThird); !bytes.HasPrefix(r.buffer, guard) || !bytes.HasSuffix(r.buffer, guard) {
			t.Error("memory outside the region was written")
		}
	})
}
