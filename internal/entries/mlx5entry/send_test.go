package mlx5entry

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
)

const index = 0x10005

func with(r ib.SendRequest, detail ib.SendDetail) ib.SendRequest {
	*r.More() = detail
	return r
}

var (
	rc       = SendFormat{QPN: 0x123, Type: ib.RC}
	ud       = SendFormat{QPN: 0x123, Type: ib.UD}
	gathered = []ib.SGE{{Addr: 0x1000, Length: 8, Key: 0x200}}
	route    = ib.Address{Global: true, GID: ib.GID([16]byte{0xfd, 15: 1}), GIDIndex: 3, SL: 5, Rate: 3, Port: 1}

	write    = ib.SendRequest{Opcode: ib.Write, RemoteAddr: 1 << 40, RKey: 7, Inline: []byte("header"), SGEs: gathered}
	datagram = with(ib.SendRequest{Opcode: ib.Send}, ib.SendDetail{Address: route, DestQP: 9, QKey: 0x1234})
	bind     = with(ib.SendRequest{Opcode: ib.BindWindow}, ib.SendDetail{
		Bind: ib.Bind{NewKey: 0x501, Region: 0x200, Addr: 0x1000, Length: 64, Access: ib.RemoteRead | ib.ZeroBased},
	})
)

func encode(f SendFormat, r ib.SendRequest) []byte {
	wqe := bytes.Repeat([]byte{0xff}, MaxSendSize)
	f.Put(wqe, index, &r)
	return wqe
}

func decode(f SendFormat, wqe []byte) (r ib.SendRequest, err error) {
	size, err := SendSize(wqe)
	if err == nil {
		err = f.Decode(&r, wqe[:size], index)
	}
	return r, err
}

func TestRequestsSurviveTheRing(t *testing.T) {
	for format, requests := range map[SendFormat][]ib.SendRequest{
		rc: {
			write, bind, {Opcode: ib.Nop, Signaled: true}, {Opcode: ib.LocalInvalidate, Invalidate: 0x501},
			{Opcode: ib.SendInvalidate, Invalidate: 0x501, Solicited: true, Fence: true},
			{Opcode: ib.CompareSwap, SwapAdd: 1, Compare: 2, SGEs: gathered},
			with(ib.SendRequest{Opcode: ib.BindWindow}, ib.SendDetail{Bind: ib.Bind{NewKey: 0x502}}),
		},
		ud:                      {datagram},
		{Type: ib.XRCInitiator}: {{Opcode: ib.WriteImmediate, Immediate: 4, SRQ: 0x77, RKey: 1}},
		{Type: ib.DCInitiator, InfiniBand: true}: {with(ib.SendRequest{Opcode: ib.Read, SGEs: gathered},
			ib.SendDetail{Address: ib.Address{LID: 4, PathBits: 1, SL: 9, Port: 1}, DestQP: 9, DCKey: 1 << 50})},
	} {
		for _, want := range requests {
			if got, err := decode(format, encode(format, want)); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%v: got %+v, %v; want %+v", format.Type, got, err, want)
			}
		}
	}
}

func TestMalformedRequestsNameTheirSegmentAndField(t *testing.T) {
	for want, c := range map[string]struct {
		format  SendFormat
		request ib.SendRequest
		offset  int
		value   byte
	}{
		"control segment at byte 0: opmod is 0x1":                  {rc, write, 0, 1},
		"control segment at byte 0: the WQE index is 4":            {rc, write, 2, 4},
		"control segment at byte 0: opcode 0x14 is a masked":       {rc, write, 3, 0x14},
		"control segment at byte 0: opcode 0x2f is not":            {rc, write, 3, 0x2f},
		"control segment at byte 0: qpn is 0x124":                  {rc, write, 6, 0x24},
		"control segment at byte 0: ds is 0":                       {rc, write, 7, 0},
		"control segment at byte 0: ds is 65":                      {rc, write, 7, 65},
		"remote address segment at byte 16: it needs 16":           {rc, write, 7, 1},
		"inline segment at byte 32: byte_count is 29":              {rc, write, 35, 29},
		"inline segment at byte 32: the response to this RDMA":     {rc, write, 3, abi.Mlx5OpRead},
		"inline segment at byte 48: it follows a data segment":     {rc, ib.SendRequest{SGEs: append(gathered, gathered...)}, 48, 0x80},
		"address segment at byte 16: it needs 48":                  {ud, datagram, 7, 2},
		"address segment at byte 16: dqp_dct lacks":                {ud, datagram, 24, 0},
		"UMR control segment at byte 16: flags lacks":              {rc, bind, 16, 0},
		"mkey context segment at byte 64: start_addr is 0x1, and ": {rc, bind, 87, 1},
		"mkey context segment at byte 64: len is 65":               {rc, bind, 95, 65},
		"KLM segment at byte 128: it needs 16":                     {rc, bind, 7, 8},
	} {
		wqe := encode(c.format, c.request)
		wqe[c.offset] = c.value
		if _, err := decode(c.format, wqe); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCompletionsSurviveTheRing(t *testing.T) {
	for _, want := range []Completion{
		{Completion: ib.Completion{ID: 3, QPN: 0x123, Opcode: ib.Read, Length: 9}, User: 5, Timestamp: 1 << 60},
		{Completion: ib.Completion{Receive: true, Opcode: ib.SendImmediate, Immediate: 4, GRH: true, SL: 2, SrcQP: 9}},
		{Completion: ib.Completion{Receive: true, Opcode: ib.SendInvalidate, Invalidated: 0x501, Solicited: true}},
		{Completion: ib.Completion{Opcode: ib.Send, Status: ib.RetryExceeded}, VendorError: 0x81},
	} {
		slot := make([]byte, 128)
		Encode(slot, Owner(8, 8), &want.Completion, want.User, want.Timestamp)
		if got := CompletionOf(slot); got != want || !Ready(slot[127], Owner(8, 8)) || Ready(slot[127], Owner(0, 8)) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
