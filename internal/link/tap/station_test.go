package tap

import (
	"bytes"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/linktest"
	"github.com/rxed-project/rxed/wire/roce"
)

// hub is an Ethernet on a simulated clock.
type hub struct {
	clock    clock.Clock
	stations []*host
	queue    [][]byte
	carried  [][]byte
}

type host struct {
	*station
	linktest.Recorder
}

func (h *hub) add(tb testing.TB, addresses ...string) *host {
	tb.Helper()
	config := linktest.Addresses(addresses...)
	config.Argument = "tap0"
	id, err := parseIdentity(config)
	if err != nil {
		tb.Fatal(err)
	}
	s := &host{}
	fabric := link.NewFabric(slog.New(slog.DiscardHandler), &s.Recorder, nil)
	s.station = newStation(fabric, link.NewPort("dev0", nil, ib.MTU1024), &h.clock, id, func(frame []byte) error {
		h.queue = append(h.queue, bytes.Clone(frame))
		return nil
	})
	h.stations = append(h.stations, s)
	return s
}

func (h *hub) run(d time.Duration) {
	for end := h.clock.Now().Add(d); ; h.clock.Advance(min(h.clock.Next(), end)) {
		for ; len(h.queue) > 0; h.queue = h.queue[1:] {
			h.carried = append(h.carried, h.queue[0])
			for _, s := range h.stations {
				s.receive(h.queue[0])
				s.flush()
			}
		}
		if h.clock.Now() == end {
			return
		}
	}
}

func (s *host) sendTo(dst string, packets []roce.Packet) {
	to := netip.MustParseAddr(dst)
	from := s.prefixes[slices.IndexFunc(s.prefixes,
		func(p netip.Prefix) bool { return p.Addr().Is4() == to.Is4() })].Addr()
	s.Send(s.port, &link.Path{Src: from, Dst: to}, packets)
}

func TestPacketsWaitForALateNeighbour(t *testing.T) {
	for _, dst := range []string{"10.0.0.2", "fd00::2"} {
		var h hub
		a, packets := h.add(t, "10.0.0.1/24", "fd00::1/64"), linktest.Write(5000, 1024)
		a.sendTo(dst, packets)
		h.run(time.Second)
		b, bystander := h.add(t, "10.0.0.2/24", "fd00::2/64"), h.add(t, "10.0.0.3/24", "fd00::3/64")
		h.run(time.Minute)
		linktest.MustMatch(t, b.Arrivals, packets)
		linktest.MustMatch(t, bystander.Arrivals, nil)
		if a.neighbours.timer.Pending() || a.neighbours.heldBytes != 0 {
			t.Errorf("%s: the sender has not come to rest", dst)
		}
	}
}

func TestAbsentNeighboursCostBoundedMemory(t *testing.T) {
	var h hub
	a, packets := h.add(t, "10.0.0.1/8"), linktest.Write(1024, 1024)
	addr := netip.MustParseAddr("10.1.0.0")
	for range 3 * maxNeighbours {
		addr = addr.Next()
		a.sendTo(addr.String(), packets)
	}
	if len(a.neighbours.table) > maxNeighbours || a.neighbours.heldBytes > maxHeld {
		t.Errorf("%d neighbours hold %d bytes", len(a.neighbours.table), a.neighbours.heldBytes)
	}
	h.run(time.Minute)
	if drops := a.port.Counters.Drops[link.DropNoRoute]; drops != 3*maxNeighbours || len(a.neighbours.table) != 0 ||
		a.neighbours.heldBytes != 0 {
		t.Errorf("%d drops; %d neighbours still hold %d bytes", drops, len(a.neighbours.table), a.neighbours.heldBytes)
	}
}

func TestANeighbourMayChangeItsMAC(t *testing.T) {
	for name, notice := range map[string]func(h *hub, a, b *host){
		"announced": func(_ *hub, _, b *host) { b.announce() },
		"silently":  func(h *hub, a, _ *host) { h.run(2 * trustFor); a.sendTo("10.0.0.2", linktest.Write(1, 256)) },
	} {
		t.Run(name, func(t *testing.T) {
			var h hub
			a, b, packets := h.add(t, "10.0.0.1/24"), h.add(t, "10.0.0.2/24"), linktest.Write(9, 256)
			a.sendTo("10.0.0.2", packets)
			h.run(0)
			b.mac, b.Arrivals = roce.MAC{2, 9, 9, 9, 9, 9}, nil
			notice(&h, a, b)
			h.run(0)
			a.sendTo("10.0.0.2", packets)
			h.run(0)
			linktest.MustMatch(t, b.Arrivals, packets)
		})
	}
}

func TestOnlyMembersGetMulticast(t *testing.T) {
	var h hub
	a, b, packets := h.add(t, "10.0.0.1/24"), h.add(t, "10.0.0.2/24"), linktest.Write(9, 256)
	group := netip.MustParseAddr("239.1.2.3")
	if err := b.Join(b.port, group); err != nil {
		t.Fatal(err)
	}
	a.sendTo("239.1.2.3", packets)
	a.sendTo("239.129.2.3", packets) // the same MAC address
	h.run(0)
	b.Leave(b.port, group)
	a.sendTo("239.1.2.3", packets)
	h.run(0)
	linktest.MustMatch(t, b.Arrivals, packets)
}

