package congestion

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
)

const mtu = 1000

type budget int

func (b budget) Budget() int { return int(b) }

func TestTheWindowDoublesShrinksAndRecovers(t *testing.T) {
	w := newWindow(startWindow, 120)
	var sizes []int
	round := func() { w.grow(w.size) }
	for _, step := range []func(){round, round, round, w.shrink, round, w.restart, round, round} {
		step()
		sizes = append(sizes, w.size)
	}
	if want := []int{64, 120, 120, 80, 81, 4, 8, 16}; !slices.Equal(sizes, want) {
		t.Errorf("the sizes are %v, want %v", sizes, want)
	}
}

func TestALocalWindowAnswersOnlyRNRNAKs(t *testing.T) {
	c := NewLocal()
	c.SetInFlight(1)
	c.Signal(Loss)
	c.Signal(Silence)
	before := c.Allowance()
	c.Signal(NotReady)
	if after := c.Allowance(); before != localWindow-1 || after != minWindow-1 {
		t.Errorf("the allowance is %d after a loss, and %d after an RNR NAK", before, after)
	}
}

func TestRequestersTakeTheBudgetInTurn(t *testing.T) {
	port := NewPort(new(clock.Clock), budget(20*mtu))
	var woken []int
	var requesters []Controller
	for i := range 4 {
		c := port.NewReliable(mtu, func() { woken = append(woken, i) })
		c.SetInFlight(c.Allowance())
		c.Throttled()
		requesters = append(requesters, c)
	}
	port.Admit()
	if len(woken) > 0 {
		t.Fatalf("%v were woken with the budget spent", woken)
	}
	requesters[1].Close()
	requesters[0].SetInFlight(10)
	port.Admit()
	if !slices.Equal(woken, []int{2}) || requesters[0].Allowance() != 0 || requesters[2].Allowance() != 10 {
		t.Errorf("%v were woken; want the first open waiter alone to get what is free", woken)
	}
}

func TestASilentOrClosedRequesterHoldsNoBudget(t *testing.T) {
	for _, end := range []func(Controller){Controller.Close, func(c Controller) { c.Signal(Silence) }} {
		port := NewPort(new(clock.Clock), budget(20*mtu))
		c := port.NewReliable(mtu, nil)
		c.SetInFlight(20)
		end(c)
		c.SetInFlight(20)
		if got := port.NewReliable(mtu, nil).Allowance(); got != 20 {
			t.Errorf("another requester may send %d packets, want 20", got)
		}
	}
}

func TestTheMeterAllowsOneBudgetForEachDrainTime(t *testing.T) {
	var now clock.Clock
	c := NewPort(&now, budget(100*(mtu+packetOverhead))).NewUnreliable(mtu)
	sent := 0
	for now.Now() < clock.Time(10*drainTime) {
		packets := c.Allowance()
		c.Sent(packets, packets*mtu)
		sent += packets
		now.Set(c.Throttled())
	}
	if sent != 1100 {
		t.Errorf("%d packets were sent, want ten budgets and the one in hand", sent)
	}
}

func TestRequestersLearnAPathTogether(t *testing.T) {
	var now clock.Clock
	port, addr := NewPort(&now, budget(mtu)), netip.IPv6Loopback()
	early, middle, late := port.NewRoundTrip(addr), port.NewRoundTrip(addr), port.NewRoundTrip(addr)
	for _, r := range []*RoundTrip{&early, &middle, &late} {
		r.Sent(0, false)
		now.Set(now.Now().Add(10 * time.Millisecond))
	}
	early.Acknowledged(1)
	if probe, timeout := middle.Probe(), middle.Timeout(20*time.Millisecond); probe != 90e6 || timeout != 60e6 {
		t.Errorf("a round trip of 30 ms gives a probe after %v and a time-out of %v", probe, timeout)
	}
	if middle.QueuedUntil() != now.Now() {
		t.Error("a packet counts as lost while earlier ones are arriving")
	}
	late.Acknowledged(1)
	if middle.QueuedUntil() != 0 {
		t.Error("a packet counts as queued after a later one has arrived")
	}
	for _, r := range []*RoundTrip{&early, &middle, &late, &late} {
		r.Close()
	}
	if len(port.peers) > 0 {
		t.Error("the port remembers a peer that nobody uses")
	}
}

// drive sends all that a throttle allows for a time, with a CNP after every nth packet, and returns the rate.
func drive(t *Throttle, now *clock.Time, d time.Duration, nth int) byteRate {
	sent := 0
	for end := now.Add(d); *now < end; *now = now.Add(50 * time.Microsecond) {
		packets, _ := t.Room(*now, mtu)
		packets = min(packets, 100)
		t.Sent(*now, packets, packets*mtu)
		if (sent+packets)/nth > sent/nth {
			t.Notify(*now)
		}
		sent += packets
	}
	return rateOf(int64(sent*mtu), d)
}

func TestAThrottleSettlesLowerWithMoreMarksAndThenLetsGo(t *testing.T) {
	var throttle Throttle
	var now clock.Time
	for _, nth := range []int{100, 20, 5} {
		drive(&throttle, &now, time.Second, nth)
		// 540 cuts undo a second's growth.
		want := byteRate(540 * nth * mtu)
		if got := drive(&throttle, &now, time.Second, nth); got < want*9/10 || got > want*11/10 {
			t.Errorf("a mark on one packet in %d allows %d bytes a second, want about %d", nth, got, want)
		}
	}
	if got := drive(&throttle, &now, 2*time.Second, 1); got < minRate*9/10 || got > minRate*6/5 {
		t.Errorf("marks on all packets allow %d bytes a second, want the floor", got)
	}
	throttle.Room(now.Add(250*time.Millisecond), mtu)
	if throttle.Engaged() {
		t.Errorf("the limit is still %d after a quiet while", throttle.rate)
	}
}
