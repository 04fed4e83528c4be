package transport_test

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device/nic/nictest"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/fault"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/wire/roce"
)

const allAccess = ib.LocalWrite | ib.RemoteWrite | ib.RemoteRead | ib.RemoteAtomic | ib.WindowBind

// sim is a daemon's transport, with two ports and fault rules, on a simulated clock.
type sim struct {
	testing.TB
	fault.System
	clock    *clock.Clock
	fabric   *link.Fabric
	faults   *fault.Injector
	engine   *transport.Engine
	random   *rand.Rand
	findings []ib.Finding
	// run is that of the ends that are made next.
	run *ib.Run
	// keep, if set, chooses the packets that are sent.
	keep func(link.Hop, *roce.Packet) bool
	// neighbour is another daemon on the same clock, or nil.
	neighbour *sim
}

func newSim(t testing.TB, seed uint64) *sim { return newSimOn(t, seed, new(clock.Clock)) }

func newSimOn(t testing.TB, seed uint64, c *clock.Clock) *sim {
	s := &sim{TB: t, clock: c, random: rand.New(rand.NewPCG(seed, 0))}
	s.fabric = link.NewFabric(nil, s, s.pass)
	for _, addr := range []string{"192.0.2.1", "192.0.2.2"} {
		gids := []link.GID{{Addr: netip.MustParseAddr(addr)}}
		s.fabric.Ports = append(s.fabric.Ports, link.NewPort(addr, gids, ib.MTU4096))
	}
	s.faults = fault.NewInjector(s.fabric, c, s)
	report := func(f ib.Finding) { s.findings = append(s.findings, f) }
	s.engine = transport.NewEngine(transport.Config{
		Clock: c, Fabric: s.fabric, Backpressure: s.faults, TimeScale: s.faults.TimeScale, Seed: [32]byte{byte(seed)},
		Observer: transport.Observers(
			transport.NewStrict(c, report), transport.NewUnlucky(c, s.faults), transport.NewExplainer(report),
		),
		Management: func(*link.Port, *link.Path, *roce.Packet) {},
	})
	return s
}

func (s *sim) Receive(via *link.Port, path *link.Path, packets []roce.Packet) {
	s.engine.Receive(via, path, packets)
}

func (s *sim) Locate(qpn roce.QPN) (*ib.Owner, *link.Port) { return s.engine.Locate(qpn) }

func (s *sim) QP(qpn roce.QPN) fault.QP {
	qp := s.engine.Lookup(qpn)
	if qp == nil {
		return fault.QP{}
	}
	attr := qp.Attributes()
	return fault.QP{
		Number: qpn, Owner: qp.Owner, Port: qp.Port, Identity: qp.Identity(),
		SendPSN: attr.SendPSN, ReceivePSN: attr.ReceivePSN,
	}
}

func (s *sim) pass(hop link.Hop, packets []roce.Packet) {
	if s.keep != nil && !hop.Inbound {
		packets = slices.DeleteFunc(slices.Clone(packets), func(p roce.Packet) bool { return !s.keep(hop, &p) })
	}
	s.faults.Filter(hop, packets)
}

func (s *sim) inject(seed uint64, texts ...string) {
	s.Helper()
	for _, text := range texts {
		rule, err := fault.Parse(text, fault.Names{})
		if err == nil {
			_, err = s.faults.Add([]fault.Rule{rule}, seed, nil)
		}
		if err != nil {
			s.Fatal(err)
		}
	}
	s.engine.Reconsider()
}

// cable is a network link to one port.
type cable struct {
	link.Link
	sim    *sim
	to     *link.Port
	budget int
}

func (c *cable) Budget() int { return c.budget }

func (c *cable) Send(_ *link.Port, path *link.Path, packets []roce.Packet) {
	arrived := link.Path{Src: path.Src, Dst: path.Dst, TrafficClass: path.TrafficClass}
	for _, p := range packets {
		c.sim.later(20*time.Microsecond, p, func(one []roce.Packet) { c.sim.fabric.Arrive(c.to, &arrived, one) })
	}
}

// useNetwork joins the two ports by a cable.
func (s *sim) useNetwork() { s.join(s, 64<<10) }

// join lays a cable from the first port to the second port of a daemon.
func (s *sim) join(other *sim, budget int) {
	a, b := s.fabric.Ports[0], other.fabric.Ports[1]
	a.Link, b.Link = &cable{sim: other, to: b, budget: budget}, &cable{sim: s, to: a, budget: budget}
}

