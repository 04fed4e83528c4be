package transport_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// bulk is a connection that moves long messages in no memory.
type bulk struct {
	requester, responder *end
	source, sink         hollow
}

const bulkSize = 256 << 10

func newBulk(near, far *sim, kind ib.QPType, mtu ib.MTU) *bulk {
	b := new(bulk)
	b.requester, b.responder = near.newEnd(0, kind, bulkSize, &b.source), far.newEnd(1, kind, bulkSize, &b.sink)
	near.connect(b.requester, b.responder, func(_ *end, attr *ib.Attributes) { attr.PathMTU, attr.Timeout = mtu, 14 })
	return b
}

func (b *bulk) post(opcode ib.Opcode, messages int) {
	request := b.requester.request(opcode, b.responder, 0, bulkSize)
	b.requester.post(slices.Repeat([]ib.SendRequest{request}, messages)...)
}

func (b *bulk) moved() uint64 { return b.source.written + b.sink.written }

// timeOf returns how long 2 MiB take.
func (b *bulk) timeOf(opcode ib.Opcode) time.Duration {
	s := b.requester.sim
	start, goal := s.clock.Now(), b.moved()+8*bulkSize
	b.post(opcode, 8)
	b.requester.finish()
	s.await(func() bool { return b.moved() >= goal })
	return s.clock.Now().Sub(start)
}

func TestMarksSlowTheSenderOfTheDataUntilTheyEnd(t *testing.T) {
	for _, where := range layouts[:3] {
		for _, c := range []struct {
			kind   ib.QPType
			opcode ib.Opcode
		}{{ib.RC, ib.Write}, {ib.RC, ib.Read}, {ib.UC, ib.Write}} {
			t.Run(fmt.Sprintf("%s/%v/%v", where.name, c.kind, c.opcode), func(t *testing.T) {
				near, far, ruled := where.daemons(t)
				b := newBulk(near, far, c.kind, ib.MTU4096)
				free := b.timeOf(c.opcode)
				ruled.inject(1, "ecn,for=1s")
				var marked time.Duration
				for near.clock.Now().Sub(0) < 300*time.Millisecond {
					marked = b.timeOf(c.opcode)
				}
				near.rest()
				near.clock.Set(near.clock.Now().Add(time.Second))
				if after := b.timeOf(c.opcode); marked < 200*time.Millisecond || after > free+time.Millisecond {
					t.Errorf("it took %v at first, %v when marked, and %v afterwards", free, marked, after)
				}
				sender, receiver := &b.requester.Port.Counters, &b.responder.Port.Counters
				if c.opcode == ib.Read {
					sender, receiver = receiver, sender
				}
				if receiver.CNPsSent == 0 || receiver.CNPsSent > receiver.Marked ||
					sender.CNPsHandled != receiver.CNPsSent || b.requester.Port.Counters.Retransmitted > 0 {
					t.Errorf("the sender counts %+v, and the receiver %+v", sender, receiver)
				}
			})
		}
	}
}

func TestMarksSlowBothEndsOfDC(t *testing.T) {
	for _, opcode := range []ib.Opcode{ib.Write, ib.Read} {
		s := newSim(t, 1)
		s.useNetwork()
		from, to := s.newInitiator(bulkSize), s.newTarget(bulkSize)
		timeOf := func(size int) time.Duration {
			start := s.clock.Now()
			from.postTo(to, opcode, size)
			from.finish()
			return s.clock.Now().Sub(start)
		}
		free := timeOf(bulkSize)
		s.inject(1, "ecn,opcode="+map[ib.Opcode]string{ib.Write: "write", ib.Read: "read_response"}[opcode])
		for range 20 {
			timeOf(8)
			s.pause(time.Millisecond)
		}
		if marked := timeOf(bulkSize); marked < 100*free {
			t.Errorf("%v took %v at first, and %v when marked", opcode, free, marked)
		}
	}
}

func TestEightSendersShareOneSlowReceiver(t *testing.T) {
	for _, where := range layouts {
		for _, opcode := range []ib.Opcode{ib.Write, ib.Read} {
			t.Run(fmt.Sprintf("%s/%v", where.name, opcode), func(t *testing.T) {
				near, far, ruled := where.daemons(t)
				ruled.inject(1, "rate=400mbit")
				senders := make([]*bulk, 8)
				total := func() (bytes uint64) {
					for _, b := range senders {
						bytes += b.moved()
					}
					return bytes
				}
				for i := range senders {
					senders[i] = newBulk(near, far, ib.RC, ib.MTU1024+ib.MTU(i%3))
				}
				for _, b := range senders { // each finds the link full
					b.post(opcode, 100)
					near.runUntil(5*time.Millisecond, func() bool { return false })
				}
				near.await(func() bool { return total() >= 15e6 })
				var shares []uint64
				for _, b := range senders {
					shares = append(shares, 100*8*b.moved()/total())
				}
				counters, took := &near.fabric.Ports[0].Counters, near.clock.Now().Sub(0)
				if slices.Min(shares) < 50 || took > 375*time.Millisecond {
					t.Errorf("they got %v%% of a fair share, and took %v where the rate allows 300ms", shares, took)
				}
				if counters.CNPsHandled+counters.CNPsSent == 0 || counters.Retransmitted > 0 {
					t.Errorf("want CNPs and no repeats, got %+v", counters)
				}
			})
		}
	}
}

