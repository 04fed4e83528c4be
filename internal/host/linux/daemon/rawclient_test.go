package daemon

import (
	"log/slog"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/ib"
)

// anyResponse stands for a response's address, which only the client itself would use.
const anyResponse = 0x1000

// startSealedOff starts an emulator that can reach only the memory that a rawClient shares, whatever addresses a test makes up.
func startSealedOff(t testing.TB) *Daemon {
	e, err := Start(Config{Socket: filepath.Join(t.TempDir(), "s"), Memory: procmem.Descriptor, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

// rawClient speaks the socket protocol without a library's care.
type rawClient struct {
	testing.TB
	socket, node int
}

func dialRaw(t testing.TB, e *Daemon) *rawClient {
	socket, err := proto.Dial(e.socket.path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(socket) })
	return &rawClient{TB: t, socket: socket}
}

func (c *rawClient) ask(request proto.Request, payload []byte, fds ...int) proto.Answer {
	c.Helper()
	answer, err := proto.Exchange(c.socket, request, payload, fds...)
	if err != nil {
		c.Fatal(err)
	}
	c.Cleanup(func() { proto.CloseAll(answer.FDs...) })
	return answer
}

func (c *rawClient) must(answer proto.Answer) proto.Answer {
	c.Helper()
	if answer.Errno != 0 {
		c.Fatalf("%v: %s", unix.Errno(answer.Errno), answer.Text)
	}
	return answer
}

func openRaw(t testing.TB, e *Daemon, name string) *rawClient {
	c := dialRaw(t, e)
	c.must(c.ask(proto.Request{Op: proto.OpHello, Arg: proto.Version}, nil))
	c.node = c.must(c.ask(proto.Request{Op: proto.OpOpen}, []byte(name))).FDs[0]
	return c
}

func (c *rawClient) write(data []byte) proto.Answer {
	c.Helper()
	return c.ask(proto.Request{Op: proto.OpWrite, File: c.inodeOf(c.node)}, data)
}

func (c *rawClient) inodeOf(fd int) uint64 {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		c.Fatal(err)
	}
	return stat.Ino
}

// encode frames a request, and leaves room for any response.
func encode[T any](command abi.Command, request T) []byte {
	header := abi.CommandHeader{Command: command, InWords: uint16(2 + abi.Size[T]()/4), OutWords: 128}
	return append(abi.Bytes(&header), abi.Bytes(&request)...)
}

var getContext = encode(abi.CmdGetContext, abi.ResponseOnly{Response: anyResponse})

// rig is an rxe context with one object of each kind, each with handle 0. The RC QP is connected to itself.
type rig struct {
	*rawClient
	// buffer is shared at bufferAddr, and its middle third is registered.
	buffer []byte
	key    uint32
	rings  abi.RxeCreateQPResp
}

const bufferAddr, bufferThird = 1 << 32, 1 << 16

func (c *rawClient) mapShared(fd int, offset uint64, size int) []byte {
	b, err := unix.Mmap(fd, int64(offset), size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		c.Fatal(err)
	}
	c.Cleanup(func() { _ = unix.Munmap(b) })
	return b
}

func newRig(t testing.TB, e *Daemon) *rig {
	r := &rig{rawClient: openRaw(t, e, "rxe0")}
	arena, err := procmem.NewArena("buffer", &procmem.Quota{Limit: 3 * bufferThird})
	if err == nil {
		defer arena.Close()
		_, err = arena.Alloc(3 * bufferThird)
	}
	if err != nil {
		t.Fatal(err)
	}
	r.buffer = r.mapShared(arena.FD(), 0, 3*bufferThird)
	r.must(r.ask(proto.Request{Op: proto.OpShare}, abi.Bytes(&proto.Range{Addr: bufferAddr, Length: 3 * bufferThird}), arena.FD()))
	r.must(r.write(getContext))
	for _, command := range makingCommands() {
		switch data := r.must(r.write(command)).Data; abi.Decode[abi.CommandHeader](command).Command {
		case abi.CmdRegMR:
			r.key = abi.Decode[abi.RegMRResp](data).LKey
		case abi.CmdCreateQP:
			r.rings = abi.Decode[abi.RxeCreateQPResp](data[abi.Size[abi.CreateQPResp]():])
			for _, step := range connectingCommands(abi.Decode[abi.CreateQPResp](data).QPN) {
				r.must(r.write(step))
			}
		}
	}
	return r
}

var loopbackGID = [16]byte{10: 0xff, 11: 0xff, 12: 127, 15: 1}

const openAccess = uint32(ib.LocalWrite | ib.RemoteWrite | ib.RemoteRead | ib.RemoteAtomic | ib.WindowBind)

func makingCommands() [][]byte {
	const start = bufferAddr + bufferThird
	return [][]byte{
		encode(abi.CmdAllocPD, abi.ResponseOnly{Response: anyResponse}),
		encode(abi.CmdRegMR, abi.RegMR{Response: anyResponse, Start: start, HCAVA: start, Length: bufferThird, AccessFlags: openAccess}),
		encode(abi.CmdAllocMW, abi.AllocMW{Response: anyResponse, MWType: 2}),
		encode(abi.CmdCreateCQ, abi.CreateCQ{Response: anyResponse, CQE: 7, CompChannel: -1}),
		encode(abi.CmdCreateSRQ, abi.CreateSRQ{Response: anyResponse, MaxWR: 7, MaxSGE: 2}),
		encode(abi.CmdCreateAH, abi.CreateAH{Response: anyResponse, Attr: abi.AHAttr{GRH: abi.GlobalRoute{DGID: loopbackGID, SGIDIndex: 1}, IsGlobal: 1, PortNum: 1}}),
		encode(abi.CmdCreateQP, abi.CreateQP{Response: anyResponse,
			QPInit: abi.QPInit{QPType: uint8(ib.RC), MaxSendWR: 3, MaxRecvWR: 3, MaxSendSGE: 2, MaxRecvSGE: 2}}),
	}
}

func connectingCommands(peer uint32) (commands [][]byte) {
	for state, mask := range []ib.AttrMask{
		ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccess,
		ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrReceivePSN | ib.AttrMaxDestReads | ib.AttrMinRNRTimer,
		ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrSendPSN | ib.AttrMaxReads,
	} {
		commands = append(commands, encode(abi.CmdModifyQP, abi.ModifyQP{
			QPState: uint8(state + 1), AttrMask: uint32(mask | ib.AttrState), PortNum: 1, QPAccessFlags: openAccess, DestQPNum: peer,
			Dest:    abi.QPDest{DGID: loopbackGID, SGIDIndex: 1, IsGlobal: 1, PortNum: 1},
			PathMTU: uint8(ib.MTU256), MaxRdAtomic: 4, MaxDestRdAtomic: 4, Timeout: 14,
		}))
	}
	return commands
}

var doorbell = encode(abi.CmdPostSend, abi.PostSend{Response: anyResponse})
