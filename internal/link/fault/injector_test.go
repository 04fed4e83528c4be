package fault

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	sender, receiver roce.QPN = 0x11, 0x12
	// firstPSN makes the PSNs wrap.
	firstPSN    = roce.MaxPSN - 1
	payloadSize = 984 // which makes a packet of 1000 bytes
)

// world is two ports with a QP each, on a simulated clock.
type world struct {
	*Injector
	t    *testing.T
	qps  map[roce.QPN]QP
	path link.Path
	sent int
	// arrived holds the PSNs that got through, relative to the first.
	arrived []int
	// marked holds those of them that had a congestion mark.
	marked  []int
	failed  []string
	losing  int
	outages []Outage
}

func newWorld(t *testing.T) *world {
	t.Helper()
	w := &world{t: t, qps: map[roce.QPN]QP{}}
	fabric := link.NewFabric(nil, w, func(hop link.Hop, packets []roce.Packet) { w.Filter(hop, packets) })
	for i, qpn := range []roce.QPN{sender, receiver} {
		port := link.NewPort(names.Devices[i], []link.GID{{Addr: netip.AddrFrom4([4]byte{1, 0, 0, byte(1 + i)})}},
			ib.MTU1024)
		port.Host = names.Hosts[i]
		fabric.Ports = append(fabric.Ports, port)
		w.qps[qpn] = QP{Number: qpn, Owner: &ib.Owner{Run: &ib.Run{}}, Port: port, SendPSN: firstPSN,
			ReceivePSN: firstPSN}
	}
	w.path = link.Path{Src: fabric.Ports[0].GIDs()[0].Addr, Dst: fabric.Ports[1].GIDs()[0].Addr,
		Sender: w.qps[sender].Owner, SenderQP: sender}
	w.Injector = NewInjector(fabric, new(clock.Clock), w)
	return w
}

func (w *world) Receive(_ *link.Port, path *link.Path, packets []roce.Packet) {
	for _, p := range packets {
		n := p.PSN.Sub(firstPSN)
		if !slices.Equal(p.Payload, payloadOf(n)) {
			w.t.Errorf("packet %d arrived with another payload", n)
		}
		w.arrived = append(w.arrived, n)
		if path.Marked() {
			w.marked = append(w.marked, n)
		}
	}
}

func payloadOf(n int) []byte { return slices.Repeat([]byte{byte(n)}, payloadSize) }

func (*world) Locate(roce.QPN) (*ib.Owner, *link.Port) { return nil, nil }
func (w *world) QP(qpn roce.QPN) QP                    { return w.qps[qpn] }
func (w *world) FailQP(qpn roce.QPN, _ ib.Reason) {
	w.failed = append(w.failed, fmt.Sprintf("%#x", qpn))
}
func (w *world) FailDevice(p *link.Port, _ ib.Reason) { w.failed = append(w.failed, p.Name) }

func (w *world) HostsChanged(o Outage) { w.outages = append(w.outages, o) }

func (w *world) DropDoorbells(p *link.Port) func() uint64 {
	if p.Name != "b" {
		return nil
	}
	w.losing++
	return func() uint64 {
		w.losing--
		return 7
	}
}

func (w *world) add(seed uint64, run *ib.Run, texts ...string) []*Installed {
	w.t.Helper()
	var rules []Rule
	for _, text := range texts {
		rule, err := Parse(text, names)
		if err != nil {
			w.t.Fatal(err)
		}
		rules = append(rules, rule)
	}
	added, err := w.Add(rules, seed, run)
	if err != nil {
		w.t.Fatal(err)
	}
	return added
}

// send sends one burst, and then reuses its memory as the transport does.
func (w *world) send(count int) {
	burst := make([]roce.Packet, count)
	for i := range burst {
		burst[i] = roce.Packet{Opcode: roce.RC.Opcode(roce.SendOnly), DestQP: receiver, PSN: firstPSN.Add(w.sent),
			Payload: payloadOf(w.sent)}
		w.sent++
	}
	path := w.path
	w.fabric.Send(w.qps[sender].Port, &path, burst)
	for i := range burst {
		clear(burst[i].Payload)
	}
}

func (w *world) pass(d time.Duration) {
	w.fabric.RunDeferred()
	for end := w.clock.Now().Add(d); w.clock.Now() < end; {
		w.clock.Advance(min(w.clock.Next(), end))
	}
}

func (w *world) mustHave(what string, arrived ...int) {
	w.t.Helper()
	if !slices.Equal(w.arrived, arrived) {
		w.t.Errorf("%s: %v arrived, want %v", what, w.arrived, arrived)
	}
}