func TestOnlyItsPeerSlowsAQP(t *testing.T) {
	s := newSim(t, 1)
	named, other := newBulk(s, s, ib.RC, ib.MTU4096), newBulk(s, s, ib.RC, ib.MTU4096)
	datagrams, _ := s.pair(ib.UD, 8, nil)
	port, peer := named.requester.Port, named.responder.Port.GIDs()[0].Addr
	forge := func(from netip.Addr, to roce.QPN) {
		cnp := roce.Packet{Opcode: roce.CNP, PKey: roce.DefaultPKey, DestQP: to}
		s.fabric.Arrive(port, &link.Path{Src: from, Dst: port.GIDs()[0].Addr}, []roce.Packet{cnp})
	}
	forge(netip.MustParseAddr("192.0.2.9"), named.requester.QPN)
	for _, qpn := range []roce.QPN{0, roce.ManagementQPN, datagrams.QPN, named.responder.QPN} {
		forge(peer, qpn)
	}
	if took := named.timeOf(ib.Write); took > 0 || port.Counters.CNPsIgnored != 5 || port.Counters.CNPsHandled != 0 {
		t.Fatalf("stray CNPs cost %v, and the port counts %+v", took, port.Counters)
	}
	for range 50 {
		forge(peer, named.requester.QPN)
		named.requester.post(named.requester.request(ib.Write, named.responder, 0, 8))
		named.requester.finish()
		s.clock.Set(s.clock.Now().Add(time.Millisecond))
	}
	if spared, slowed := other.timeOf(ib.Write), named.timeOf(ib.Write); spared > 0 || slowed < 50*time.Millisecond {
		t.Errorf("the QP that was named took %v, and its neighbour %v", slowed, spared)
	}
	if port.Counters.Drops != [link.NumDrops]uint64{} {
		t.Errorf("CNPs were counted as drops: %v", port.Counters.Drops)
	}
}

// stranger stands for a peer that is not rxed. It shows the QP packets, and returns what that sends.
func stranger(s *sim, e *end) (show func(trafficClass uint8, p roce.Packet), sent *[]roce.Packet) {
	sent = new([]roce.Packet)
	s.keep = func(_ link.Hop, p *roce.Packet) bool {
		*sent = append(*sent, *p)
		return false
	}
	return func(trafficClass uint8, p roce.Packet) {
		p.PKey, p.DestQP = roce.DefaultPKey, e.QPN
		path := link.Path{Src: e.Attributes().Address.GID, Dst: e.Port.GIDs()[0].Addr, TrafficClass: trafficClass}
		s.fabric.Arrive(e.Port, &path, []roce.Packet{p})
		s.engine.Settle()
	}, sent
}

func TestMarksDrawFewCNPsAndOnlyForASenderThatKnowsThem(t *testing.T) {
	for kind, service := range map[ib.QPType]roce.Service{ib.UC: roce.UC, ib.UD: roce.UD} {
		s := newSim(t, 1)
		s.inject(1, "ecn")
		a, b := s.pair(kind, 8, nil)
		show, sent := stranger(s, b)
		for trafficClass, want := range []int{0, 20, 20, 20} {
			*sent = nil
			for range 1000 {
				show(uint8(trafficClass), roce.Packet{Opcode: service.Opcode(roce.SendOnly), SrcQP: a.QPN})
				s.clock.Set(s.clock.Now().Add(time.Microsecond))
			}
			wrong := func(p roce.Packet) bool { return p.Opcode != roce.CNP || p.DestQP != a.QPN }
			if len(*sent) != want || slices.ContainsFunc(*sent, wrong) {
				t.Errorf("%v with the ECN bits %02b drew %+v in 1ms, want %d CNPs", kind, trafficClass, *sent, want)
			}
		}
	}
}

func TestAMarkedDatagramWithTheWrongQKeyDrawsNoCNP(t *testing.T) {
	const marked = 0b11
	s := newSim(t, 1)
	a, b := s.pair(ib.UD, 8, nil)
	show, sent := stranger(s, b)
	datagram := roce.Packet{Opcode: roce.UD.Opcode(roce.SendOnly), SrcQP: a.QPN, QKey: b.Attributes().QKey + 1}
	for want := range 2 {
		show(marked, datagram)
		if len(*sent) != want {
			t.Fatalf("the Q_Key %#x drew %+v, want %d CNPs", datagram.QKey, *sent, want)
		}
		datagram.QKey = b.Attributes().QKey
	}
}

func TestAReadOfAWholeMessageStartsSlowlyAndDoesSoAgainAfterALoss(t *testing.T) {
	const size, budget, mtu = 1 << 30, 128 << 10, 4096
	near := newSim(t, 1)
	far := near.addNeighbour(budget)
	a, b := near.newEnd(0, ib.RC, 8, nil), far.newEnd(1, ib.RC, size, new(hollow))
	near.connect(a, b, func(_ *end, attr *ib.Attributes) { attr.PathMTU = ib.MTU4096 })
	show, sent := stranger(far, b)
	budgetsIn := func(d time.Duration) float64 {
		*sent = nil
		far.runUntil(d, func() bool { return false })
		return float64(len(*sent)*mtu) / budget
	}
	read := roce.Packet{
		Opcode: roce.RC.Opcode(roce.ReadRequest), PSN: b.Attributes().ReceivePSN,
		VA: b.sge(0, 0)[0].Addr, RKey: b.key, Length: size,
	}
	for range 2 {
		show(0, read)
		if first := budgetsIn(10 * time.Millisecond); first < 4 || first > 7 {
			t.Errorf("%.1f budgets went in the first 10ms, want about one in 2ms", first)
		}
		budgetsIn(40 * time.Millisecond)
		if later := budgetsIn(10 * time.Millisecond); later < 20 {
			t.Errorf("%.1f budgets went in 10ms after 50ms without a loss", later)
		}
	}
}
