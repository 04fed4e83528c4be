package uverbs_test

import (
	"errors"
	"math"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/host/inproc"
	"github.com/rxed-project/rxed/internal/ib"
)

// anyResponse stands for a response's address, which only the client itself would use.
const anyResponse = 0x1000

// context is an open rxe device, with a PD and a CQ whose handles are 0.
type context struct {
	*testing.T
	file *inproc.File
}

func open(t *testing.T) context {
	host, err := inproc.Start(inproc.Config{Devices: []string{"rxe"}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(host.Close)
	process, err := host.Connect("test", "")
	if err != nil {
		t.Fatal(err)
	}
	c := context{T: t}
	if c.file, err = process.Open("rxe0"); err != nil {
		t.Fatal(err)
	}
	ask[abi.GetContextResp](c, abi.CmdGetContext, abi.ResponseOnly{Response: anyResponse})
	ask[abi.HandleOnly](c, abi.CmdAllocPD, abi.ResponseOnly{Response: anyResponse})
	ask[abi.CreateCQResp](c, abi.CmdCreateCQ, abi.CreateCQ{Response: anyResponse, CQE: 1, CompChannel: -1})
	return c
}

func write[T any](c context, command abi.Command, request T) ([]byte, error) {
	header := abi.CommandHeader{Command: command, InWords: uint16(2 + abi.Size[T]()/4), OutWords: 128}
	_, response, err := c.file.Write(append(abi.Bytes(&header), abi.Bytes(&request)...))
	return response, err
}

func ask[Response, T any](c context, command abi.Command, request T) Response {
	c.Helper()
	response, err := write(c, command, request)
	if err != nil {
		c.Fatal(err)
	}
	return abi.Decode[Response](response)
}

func refused[T any](c context, command abi.Command, request T, errno syscall.Errno, words string) {
	c.Helper()
	_, err := write(c, command, request)
	if refusal, _ := errors.AsType[*ib.Refusal](err); !errors.Is(err, errno) || !strings.Contains(refusal.Text+". "+refusal.Remedy, words) {
		c.Errorf("command %d gave %v, want %v with %q", command, err, errno, words)
	}
}

func TestAnUnknownHandleGivesENOENT(t *testing.T) {
	c := open(t)
	for command, kind := range map[abi.Command]string{abi.CmdDeallocPD: "PD", abi.CmdDeregMR: "MR", abi.CmdDeallocMW: "MW", abi.CmdDestroyAH: "AH"} {
		refused(c, command, abi.HandleOnly{Handle: 9}, syscall.ENOENT, "no "+kind+" has the handle 9")
	}
	for command, kind := range map[abi.Command]string{abi.CmdDestroyCQ: "CQ", abi.CmdDestroyQP: "QP", abi.CmdDestroySRQ: "SRQ"} {
		refused(c, command, abi.HandleRequest{Response: anyResponse, Handle: 9}, syscall.ENOENT, "no "+kind+" has the handle 9")
	}
	refused(c, abi.CmdPostSend, abi.PostSend{Response: anyResponse, QPHandle: 9}, syscall.ENOENT, "ibv_post_send: no QP")
}

func TestLimitsAreNamedAsTheProgramGaveThem(t *testing.T) {
	c := open(t)
	refused(c, abi.CmdCreateCQ, abi.CreateCQ{Response: anyResponse, CQE: math.MaxUint32, CompChannel: -1}, syscall.EINVAL, "cqe is -1,")
	refused(c, abi.CmdCreateCQ, abi.CreateCQ{Response: anyResponse, CQE: 1, CompVector: math.MaxUint32, CompChannel: -1},
		syscall.EINVAL, "comp_vector is -1,")
	refused(c, abi.CmdCreateQP, abi.CreateQP{Response: anyResponse, QPInit: abi.QPInit{QPType: uint8(ib.RC), MaxInlineData: 580}},
		syscall.EINVAL, "above the limit of 512 on rxe0. No query reports this limit")
}

func TestAQueryGivesWhatWasSet(t *testing.T) {
	c := open(t)
	ask[abi.CreateQPResp](c, abi.CmdCreateQP, abi.CreateQP{Response: anyResponse, QPInit: abi.QPInit{QPType: uint8(ib.UC), SQSigAll: 1}})
	const rearm = 1
	for state, mask := range []ib.AttrMask{
		ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccess,
		ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrReceivePSN,
		ib.AttrSendPSN | ib.AttrMigrationState,
	} {
		ask[struct{}](c, abi.CmdModifyQP, abi.ModifyQP{
			QPState: uint8(state + 1), AttrMask: uint32(mask | ib.AttrState), PortNum: 1, PathMTU: uint8(ib.MTU512), PathMigState: rearm,
			DestQPNum: 0xff000007, SQPSN: 0xff000008, RQPSN: 9, Dest: abi.QPDest{DGID: [16]byte{15: 1}, IsGlobal: 1, PortNum: 1},
		})
	}
	got := ask[abi.QueryQPResp](c, abi.CmdQueryQP, abi.QueryQP{Response: anyResponse})
	if ib.QPState(got.QPState) != ib.RTS || ib.MTU(got.PathMTU) != ib.MTU512 || got.PathMigState != rearm ||
		got.DestQPNum != 7 || got.SQPSN != 8 || got.RQPSN != 9 || got.Dest.DGID[15] != 1 || got.SQSigAll != 1 {
		t.Errorf("got %+v", got)
	}
}
