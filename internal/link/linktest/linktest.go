// Package linktest runs network links without a transport above them.
package linktest

import (
	"bytes"
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/host/linux/loop"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// Arrival is a packet that reached the transport.
type Arrival struct {
	Path   link.Path
	Packet roce.Packet
}

// Recorder is a [link.Receiver] that keeps what it is given.
type Recorder struct {
	Arrivals []Arrival
	// counter, if set, counts the packets instead.
	counter *int
}

// Receive records a burst.
func (r *Recorder) Receive(_ *link.Port, path *link.Path, packets []roce.Packet) {
	if r.counter != nil {
		*r.counter += len(packets)
		return
	}
	for _, p := range packets {
		p.Payload = bytes.Clone(p.Payload)
		r.Arrivals = append(r.Arrivals, Arrival{*path, p})
	}
}

// Locate knows no QP.
func (*Recorder) Locate(roce.QPN) (*ib.Owner, *link.Port) { return nil, nil }

// Node is a fabric on a loop of its own.
type Node struct {
	Fabric   *link.Fabric
	loop     *loop.Loop
	tb       testing.TB
	recorder Recorder
}

// CountOnly makes the node count the packets that arrive, which allocates nothing, instead of keeping them.
func (n *Node) CountOnly(counter *int) { n.recorder.counter = counter }

type idle struct{}

func (idle) Work() bool { return false }
func (idle) Park() bool { return true }

// NewNode starts a node that lasts until the test ends. If within is not nil,
// it is to call its argument in the network namespace that the node should use.
func NewNode(tb testing.TB, within func(func() error)) *Node {
	tb.Helper()
	l, err := loop.New(loop.Config{})
	if err != nil {
		tb.Fatal(err)
	}
	n := &Node{tb: tb, loop: l}
	n.Fabric = link.NewFabric(slog.New(slog.NewTextHandler(tb.Output(), nil)), &n.recorder, nil)
	if within == nil {
		within = func(f func() error) { _ = f() }
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer l.Close()
		within(func() error { l.Run(idle{}); return nil })
	}()
	tb.Cleanup(func() {
		n.Do(func() {
			for _, port := range n.Fabric.Ports {
				port.Link.Detach(port)
			}
		})
		l.Stop()
		<-ended
	})
	return n
}

// Do runs f on the node's loop.
func (n *Node) Do(f func()) {
	n.tb.Helper()
	if err := n.loop.Do(f); err != nil {
		n.tb.Fatal(err)
	}
}

// TryAttach adds a port on a link of a kind.
func (n *Node) TryAttach(driver func(*loop.Loop) link.Driver, config link.Config) (port *link.Port, err error) {
	port = link.NewPort("dev0", nil, ib.MTU4096)
	n.Do(func() {
		if err = driver(n.loop).Attach(n.Fabric, port, config); err == nil {
			n.Fabric.Ports = append(n.Fabric.Ports, port)
		}
	})
	return port, err
}

// Attach is TryAttach that must succeed.
func (n *Node) Attach(driver func(*loop.Loop) link.Driver, config link.Config) *link.Port {
	n.tb.Helper()
	port, err := n.TryAttach(driver, config)
	if err != nil {
		n.tb.Fatal(err)
	}
	return port
}

// Send transmits a burst.
func (n *Node) Send(from *link.Port, path link.Path, packets ...roce.Packet) {
	n.Do(func() { n.Fabric.Send(from, &path, packets) })
}

// Await waits until done, which runs on the loop, reports true.
func (n *Node) Await(what string, done func() bool) {
	n.tb.Helper()
	for deadline, ok := time.Now().Add(time.Minute), false; ; time.Sleep(time.Millisecond) {
		n.Do(func() { ok = done() })
		if ok {
			return
		}
		if time.Now().After(deadline) {
			n.tb.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Take waits for at least count packets, and returns all that have come since the last call.
func (n *Node) Take(count int) (arrivals []Arrival) {
	n.tb.Helper()
	n.Await("packets", func() bool {
		arrivals, n.recorder.Arrivals = append(arrivals, n.recorder.Arrivals...), nil
		return len(arrivals) >= count
	})
	return arrivals
}

// Addresses returns a configuration with these addresses, each with or without a prefix length.
func Addresses(addresses ...string) (config link.Config) {
	for _, text := range addresses {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			addr := netip.MustParseAddr(text)
			prefix = netip.PrefixFrom(addr, addr.BitLen())
		}
		config.Addresses = append(config.Addresses, prefix)
	}
	return config
}

// Write returns the packets of an RDMA write, whose bytes depend on their place.
func Write(size, mtu int) (packets []roce.Packet) {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i + i>>8)
	}
	for offset := 0; offset < size; offset += mtu {
		payload := data[offset:min(offset+mtu, size)]
		p := roce.Packet{DestQP: 7, PKey: roce.DefaultPKey, PSN: roce.PSN(len(packets)), Payload: payload}
		switch first, last := offset == 0, offset+mtu >= size; {
		case first && last:
			p.Opcode, p.Length = roce.RC.Opcode(roce.WriteOnly), uint32(size)
		case first:
			p.Opcode, p.Length = roce.RC.Opcode(roce.WriteFirst), uint32(size)
		case last:
			p.Opcode = roce.RC.Opcode(roce.WriteLast)
		default:
			p.Opcode = roce.RC.Opcode(roce.WriteMiddle)
		}
		packets = append(packets, p)
	}
	return packets
}

// MustMatch requires that exactly these packets arrived, in order.
func MustMatch(tb testing.TB, arrivals []Arrival, want []roce.Packet) {
	tb.Helper()
	if len(arrivals) != len(want) {
		tb.Fatalf("%d packets arrived, want %d", len(arrivals), len(want))
	}
	for i := range want {
		if got := &arrivals[i].Packet; !bytes.Equal(got.Append(nil), want[i].Append(nil)) {
			tb.Fatalf("packet %d is %v with PSN %d, and differs from the %v with PSN %d that was sent",
				i, got.Opcode, got.PSN, want[i].Opcode, want[i].PSN)
		}
	}
}