// addNeighbour returns another daemon, which a cable with this budget leads to.
func (s *sim) addNeighbour(budget int) *sim {
	other := newSimOn(s.TB, s.random.Uint64(), s.clock)
	s.neighbour, other.neighbour = other, s
	s.join(other, budget)
	return other
}

// later hands on a copy of a packet. Each waits a nanosecond longer than the last, which keeps their order.
func (s *sim) later(delay time.Duration, p roce.Packet, deliver func([]roce.Packet)) {
	p.Payload = bytes.Clone(p.Payload)
	s.clock.Set(s.clock.Now() + 1)
	s.clock.NewTimer(func() { deliver([]roce.Packet{p}) }).Set(delay)
}

// impair loses, duplicates and delays packets, each with the given probability.
func (s *sim) impair(rate float64) {
	s.keep = func(hop link.Hop, p *roce.Packet) bool {
		path := *hop.Path
		hop.Path = &path
		fate := s.random.Float64()
		if fate < 2*rate {
			delay := time.Duration(s.random.IntN(300)) * time.Microsecond
			s.later(delay, *p, func(one []roce.Packet) { s.fabric.Forward(hop, one) })
		}
		return fate < rate || fate >= 3*rate
	}
}

// runUntil jumps from deadline to deadline, for at most limit of simulated time.
func (s *sim) runUntil(limit time.Duration, done func() bool) bool {
	for end := s.clock.Now().Add(limit); ; s.clock.Advance(max(s.clock.Next(), s.clock.Now())) {
		for s.engine.Work() || s.neighbour != nil && s.neighbour.engine.Work() {
			continue
		}
		if done() || s.clock.Next() > end {
			return done()
		}
	}
}

// rest lets a second pass, in which all that can happen by itself does.
func (s *sim) rest() { s.runUntil(time.Second, func() bool { return false }) }

func (s *sim) await(done func() bool) {
	s.Helper()
	if !s.runUntil(time.Minute, done) {
		s.Fatalf("nothing more happens at %v; findings: %v", time.Duration(s.clock.Now()), s.findings)
	}
}

func (s *sim) mustExplain(words ...string) {
	s.Helper()
	if !slices.ContainsFunc(s.findings, func(f ib.Finding) bool {
		lacks := func(word string) bool { return !strings.Contains(f.Text+f.Remedy, word) }
		return f.Severity != ib.SeverityLog && !slices.ContainsFunc(words, lacks)
	}) {
		s.Errorf("no finding has %q: %+v", words, s.findings)
	}
}

// end is a QP with its process's memory and its rings.
type end struct {
	*transport.QP
	sim             *sim
	memory          nictest.Memory
	key             roce.Key
	sends           []ib.SendRequest
	receives        []ib.ReceiveRequest
	taken, released int
	sent, received  []ib.Completion
	events          []ib.Event
}

func (e *end) NextSend(r *ib.SendRequest) bool {
	if e.taken == len(e.sends) {
		return false
	}
	next := &e.sends[e.taken]
	sges, inline := r.SGEs, r.Inline
	sges, inline = append(sges, next.SGEs...), append(inline, next.Inline...)
	*r = *next
	r.SGEs, r.Inline = sges, inline
	e.taken++
	return true
}

func (e *end) ReleaseSends(n uint32) { e.released += int(n) }

func (e *end) NextReceive(r *ib.ReceiveRequest) bool {
	if len(e.receives) == 0 {
		return false
	}
	r.ID, r.SGEs, e.receives = e.receives[0].ID, append(r.SGEs, e.receives[0].SGEs...), e.receives[1:]
	return true
}

func (e *end) Waiting() uint32 { return uint32(len(e.receives)) }

func (e *end) Push(c *ib.Completion) bool {
	if c.Receive {
		e.received = append(e.received, *c)
	} else {
		e.sent = append(e.sent, *c)
	}
	return true
}

func (*end) Publish() bool { return false }