func TestDamageIsCounted(t *testing.T) {
	var h hub
	a, b := h.add(t, "10.0.0.1/24"), h.add(t, "10.0.0.2/24")
	a.sendTo("10.0.0.2", linktest.Write(100, 256))
	h.run(0)
	frame := h.carried[len(h.carried)-1]
	b.receive(frame[:len(frame)-4])
	frame[len(frame)-9] ^= 1
	b.receive(frame)
	if want := ([link.NumDrops]uint64{link.DropICRC: 1, link.DropLength: 1}); b.port.Counters.Drops != want {
		t.Errorf("drops are %v, want %v", b.port.Counters.Drops, want)
	}
}

func TestMistakesAreExplained(t *testing.T) {
	for _, c := range []struct{ name, addr, key, value, want string }{
		{"", "10.0.0.1", "", "", "needs an interface's name"},
		{"t0", "", "", "", "needs an address"},
		{"t0", "127.0.0.2", "", "", "use link=udp"},
		{"t0", "10.0.0.1", "mac", "01:00:00:00:00:01", "not a unicast Ethernet address"},
		{"t0", "10.0.0.1", "mac", "02:00", "not a unicast Ethernet address"},
		{"t0", "10.0.0.1", "gateway", "fe80::1", "gateway6 for IPv6"},
		{"t0", "10.0.0.1", "gateway", "10.0.0.254", "prefix length"},
	} {
		config := linktest.Addresses(strings.Fields(c.addr)...)
		config.Argument, config.Options = c.name, map[string]string{c.key: c.value}
		if _, err := parseIdentity(config); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	var h hub
	a := h.add(f, "10.0.0.1/24", "fd00::1/64")
	h.add(f, "10.0.0.2/24", "fd00::2/64")
	a.announce()
	a.sendTo("10.0.0.2", linktest.Write(9, 256))
	a.sendTo("fd00::2", linktest.Write(9, 256))
	h.run(0)
	for _, frame := range h.carried {
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var h hub
		b := h.add(t, "10.0.0.2/24", "fd00::2/64")
		b.receive(frame)
		for _, reply := range h.queue {
			if roce.MAC(reply[6:]) != b.mac || len(reply) > max(len(frame), 86) {
				t.Errorf("answered with % x", reply)
			}
		}
	})
}

func TestAStationHearsOnlyItsOwnVLAN(t *testing.T) {
	for _, family := range [][2]string{{"10.0.0.1", "10.0.0.2"}, {"fd00::1", "fd00::2"}} {
		var h hub
		packets := linktest.Write(3000, 1024)
		a, peer, other, untagged := h.add(t, family[0]), h.add(t, family[1]), h.add(t, family[1]), h.add(t, family[1])
		a.port.VLAN, peer.port.VLAN, other.port.VLAN = 5, 5, 6
		path := link.Path{Src: a.addresses()[0], Dst: peer.addresses()[0], VLAN: 5, SL: 3}
		a.Send(a.port, &path, packets)
		h.run(time.Second)
		linktest.MustMatch(t, peer.Arrivals, packets)
		linktest.MustMatch(t, slices.Concat(other.Arrivals, untagged.Arrivals), nil)
		if got := peer.Arrivals[0].Path.Tag(); got != path.Tag() || len(h.carried) != len(packets)+2 {
			t.Errorf("the packets came with the tag %#x, among %d frames", got, len(h.carried))
		}
	}
}

func TestOnlyANormalFlowKeepsFramesFromTheStation(t *testing.T) {
	for rank, answered := range map[link.Rank]bool{0: false, link.Attached: true, link.AllDefault: true, link.Sniffer: true} {
		var h hub
		a, b := h.add(t, "10.0.0.1/24"), h.add(t, "10.0.0.2/24")
		b.port.Steering.Add(&link.Flow{Rank: rank, QPN: 7})
		a.solicit(b.addresses()[0])
		h.run(0)
		if len(b.Arrivals) != 1 || !b.Arrivals[0].Path.Raw || (len(h.carried) == 2) != answered {
			t.Errorf("at rank %d, %d frames were steered and %d carried", rank, len(b.Arrivals), len(h.carried))
		}
	}
}

func TestFramesMustFitTheInterface(t *testing.T) {
	var h hub
	a := h.add(t, "10.0.0.1/24")
	a.mtu = 1500
	a.SendFrames([]roce.Packet{link.FramePacket(make([]byte, 1518), 0), link.FramePacket(make([]byte, 1519), 1)})
	if len(h.queue) != 1 || a.port.Counters.Drops[link.DropLength] != 1 {
		t.Errorf("%d frames left, and the drops are %v", len(h.queue), a.port.Counters.Drops)
	}
}
