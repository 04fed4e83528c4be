package rxe

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/rxering"
	"github.com/rxed-project/rxed/wire/roce"
)

// knownAH is the number of the only address handle, whose address is knownAddress.
const knownAH = 7

var knownAddress = ib.Address{Global: true, GID: netip.MustParseAddr("192.0.2.1"), GIDIndex: 1, Port: 1}

// rig is a context whose provider the tests play.
type rig struct {
	*testing.T
	device.Context
	arena nictest.Arena
	clock clock.Clock
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t}
	var err error
	r.Context, err = model{}.Open(device.Env{File: &r.arena, Clock: &r.clock, Address: addressOf}, nil)
	r.check(err)
	return r
}

func addressOf(_ roce.QPN, number uint32) (*ib.Address, *ib.Refusal) {
	if number != knownAH {
		return nil, ib.Refuse(syscall.EINVAL, "no such handle")
	}
	return &knownAddress, nil
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// open maps the ring that a response starts with.
func (r *rig) open(end func([]byte) (rxering.Ring, error), response []byte) *rxering.Ring {
	ring, err := end(r.arena.Blocks[abi.Decode[abi.RxeMapping](response).Offset])
	r.check(err)
	return &ring
}

// decode posts one send on a new QP, and returns what the transport gets.
func (r *rig) decode(t ib.QPType, wqe abi.RxeSendWQE, payload []byte) (got ib.SendRequest) {
	var data device.DriverData
	qp, err := r.CreateQP(device.QPSpec{Type: t, Capacities: ib.Capacities{SendDepth: 1, SendSGEs: 2}}, &data)
	r.check(err)
	sends := r.open(rxering.OpenProducer, data.Response[abi.Size[abi.RxeMapping]():])
	copy(sends.Reserve(), append(abi.Bytes(&wqe), payload...))
	sends.Publish()
	if !qp.NextSend(&got) {
		r.Fatal("the send did not arrive")
	}
	qp.Close()
	return got
}

func TestPayloads(t *testing.T) {
	list := abi.Bytes(&[2]abi.RxeSGE{{Addr: 1, Length: 2, LKey: 3}, {Addr: 4, Length: 5, LKey: 6}})
	sges := []ib.SGE{{Addr: 1, Length: 2, Key: 3}, {Addr: 4, Length: 5, Key: 6}}
	for name, c := range map[string]struct {
		flags, length, count uint32
		sges                 []ib.SGE
		inline               []byte
		status               ib.Status
	}{
		"a list with a wrong total": {length: 4, count: 2, sges: sges},
		"inline":                    {flags: abi.SendInline, length: 32, count: 1, inline: list},
		"inline without the flag":   {length: 3, inline: list[:3]},
		"too much inline":           {length: 33, status: ib.LocalLengthError},
		"too many SGEs":             {count: 3, status: ib.LocalQPError},
	} {
		wqe := abi.RxeSendWQE{
			Opcode: uint32(ib.Send), SendFlags: c.flags, DMA: abi.RxeDMA{Length: c.length, NumSGE: c.count},
		}
		got := newRig(t).decode(ib.RC, wqe, list)
		if !slices.Equal(got.SGEs, c.sges) || !slices.Equal(got.Inline, c.inline) || got.More().Status != c.status {
			t.Errorf("%s: got %+v with %v", name, got, got.More().Status)
		}
	}
}

func TestDatagramAddresses(t *testing.T) {
	send := func(opcode ib.Opcode, handle uint32, av abi.RxeAV) ib.SendRequest {
		wqe := abi.RxeSendWQE{Opcode: uint32(opcode)}
		copy(wqe.Operands[:], abi.Bytes(&abi.RxeUD{RemoteQPN: 5, RemoteQKey: 6, AHNum: handle}))
		copy(wqe.Operands[abi.RxeAVOffset:], abi.Bytes(&av))
		return newRig(t).decode(ib.UD, wqe, nil)
	}
	inEntry := abi.RxeAV{PortNum: 1, GRH: abi.RxeGlobalRoute{DGID: knownAddress.GID.As16(), SGIDIndex: 1}}
	for _, got := range []ib.SendRequest{send(ib.Send, knownAH, abi.RxeAV{}), send(ib.SendImmediate, 0, inEntry)} {
		if to := got.More(); to.Address != knownAddress || to.DestQP != 5 || to.QKey != 6 || to.Status != ib.Success {
			t.Errorf("got %+v", to)
		}
	}
	for opcode, want := range map[ib.Opcode]bool{ib.Send: true, ib.Read: false} {
		got := send(opcode, knownAH+1, inEntry)
		if reason, _ := got.Rejection(); strings.Contains(reason.Text, "no such handle") != want {
			t.Errorf("%v with an unknown handle: got %q", opcode, reason.Text)
		}
	}
}

type testCQ struct {
	device.CQ
	rig            *rig
	ring           *rxering.Ring
	pushed, polled uint64
	notified       int
}

func (r *rig) newCQ(depth uint32) *testCQ {
	q := &testCQ{rig: r}
	var data device.DriverData
	var err error
	q.CQ, err = r.CreateCQ(device.CQSpec{Depth: depth, Notify: func() { q.notified++ }}, &data)
	r.check(err)
	q.ring = r.open(rxering.OpenConsumer, data.Response)
	return q
}

func (q *testCQ) complete(n uint32, solicited bool) (event bool) {
	for range n {
		if !q.Push(&ib.Completion{ID: q.pushed, Solicited: solicited}) {
			q.rig.Fatalf("completion %d overran the CQ", q.pushed)
		}
		q.pushed++
	}
	return q.Publish()
}

// poll takes up to limit completions, which must be in order, and returns how many there were.
func (q *testCQ) poll(limit uint32) (n uint32) {
	for ; n < limit; n++ {
		slot := q.ring.Next()
		if slot == nil {
			break
		}
		if got := abi.At[abi.WC](slot, 0).WRID; got != q.polled {
			q.rig.Fatalf("got completion %d, want %d", got, q.polled)
		}
		q.polled++
	}
	q.ring.Release(n)
	return n
}

func (q *testCQ) resize(depth uint32) {
	var data device.DriverData
	q.rig.check(q.Resize(depth, &data))
	q.ring = q.rig.open(rxering.OpenConsumer, data.Response)
}

func TestEvents(t *testing.T) {
	for _, c := range []struct {
		solicitedOnly    []bool
		solicited, fires bool
	}{
		{nil, true, false}, {[]bool{false}, false, true}, {[]bool{true}, false, false}, {[]bool{true}, true, true},
		{[]bool{false, true}, false, true}, {[]bool{true, false}, false, true},
	} {
		cq := newRig(t).newCQ(4)
		for _, only := range c.solicitedOnly {
			cq.rig.check(cq.Arm(only))
		}
		if cq.complete(1, c.solicited) != c.fires || cq.complete(1, true) && c.fires {
			t.Errorf("%+v: a missing or an extra event", c)
		}
	}
}

func TestOnlyCQsThatAskGetTimestamps(t *testing.T) {
	r := newRig(t)
	r.clock.Set(1234)
	for asked, want := range map[bool]uint64{false: 0, true: 1234} {
		var data device.DriverData
		cq, err := r.CreateCQ(device.CQSpec{Depth: 1, Timestamps: asked}, &data)
		r.check(err)
		cq.Push(new(ib.Completion))
		cq.Publish()
		if got := abi.At[abi.RxeCQE](r.open(rxering.OpenConsumer, data.Response).Next(), 0).Timestamp; got != want {
			t.Errorf("the timestamp is %d, want %d", got, want)
		}
	}
}

func TestAResizeKeepsTheCompletions(t *testing.T) {
	cq := newRig(t).newCQ(7)
	for round := range uint32(20) {
		cq.complete(5, false)
		if err := cq.Resize(3, &device.DriverData{}); !errors.Is(err, syscall.EINVAL) {
			t.Fatalf("5 completions fit a CQ of 3: %v", err)
		}
		cq.poll(round % 5)
		cq.resize(7 + 8*(round%2))
		cq.complete(2, false)
		cq.poll(100)
		if cq.polled != cq.pushed || len(cq.rig.arena.Blocks) != 1 {
			t.Fatalf("%d of %d arrived, and %d rings are left", cq.polled, cq.pushed, len(cq.rig.arena.Blocks))
		}
	}
}

func TestAHugeCQMovesInSlices(t *testing.T) {
	const depth = 4*movedAtOnce - 1
	r := newRig(t)
	cq := r.newCQ(depth)
	cq.complete(depth-10, false)
	cq.resize(depth)
	cq.complete(10, false)
	if cq.Push(&ib.Completion{}) {
		t.Error("a full CQ took another completion")
	}
	cq.poll(5)
	cq.resize(depth)
	if n := cq.poll(depth); n != movedAtOnce {
		t.Errorf("a resize moved %d completions at once", n)
	}
	r.check(cq.Arm(false))
	for r.clock.Next() != clock.Never {
		r.clock.Advance(r.clock.Next())
	}
	cq.complete(1, false)
	cq.poll(depth)
	if cq.polled != cq.pushed || cq.notified != 1 || len(r.arena.Blocks) != 1 {
		t.Errorf("%d of %d arrived, with %d events, and %d rings are left", cq.polled, cq.pushed, cq.notified,
			len(r.arena.Blocks))
	}
}

func TestASecondResizeLosesNoEvent(t *testing.T) {
	const depth = 2*movedAtOnce - 1
	r := newRig(t)
	cq := r.newCQ(depth)
	cq.complete(movedAtOnce+1, false)
	cq.resize(depth)
	cq.poll(depth)
	r.check(cq.Arm(false))
	cq.resize(depth)
	for r.clock.Next() != clock.Never {
		r.clock.Advance(r.clock.Next())
	}
	if n := cq.poll(depth); n != 1 || cq.notified != 1 {
		t.Errorf("%d completions came after the request, with %d events", n, cq.notified)
	}
}

func TestAResizeKeepsTheReceives(t *testing.T) {
	for _, batch := range []uint32{3, movedAtOnce - 1, movedAtOnce + 1} {
		r, depth := newRig(t), 4*batch
		data := device.DriverData{Request: abi.Bytes(&abi.RxeModifySRQ{MappingAddr: 8})}
		srq, err := r.CreateSRQ(device.SRQSpec{Depth: depth}, &data)
		r.check(err)
		var posted, taken uint64
		take := func(n uint64) {
			for end := taken + n; taken < end; taken++ {
				var got ib.ReceiveRequest
				if !srq.NextReceive(&got) || got.ID != taken {
					t.Fatalf("got %+v, want receive %d", got, taken)
				}
			}
		}
		for range 3 {
			ring := r.open(rxering.OpenProducer, data.Response)
			for range batch {
				copy(ring.Reserve(), abi.Bytes(&abi.RxeRecvWQE{WRID: posted}))
				posted++
			}
			ring.Publish()
			r.check(srq.Resize(depth, &data))
			take(2)
			if got := srq.Waiting(); uint64(got) != posted-taken {
				t.Fatalf("%d are waiting, want %d", got, posted-taken)
			}
		}
		take(posted - taken)
		if srq.NextReceive(&ib.ReceiveRequest{}) || len(r.arena.Blocks) != 1 {
			t.Errorf("a receive or a ring is left over: %d rings", len(r.arena.Blocks))
		}
	}
}
