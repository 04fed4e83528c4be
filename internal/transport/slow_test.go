package transport_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

// layout says where the responders are, and which daemon has the fault rules.
type layout struct {
	name string
	// budget is that of the network, or 0 for the local link.
	budget    int
	rulesAfar bool
}

// The budgets are those of the UDP and the TAP link.
var layouts = []layout{
	{"local", 0, false},
	{"udp", 1 << 20, false}, {"udp, at the peer", 1 << 20, true},
	{"tap", 128 << 10, false}, {"tap, at the peer", 128 << 10, true},
}

// daemons returns that of the requesters, that of the responders, and that of the rules.
func (where layout) daemons(t *testing.T) (near, far, ruled *sim) {
	near = newSim(t, 1)
	far = near
	if where.budget > 0 {
		far = near.addNeighbour(where.budget)
	}
	if where.rulesAfar {
		return near, far, far
	}
	return near, far, near
}

// load is requests on each of many QPs, under fault rules.
type load struct {
	rules           string
	qps, each, size int
	// atLeast is the time that the rules allow for it.
	atLeast time.Duration
}

func (l load) run(t *testing.T, where layout, kind ib.QPType, opcode ib.Opcode) {
	near, far, ruled := where.daemons(t)
	ruled.inject(1, strings.Fields(l.rules)...)
	var requesters []*end
	var source, sink hollow
	for range l.qps {
		a, b := near.newEnd(0, kind, l.size, &source), far.newEnd(1, kind, l.size, &sink)
		near.connect(a, b, func(_ *end, attr *ib.Attributes) { attr.PathMTU, attr.Timeout = ib.MTU4096, 14 })
		a.post(slices.Repeat([]ib.SendRequest{a.request(opcode, b, 0, l.size)}, l.each)...)
		requesters = append(requesters, a)
	}
	for _, a := range requesters {
		a.finish()
	}
	want := uint64(l.qps * l.each * l.size)
	near.await(func() bool { return source.written+sink.written >= want })
	sender, responder := &near.fabric.Ports[0].Counters, &far.fabric.Ports[1].Counters
	if sender.Retransmitted > 0 || sender.Drops[link.DropFault]+responder.Drops[link.DropFault] > 0 {
		t.Errorf("%d of %d packets were repeats, after %d time-outs; the drops are %v and %v",
			sender.Retransmitted, sender.Sent.Packets, sender.Timeouts, sender.Drops, responder.Drops)
	}
	// On a network, the budget limits what a delay lets through.
	took := time.Duration(near.clock.Now())
	if took < l.atLeast || strings.HasPrefix(l.rules, "rate") && where.budget != 128<<10 && took > l.atLeast*5/4 {
		t.Errorf("it took %v, and the rules allow %v", took, l.atLeast)
	}
}

func TestRateAndDelayOnlySlowTrafficDown(t *testing.T) {
	for _, l := range []load{
		{"rate=100mbit", 16, 8, 64 << 10, 670 * time.Millisecond},
		{"rate=100mbit", 1000, 1, 32 << 10, 2620 * time.Millisecond},
		{"rate=5mbit", 3, 1, 1 << 20, 5 * time.Second},
		{"rate=1gbit delay=2ms", 100, 4, 32 << 10, 104 * time.Millisecond},
		{"delay=2ms,jitter=1ms", 1, 50, 64 << 10, 4 * time.Millisecond},
		{"delay=2ms,jitter=1ms", 1000, 1, 20 << 10, 4 * time.Millisecond},
	} {
		for _, where := range layouts {
			for _, opcode := range []ib.Opcode{ib.Write, ib.Read} {
				t.Run(fmt.Sprintf("%s/%d QPs/%s/%v", l.rules, l.qps, where.name, opcode), func(t *testing.T) {
					l.run(t, where, ib.RC, opcode)
				})
			}
		}
	}
}

func TestSendersWaitForTheDelayLineInsteadOfOverflowingIt(t *testing.T) {
	for _, opcode := range []ib.Opcode{ib.Write, ib.Read} {
		load{"delay=1s", 1000, 1, 80 << 10, 2 * time.Second}.run(t, layouts[0], ib.RC, opcode)
	}
	load{"rate=50mbit", 10, 1, 8 << 20, 13 * time.Second}.run(t, layouts[0], ib.UC, ib.Write)
}

func TestASlowLinkSparesQPsThatItDoesNotCarry(t *testing.T) {
	s := newSim(t, 1)
	slow, sink := s.pair(ib.RC, 1<<20, nil)
	a, b := s.pair(ib.RC, 1<<20, nil)
	s.inject(1, fmt.Sprintf("rate=1mbit,qp=%#x", slow.QPN))
	slow.post(slow.request(ib.Write, sink, 0, 1<<20))
	a.post(a.request(ib.Write, b, 0, 1<<20))
	a.finish()
	if now := s.clock.Now(); now != 0 {
		t.Errorf("the other QP waited for %v", time.Duration(now))
	}
}

func TestADeadPeerTimesOutBesideSlowTraffic(t *testing.T) {
	for _, where := range layouts[:2] {
		near, far, _ := where.daemons(t)
		near.inject(1, "rate=100mbit")
		var ends []*end
		for _, size := range []int{32 << 20, 8} {
			a, b := near.newEnd(0, ib.RC, size, new(hollow)), far.newEnd(1, ib.RC, size, new(hollow))
			near.connect(a, b, func(_ *end, attr *ib.Attributes) { attr.PathMTU = ib.MTU4096 })
			a.post(a.request(ib.Write, b, 0, size))
			ends = append(ends, a, b)
		}
		ends[3].Close(false)
		ends[2].finish(ib.RetryExceeded)
		if len(ends[0].sent) > 0 {
			t.Errorf("%s: the time-out waited for the other QP's traffic to end", where.name)
		}
	}
}
