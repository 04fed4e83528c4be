package udp

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/linktest"
	"github.com/rxed-project/rxed/wire/roce"
)

// station is a node with one port, on a loopback address that no other test has.
type station struct {
	*linktest.Node
	port *link.Port
	addr netip.Addr
}

func freeAddress(tb testing.TB) netip.Addr {
	addr := netip.AddrFrom4([4]byte{127, 1 + rand.N[byte](250), rand.N[byte](255), 1 + rand.N[byte](250)})
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, roce.Port)))
	if errors.Is(err, unix.EADDRINUSE) {
		tb.Skipf("something else, such as kernel Soft-RoCE, holds RoCE's port (%v)", err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	_ = conn.Close()
	return addr
}

func newStation(tb testing.TB, options map[string]string) station {
	s := station{Node: linktest.NewNode(tb, nil), addr: freeAddress(tb)}
	config := linktest.Addresses(s.addr.String())
	config.Options = options
	s.port = s.Attach(Driver, config)
	return s
}

func (s station) network() *network { return s.port.Link.(*network) }

func (s station) pathTo(dst netip.Addr) link.Path {
	return link.Path{Src: s.addr, Dst: dst, SrcPort: 0xc123}
}

func listenAt(t *testing.T, addr netip.Addr, port uint16) *net.UDPConn {
	t.Helper()
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestBurstsArriveIntact(t *testing.T) {
	for _, gso := range []string{"on", "off"} {
		t.Run("gso="+gso, func(t *testing.T) {
			a, b := newStation(t, map[string]string{"gso": gso}), newStation(t, nil)
			random := rand.New(rand.NewPCG(1, 2))
			for range 100 {
				var burst []roce.Packet
				for mtu := 256 << random.IntN(5); len(burst) < 20; {
					burst = append(burst, linktest.Write(1+random.IntN(mtu<<random.IntN(5)), mtu)...)
				}
				a.Send(a.port, a.pathTo(b.addr), burst...)
				linktest.MustMatch(t, b.Take(len(burst)), burst)
			}
		})
	}
}

func TestBurstsLongerThanABatch(t *testing.T) {
	a, b := newStation(t, nil), newStation(t, nil)
	burst := linktest.Write(300*256, 256)
	for i := range 2 * sendBatch {
		burst = append(burst, linktest.Write(1+i%2*8, 256)...)
	}
	a.Send(a.port, a.pathTo(b.addr), burst...)
	linktest.MustMatch(t, b.Take(len(burst)), burst)
}

func TestHeaderFields(t *testing.T) {
	a, b := newStation(t, nil), newStation(t, nil)
	for asked, want := range map[uint8]uint8{0: 64, 1: 64, 9: 9} {
		path := a.pathTo(b.addr)
		path.TrafficClass, path.HopLimit = 0x68, asked
		a.Send(a.port, path, linktest.Write(1, 256)...)
		path.HopLimit = want
		if got := b.Take(1)[0].Path; got != path {
			t.Errorf("arrived by %+v, want %+v", got, path)
		}
	}
}

func TestFlowsWithoutASocketUsePort4791(t *testing.T) {
	a, b := newStation(t, nil), newStation(t, nil)
	sourcePort := func(wanted uint16) uint16 {
		a.Send(a.port, link.Path{Src: a.addr, Dst: b.addr, SrcPort: wanted}, linktest.Write(1, 256)...)
		return b.Take(1)[0].Path.SrcPort
	}
	listenAt(t, a.addr, 0xff00)
	if got := sourcePort(0xff00); got != roce.Port {
		t.Errorf("a flow whose port is taken used %d", got)
	}
	for i := range uint16(maxFlows) {
		sourcePort(0xf000 + i)
	}
	if got := sourcePort(0xfe00); got != roce.Port {
		t.Errorf("a flow beyond the limit used %d", got)
	}
	a.Do(func() {
		a.network().endpoints[a.addr].sweep()
		a.network().endpoints[a.addr].sweep()
	})
	if got := sourcePort(0xfe00); got != 0xfe00 {
		t.Errorf("after idle flows were swept, a new one used %d", got)
	}
}

func TestSendsOneByOneWhenSegmentationIsRefused(t *testing.T) {
	a, b := newStation(t, nil), newStation(t, nil)
	path, burst := a.pathTo(b.addr), linktest.Write(10000, 1024)
	a.Do(func() {
		// Linux does not segment without checksums.
		fd, _ := a.network().endpoints[a.addr].socketFor(path.SrcPort)
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1); err != nil {
			t.Error(err)
		}
	})
	a.Send(a.port, path, burst...)
	linktest.MustMatch(t, b.Take(len(burst)), burst)
}

func TestBadDatagramsAreCountedByCause(t *testing.T) {
	b, from := newStation(t, nil), freeAddress(t)
	conn := listenAt(t, from, 0)
	envelope := roce.Envelope{
		Src: from, Dst: b.addr, SrcPort: conn.LocalAddr().(*net.UDPAddr).AddrPort().Port(), ID: 0x1234,
	}
	packets := linktest.Write(100, 256)
	good := envelope.AppendDatagram(nil, &packets[0])
	damaged := slices.Clone(good)
	damaged[50] ^= 1
	for _, datagram := range [][]byte{
		{}, good[:7], damaged, envelope.AppendDatagram(nil, &roce.Packet{Opcode: 0xff}), good,
	} {
		if _, err := conn.WriteToUDPAddrPort(datagram, netip.AddrPortFrom(b.addr, roce.Port)); err != nil {
			t.Fatal(err)
		}
	}
	arrivals := b.Take(1)
	linktest.MustMatch(t, arrivals, packets)
	if id := arrivals[0].Path.ID; id != envelope.ID {
		t.Errorf("recovered the ID %#x, want %#x", id, envelope.ID)
	}
	want := [link.NumDrops]uint64{link.DropLength: 2, link.DropICRC: 1, link.DropOpcode: 1}
	b.Await(fmt.Sprint("the drops ", want), func() bool { return b.port.Counters.Drops == want })
}

// overflow sends until a socket has counted its losses, and returns what arrived.
func overflow(t *testing.T, trafficClass uint8) []linktest.Arrival {
	a, b := newStation(t, map[string]string{"gso": "off"}), newStation(t, nil)
	burst, path := linktest.Write(50*1024, 1024), a.pathTo(b.addr)
	path.TrafficClass = trafficClass
	b.Do(func() {
		if err := unix.SetsockoptInt(b.network().endpoints[b.addr].fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 0); err != nil {
			t.Error(err)
		}
		a.Send(a.port, path, burst...)
	})
	// The kernel tells of losses with the next datagram.
	b.Await("an overflow", func() bool {
		a.Send(a.port, path, burst[0])
		return b.port.Counters.Drops[link.DropOverflow] >= 40
	})
	return b.Take(1)
}

func TestAnOverflowIsCountedAndMarksOnlyECNCapablePackets(t *testing.T) {
	for sent, want := range map[uint8]uint8{0x68: 0x68, 0x6a: 0x6b} {
		arrivals := overflow(t, sent)
		if first := arrivals[0].Path.TrafficClass; first != sent {
			t.Errorf("the traffic class %#x arrived as %#x before the overflow", sent, first)
		}
		highest := slices.MaxFunc(arrivals, func(a, b linktest.Arrival) int {
			return cmp.Compare(a.Path.TrafficClass, b.Path.TrafficClass)
		})
		if got := highest.Path.TrafficClass; got != want {
			t.Errorf("the traffic class %#x arrived as %#x after it, want %#x", sent, got, want)
		}
	}
}

func TestMulticastReachesEachMemberOnce(t *testing.T) {
	a, b := newStation(t, nil), newStation(t, nil)
	group := netip.AddrFrom4([4]byte{239, 255, rand.N[byte](255), rand.N[byte](255)})
	for _, s := range []station{a, b} {
		s.Do(func() {
			if err := s.port.Link.Join(s.port, group); err != nil {
				t.Error(err)
			}
		})
	}
	packets := linktest.Write(512, 256)
	a.Send(a.port, a.pathTo(group), packets[0])
	linktest.MustMatch(t, b.Take(1), packets[:1])
	b.Send(b.port, b.pathTo(group), packets[1])
	linktest.MustMatch(t, a.Take(2), packets)
	linktest.MustMatch(t, b.Take(1), packets[1:])

	b.Do(func() { b.port.Link.Leave(b.port, group) })
	a.Send(a.port, a.pathTo(group), packets[0])
	a.Send(a.port, a.pathTo(b.addr), packets[1])
	linktest.MustMatch(t, b.Take(1), packets[1:])
}

func TestPortsShareAnAddress(t *testing.T) {
	a, b := newStation(t, nil), newStation(t, nil)
	config := linktest.Addresses(b.addr.String())
	config.MTU = ib.MTU512
	second := b.Attach(Driver, config)
	b.Do(func() {
		if second.Link != b.port.Link || second.MTU() != ib.MTU512 || b.port.MTU() != ib.MTU4096 ||
			second.IndexOf(b.addr) != 0 {
			t.Errorf("the second port is %+v", second)
		}
		b.port.Link.Detach(b.port)
		b.Fabric.Ports = b.Fabric.Ports[1:]
	})
	packets := linktest.Write(1, 256)
	a.Send(a.port, a.pathTo(b.addr), packets...)
	linktest.MustMatch(t, b.Take(1), packets)
}

func TestMistakesAreExplained(t *testing.T) {
	taken := freeAddress(t)
	listenAt(t, taken, roce.Port)
	node := linktest.NewNode(t, nil)
	for want, config := range map[string]link.Config{
		"needs either addr=IP":                  {},
		`no interface "absent0"`:                {Argument: "absent0"},
		"a number of bytes":                     {Argument: "lo", Options: map[string]string{"buffer": "4M"}},
		"gso is on or off":                      {Argument: "lo", Options: map[string]string{"gso": "no"}},
		"0.0.0.0 is not an address of this":     linktest.Addresses("0.0.0.0"),
		"203.0.113.9 is not an address of this": linktest.Addresses("203.0.113.9"),
		"is in use, by another rxed daemon":     linktest.Addresses(freeAddress(t).String(), taken.String()),
	} {
		if _, err := node.TryAttach(Driver, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", config, err, want)
		}
	}
}

// echo returns a function, for the loop, that sends a burst to the station's own socket and receives it.
func (s station) echo(burst []roce.Packet) func() {
	received, path, n := 0, s.pathTo(s.addr), s.network()
	s.CountOnly(&received)
	return func() {
		n.Send(s.port, &path, burst)
		for received = 0; received < len(burst); {
			n.receive(&n.endpoints[s.addr].listener)
		}
	}
}

func TestDataPathDoesNotAllocate(t *testing.T) {
	s := newStation(t, nil)
	s.Do(func() {
		if allocations := testing.AllocsPerRun(50, s.echo(linktest.Write(64<<10, 4096))); allocations != 0 {
			t.Errorf("%v allocations for each burst", allocations)
		}
	})
}

func BenchmarkSendAndReceive(b *testing.B) {
	for _, mtu := range []int{1024, 4096} {
		b.Run(fmt.Sprint("mtu=", mtu), func(b *testing.B) {
			s := newStation(b, nil)
			b.SetBytes(128 << 10)
			s.Do(func() {
				for echo := s.echo(slices.Repeat(linktest.Write(64<<10, mtu), 2)); b.Loop(); {
					echo()
				}
			})
		})
	}
}