func TestRulesChooseTheirPackets(t *testing.T) {
	all := []int{0, 1, 2, 3, 4}
	for text, want := range map[string][]int{
		"drop": nil, "drop=0%": all, "drop,nth=2": {0, 2, 3, 4}, "drop,nth=3-": {0, 1}, "drop,psn=1-3": {0, 4},
		"drop,opcode=send": nil, "drop,opcode=write": all, "drop,opcode=send_only": nil, "drop,opcode=response": all,
		"drop,qp=0x11": nil, "drop,qp=0x12": nil, "drop,qp=0x13": all, "drop,device=b": nil,
		"duplicate,nth=2": {0, 1, 1, 2, 3, 4}, "reorder,nth=2": {0, 2, 1, 3, 4}, "reorder,nth=5": all,
		"corrupt,psn=4": {0, 1, 2, 3}, "delay=1ms,psn=0": {1, 2, 3, 4, 0}, "delay=1ms": all,
		"partition=1.0.0.2-1.0.0.1": nil, "partition=1.0.0.1-1.0.0.3": all,
		"drop,nth=1 drop,nth=2": {2, 3, 4}, "delay=1ms reorder,nth=1": {1, 0, 2, 3, 4},
	} {
		w := newWorld(t)
		w.add(1, nil, strings.Fields(text)...)
		w.send(5)
		w.pass(time.Second)
		w.mustHave(text, want...)
	}
}

func TestARuleMeetsTheConnectionMessagesSentToItsDevice(t *testing.T) {
	for dst, want := range map[string][]int{"1.0.0.2": nil, "1.0.0.1": {0}} {
		w := newWorld(t)
		w.add(1, nil, "drop,device=b")
		path := w.path
		path.Dst, path.SenderQP = netip.MustParseAddr(dst), roce.ManagementQPN
		w.fabric.Send(w.qps[sender].Port, &path, []roce.Packet{{
			Opcode: roce.UD.Opcode(roce.SendOnly), DestQP: roce.ManagementQPN, PSN: firstPSN, Payload: payloadOf(0),
		}})
		w.mustHave("to "+dst, want...)
	}
}

func TestDelayAndRateKeepTime(t *testing.T) {
	w := newWorld(t)
	w.add(1, nil, "delay=5ms", "rate=8mbit") // a packet a millisecond
	w.send(3)
	w.pass(6*time.Millisecond - time.Microsecond)
	w.mustHave("before the first is due")
	w.pass(time.Millisecond + 2*time.Microsecond)
	w.mustHave("after the second is due", 0, 1)
}

func TestTheDelayLineIsBounded(t *testing.T) {
	w := newWorld(t)
	w.add(1, nil, "delay=1s")
	const fitting = maxHeld/(payloadSize+heldOverhead) + 1
	w.send(fitting + 5)
	w.pass(2 * time.Second)
	if dropped := w.qps[sender].Port.Counters.Drops[link.DropFault]; len(w.arrived) != fitting || dropped != 5 {
		t.Errorf("%d arrived and %d were dropped", len(w.arrived), dropped)
	}
}

func TestASeedRepeatsItsChoices(t *testing.T) {
	survivors := func(seed uint64, burst int, rules ...string) []int {
		w := newWorld(t)
		w.add(seed, nil, rules...)
		for w.sent < 2000 {
			w.send(burst)
		}
		return w.arrived
	}
	first := survivors(7, 100, "drop=5%")
	if lost := 2000 - len(first); lost < 70 || lost > 130 {
		t.Errorf("5%% of 2000 is not %d", lost)
	}
	if !slices.Equal(first, survivors(7, 1, "duplicate=0%", "drop=5%")) {
		t.Error("the choices depend on the bursts, or on another rule")
	}
	if slices.Equal(first, survivors(8, 100, "drop=5%")) ||
		slices.Equal(first, survivors(7, 100, "drop=5%", "drop=5%")) {
		t.Error("another seed, or a second rule, made the same choices")
	}
}

func TestMarksFollowTheSeedAndTheQueue(t *testing.T) {
	marks := func(seed uint64, capable bool, rules ...string) []int {
		w := newWorld(t)
		if capable {
			w.path.EnableECN()
		}
		w.add(seed, nil, rules...)
		w.send(1000)
		w.pass(time.Second)
		if len(w.arrived) != 1000 || !slices.IsSorted(w.arrived) {
			t.Errorf("%v lost or reordered packets", rules)
		}
		return w.marked
	}
	first := marks(7, true, "ecn=5%")
	if len(first) < 30 || len(first) > 70 {
		t.Errorf("5%% of 1000 is not %d", len(first))
	}
	if !slices.Equal(first, marks(7, true, "delay=1ms", "ecn=5%")) || slices.Equal(first, marks(8, true, "ecn=5%")) {
		t.Error("the marks depend on another rule, or not on the seed")
	}
	// At 50 packets a millisecond, the chance rises from the 100th to about the 500th.
	queued := marks(7, true, "rate=400mbit")
	early, _ := slices.BinarySearch(queued, 300)
	late, _ := slices.BinarySearch(queued, 520)
	if queued[0] < 100 || early < 30 || early > 70 || len(queued)-late != 480 {
		t.Errorf("a growing queue marked %v", queued)
	}
	if got := marks(7, false, "ecn", "rate=400mbit"); got != nil {
		t.Errorf("%d packets were marked that are not ECN-capable", len(got))
	}
}