func (s *sim) newEnd(port int, t ib.QPType, size int, space memory.Space, adjust ...func(*transport.QPConfig)) *end {
	e := &end{sim: s}
	if space == nil {
		e.memory.Bytes, space = make([]byte, size), &e.memory
	}
	owner := &ib.Owner{PID: port + 1, Run: s.run}
	domain := &transport.Domain{Owner: owner, Space: space}
	e.key = s.register(domain, 0, size, allAccess).Key()
	qpn, _ := s.engine.FreeNumber(func(n roce.QPN) (roce.QPN, bool) { return n, true })
	cq := s.engine.NewCQ(transport.CQConfig{Owner: owner, Port: s.fabric.Ports[port], Ring: e})
	config := transport.QPConfig{
		QPN: qpn, Type: t, Owner: owner, Port: s.fabric.Ports[port], Domain: domain,
		Sends: e, Receives: e, SendCQ: cq, ReceiveCQ: cq,
		Capacities: ib.Capacities{SendDepth: 512, ReceiveDepth: 512}, SignalAll: true,
		Raise: func(event ib.Event) { e.events = append(e.events, event) }, Changed: func(ib.QPState) {},
	}
	for _, f := range adjust {
		f(&config)
	}
	e.QP = s.engine.NewQP(config)
	return e
}

func (s *sim) register(domain *transport.Domain, offset, size int, access ib.Access) *transport.Region {
	addr := nictest.Base + uint64(offset)
	extent := transport.Extent{Domain: domain, Start: addr, Addr: addr, Length: uint64(size), Access: access}
	region, err := s.engine.NewRegion(extent, 0)
	if err != nil {
		s.Fatal(err)
	}
	return region
}

// connect takes both ends to RTS. The PSNs start just short of wrapping; adjust may change each end's attributes.
func (s *sim) connect(a, b *end, adjust func(*end, *ib.Attributes)) {
	for _, ends := range [][2]*end{{a, b}, {b, a}} {
		e, peer := ends[0], ends[1]
		attr := ib.Attributes{
			Access: allAccess, PathMTU: ib.MTU256, DestQPN: peer.QPN, ReceivePSN: roce.MaxPSN - 20,
			SendPSN: roce.MaxPSN - 20,
			Timeout: 12, RetryCount: 7, RNRRetry: 7, MinRNRTimer: 12, MaxReads: 4, MaxDestReads: 4,
			Address: ib.Address{Global: true, GID: peer.Port.GIDs()[0].Addr, Port: 1},
		}
		if adjust != nil {
			adjust(e, &attr)
		}
		path, refusal := e.Port.Resolve(&attr.Address)
		if refusal != nil {
			s.Fatal(refusal)
		}
		for attr.State = ib.Init; attr.State <= ib.RTS; attr.State++ {
			e.Modify(attr, &path)
		}
	}
}

func (s *sim) pair(t ib.QPType, size int, adjust func(*end, *ib.Attributes)) (a, b *end) {
	a, b = s.newEnd(0, t, size, nil), s.newEnd(1, t, size, nil)
	s.connect(a, b, adjust)
	return a, b
}

func (e *end) sge(offset, length int) []ib.SGE {
	return []ib.SGE{{Addr: nictest.Base + uint64(offset), Length: uint32(length), Key: e.key}}
}

// request returns a request between the same offsets of the end and its peer.
func (e *end) request(opcode ib.Opcode, peer *end, offset, length int) ib.SendRequest {
	return ib.SendRequest{Opcode: opcode, SGEs: e.sge(offset, length), RemoteAddr: nictest.Base + uint64(offset),
		RKey: peer.key}
}

func (e *end) post(requests ...ib.SendRequest) {
	for _, r := range requests {
		r.ID = uint64(len(e.sends))
		e.sends = append(e.sends, r)
	}
	e.Ring()
}

func (e *end) expect(sges []ib.SGE) {
	e.receives = append(e.receives, ib.ReceiveRequest{ID: uint64(len(e.received) + len(e.receives)), SGEs: sges})
}

// finish waits for all posted requests and checks their statuses, which default to success.
func (e *end) finish(statuses ...ib.Status) {
	e.sim.Helper()
	e.sim.await(func() bool { return len(e.sent) >= len(e.sends) })
	statuses = append(make([]ib.Status, len(e.sends)-len(statuses)), statuses...)
	for i, c := range e.sent {
		if c.ID != uint64(i) || c.Status != statuses[i] {
			e.sim.Fatalf("completion %d is request %d with %v, want %v; findings: %v", i, c.ID, c.Status, statuses[i],
				e.sim.findings)
		}
	}
	if e.released != len(e.sends) {
		e.sim.Fatalf("%d slots were released for %d requests", e.released, len(e.sends))
	}
}
