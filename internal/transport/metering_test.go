package transport_test

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

// meteredWire counts the bytes of each QP, whose send queues never run dry.
type meteredWire struct {
	link.Link
	bytes map[roce.QPN]int
	sge   ib.SGE
	// drained ends the requests.
	drained bool
}

func (*meteredWire) Budget() int { return 100_000 }

func (w *meteredWire) Send(_ *link.Port, path *link.Path, packets []roce.Packet) {
	w.bytes[path.SenderQP] += len(packets) * len(packets[0].Payload)
}

func (w *meteredWire) NextSend(r *ib.SendRequest) bool {
	if w.drained {
		return false
	}
	r.Opcode, r.SGEs = ib.Send, append(r.SGEs, w.sge)
	r.More().Address = ib.Address{Global: true, GID: peerAddr, Port: 1}
	return true
}

func (*meteredWire) ReleaseSends(uint32) {}

func TestUnreliableSendersShareAFixedRate(t *testing.T) {
	s := newSim(t, 1)
	now, engine := s.clock, s.engine
	wire := &meteredWire{bytes: map[roce.QPN]int{}}
	backlogged := map[roce.QPN]bool{}
	port := link.NewPort("rxe0", []link.GID{{Addr: victimAddr}}, ib.MTU512)
	port.Link = wire
	s.fabric.Ports = []*link.Port{port}
	domain := &transport.Domain{Owner: &ib.Owner{}, Space: &nictest.Memory{Bytes: make([]byte, 512)}}
	region, _ := engine.NewRegion(transport.Extent{Domain: domain, Addr: nictest.Base, Length: 512}, 0)
	wire.sge = ib.SGE{Length: 512, Key: region.Key()}
	for qpn, kind := range map[roce.QPN]ib.QPType{0x20: ib.UC, 0x21: ib.UD} {
		qp := engine.NewQP(transport.QPConfig{
			QPN: qpn, Type: kind, Owner: domain.Owner, Port: port, Domain: domain, Sends: wire,
			Changed:    func(ib.QPState) {},
			Backlogged: func(waiting bool) { backlogged[qpn] = waiting },
			Capacities: ib.Capacities{SendDepth: 64},
		})
		for _, state := range []ib.QPState{ib.Init, ib.RTR, ib.RTS} {
			qp.Modify(ib.Attributes{State: state, PathMTU: ib.MTU512}, &link.Path{Src: victimAddr, Dst: peerAddr})
		}
		qp.Ring()
	}
	for turns := 0; now.Now() < clock.Time(200*time.Millisecond) && turns < 10_000; turns++ {
		if !engine.Work() {
			now.Advance(now.Next())
		}
	}
	// 100 budgets, half of which is the packets' overhead.
	for _, qpn := range []roce.QPN{0x20, 0x21} {
		if got := wire.bytes[qpn]; got < 2_400_000 || got > 2_600_000 {
			t.Errorf("QP %#x sent %d bytes in 200 ms, want about 2,500,000", qpn, got)
		}
	}
	waited := backlogged[0x20] && backlogged[0x21]
	wire.drained = true
	for turns := 0; now.Next() != clock.Never && turns < 10_000; turns++ {
		if !engine.Work() {
			now.Advance(now.Next())
		}
	}
	for engine.Work() {
	}
	if !waited || backlogged[0x20] || backlogged[0x21] {
		t.Errorf("backlogged while they waited: %v; once they had sent all: %v", waited, backlogged)
	}
}