func TestCorruptionIsCaughtByTheReceiver(t *testing.T) {
	w := newWorld(t)
	w.add(1, nil, "corrupt")
	w.send(3000)
	// The ICRC leaves out one byte of the header, in which no field matters.
	if caught := int(w.qps[receiver].Port.Counters.Drops[link.DropICRC]); caught+len(w.arrived) != 3000 ||
		len(w.arrived) > 15 {
		t.Errorf("%d were caught, and %d arrived", caught, len(w.arrived))
	}
}

func TestARunsRulesSpareOthers(t *testing.T) {
	w := newWorld(t)
	stranger := &ib.Run{}
	rules := w.add(1, stranger, "drop", "fail=reg_mr", "complete=GENERAL_ERR", "timescale=9", "qp-error",
		"qp-error,qp=0x11")
	qp := w.qps[sender]
	w.send(1)
	w.pass(time.Second)
	w.mustHave("another run's rule", 0)
	if w.Verb(qp.Owner, qp.Port, "reg_mr") != nil || w.Request(qp, ib.Send) != ib.Success ||
		w.TimeScale(qp.Owner) != 1 || w.failed != nil ||
		slices.ContainsFunc(rules, func(r *Installed) bool { return r.Fired > 0 }) {
		t.Error("a rule reached beyond its run")
	}
	for _, end := range []roce.QPN{sender, receiver} {
		rule := w.add(1, w.qps[end].Owner.Run, "drop")[0]
		w.send(1)
		w.mustHave("the rule of one end", 0)
		w.Remove(rule)
	}

	// A connection message has no QP at its far end.
	w.path.Addressee = &ib.Owner{Run: stranger}
	w.fabric.Send(qp.Port, &w.path, []roce.Packet{{Opcode: roce.UD.Opcode(roce.SendOnly), DestQP: roce.ManagementQPN}})
	if rules[0].Fired != 1 {
		t.Error("a connection message for the run escaped its rule")
	}
}

func TestRulesStartAndEndOnTime(t *testing.T) {
	for _, action := range []string{"drop", "port-down,device=a"} {
		w := newWorld(t)
		w.add(1, nil, action+",after=15ms,for=20ms")
		for range 5 {
			w.send(1)
			w.pass(10 * time.Millisecond)
		}
		w.mustHave(action, 0, 1, 4)
		if w.watchers != nil {
			t.Errorf("%s still costs each packet a look", action)
		}
	}
}

func TestSingleEvents(t *testing.T) {
	for text, want := range map[string]string{
		"qp-error,qp=0x12": "0x12", "qp-error,psn=1": "0x11", "qp-error,device=b": "0x12", "qp-error,qp=0x13": "",
		"fatal": "a b", "fatal,device=b,nth=2": "b", "fatal,opcode=read": "",
	} {
		w := newWorld(t)
		w.add(1, nil, text)
		for range 2 {
			w.send(3)
			w.pass(time.Second)
		}
		if got := strings.Join(w.failed, " "); got != want {
			t.Errorf("%s failed %q, want %q", text, got, want)
		}
	}
}

func TestHoldsOverlapAndEndWithTheirRules(t *testing.T) {
	w := newWorld(t)
	rules, port := w.add(1, nil, "port-down", "port-down,device=b", "lose-doorbells"), w.qps[receiver].Port
	w.Remove(rules[0])
	if port.Up() || !w.qps[sender].Port.Up() || w.losing != 1 {
		t.Error("the remaining rules do not hold")
	}
	w.Remove(rules[1])
	if !w.Remove(rules[2]) || w.Remove(rules[2]) || !port.Up() || w.losing != 0 {
		t.Error("a removed rule still holds")
	}
	if hits := w.Hits(port); rules[2].Fired != 7 || hits[LoseDoorbells] != 7 || hits[PortDown] != 2 {
		t.Errorf("the hits are %v", hits)
	}
}

func TestVerbsAndRequestsAreCounted(t *testing.T) {
	w := newWorld(t)
	w.add(1, nil, "fail=reg_mr,nth=2,errno=EPERM", "complete=REM_OP_ERR,opcode=write,nth=2")
	qp := w.qps[sender]
	for i, verb := range []string{"reg_mr", "create_qp", "reg_mr", "reg_mr"} {
		if refusal := w.Verb(qp.Owner, qp.Port, verb); (refusal != nil && refusal.Errno == syscall.EPERM) != (i == 2) {
			t.Errorf("call %d gave %v", i, refusal)
		}
	}
	for i, opcode := range []ib.Opcode{ib.Write, ib.Send, ib.WriteImmediate, ib.Write} {
		if status := w.Request(qp, opcode); (status == ib.RemoteOperationError) != (i == 2) {
			t.Errorf("request %d gave %v", i, status)
		}
	}
	if _, err := w.Add(make([]Rule, maxRules-1), 1, nil); err == nil || len(w.Rules()) != 2 {
		t.Errorf("too many rules gave %v, and left %d", err, len(w.Rules()))
	}
}
