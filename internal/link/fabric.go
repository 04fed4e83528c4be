// Package link moves packets between ports: within the daemon, or through the
// network link of a port. Everything in it runs on the event loop.
//
// Packets travel in bursts that share a [Path]. A callee may use a burst, its
// path and its payloads only until it returns, and must not change them.
//
// A burst within the daemon is received on its sender's stack, and from its
// sender's buffers. So nothing may be sent while a burst is being received:
// whoever must send, or change a QP, in answer to one uses [Fabric.Defer].
package link

import (
	"cmp"
	"log/slog"
	"net/netip"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// Link connects ports to a network. Ports that share one hold equal values.
type Link interface {
	// Send transmits a burst without blocking, and counts on the port what it must drop.
	Send(from *Port, path *Path, packets []roce.Packet)
	// Budget is how many payload bytes a port may have unacknowledged without overflowing a peer's buffers.
	Budget() int
	// Join and Leave change a port's multicast memberships. They are called once for each port and group.
	Join(port *Port, group netip.Addr) error
	Leave(port *Port, group netip.Addr)
	// Detach takes a port off the link when the daemon ends.
	Detach(port *Port)
}

// Config is what a device's specification says about its link.
type Config struct {
	// Argument follows the colon in link=tap:NAME.
	Argument string
	// Addresses are the addr= values; one without a length has all its bits.
	Addresses []netip.Prefix
	// MTU is 0 unless mtu= was given.
	MTU ib.MTU
	// Options holds the keys that the driver declared.
	Options map[string]string
}

// Driver makes network links of one kind.
type Driver struct {
	// Keys are the driver's own keys in a device specification.
	Keys []string
	// Tags says that the link itself puts its port's VLAN on the wire.
	Tags bool
	// Attach sets a port's Link, GIDs and MTU. The port is not yet in the fabric's Ports.
	Attach func(f *Fabric, port *Port, config Config) error
}

// Drivers holds the kinds of network link by name.
type Drivers map[string]Driver

// Hop is a burst's place in the fabric.
type Hop struct {
	// Port is the sender, or the receiver if the burst is Inbound from a network.
	Port    *Port
	Path    *Path
	Inbound bool
}

// Receiver is the transport.
type Receiver interface {
	// Receive takes packets for the ports that accept them by way of via. It sends none before it returns.
	Receive(via *Port, path *Path, packets []roce.Packet)
	// Locate returns the owner and port of a QP, or nil and nil.
	Locate(roce.QPN) (*ib.Owner, *Port)
}

// Tap sees each burst once, after the filter.
type Tap interface {
	Observe(hop Hop, packets []roce.Packet)
}

// Filter gets each burst once, and hands what survives to [Fabric.Forward], now or from a timer.
type Filter func(hop Hop, packets []roce.Packet)

// Direction tells a QP's requests from its responses.
type Direction uint8

// The directions.
const (
	Requests Direction = iota
	Responses

	NumDirections
)

// Backpressure is how a filter that holds packets back slows their senders, as pause frames do on a RoCE network.
type Backpressure interface {
	// Room returns how many packets a QP may send now. If that is 0, it also returns when to ask again.
	Room(roce.QPN, Direction) (packets int, resume clock.Time)
	// HeldUntil returns the latest time, up to now, at which a request of a QP or a response to it was being held.
	HeldUntil(roce.QPN) clock.Time
}

// Fabric joins the ports of one daemon.
type Fabric struct {
	Log   *slog.Logger
	Ports []*Port
	Taps  []Tap

	receiver  Receiver
	filter    Filter
	receiving bool
	deferred  fifo.Queue[func()]
}

// NewFabric returns a fabric with no ports. filter may be nil.
func NewFabric(log *slog.Logger, receiver Receiver, filter Filter) *Fabric {
	f := &Fabric{Log: log, receiver: receiver, filter: filter}
	if filter == nil {
		f.filter = f.Forward
	}
	return f
}

// Locate returns the owner and port of a QP, or nil and nil.
func (f *Fabric) Locate(qpn roce.QPN) (*ib.Owner, *Port) { return f.receiver.Locate(qpn) }

// Reached returns a port that a path leads to from another, or nil. A device of the same name is preferred.
func (f *Fabric) Reached(via *Port, path *Path) (found *Port) {
	for _, port := range f.Ports {
		if (found == nil || port.Name == via.Name && found.Name != via.Name) && port.Accepts(via, path) {
			found = port
		}
	}
	return found
}

// ManagementPort returns the port that a connection message is addressed to, or nil. Of those
// that share the address, it prefers one that the processes concerned can see.
func (f *Fabric) ManagementPort(via *Port, path *Path) (first *Port) {
	owner := cmp.Or(path.Addressee, path.Sender)
	for _, port := range f.Ports {
		if !port.Up() || !port.Accepts(via, path) {
			continue
		}
		if owner == nil || owner.Sees(port.Device()) {
			return port
		}
		first = cmp.Or(first, port)
	}
	return first
}

// Defer keeps a task for the next RunDeferred, when no burst is under way.
func (f *Fabric) Defer(task func()) { f.deferred.Push(task) }

// RunDeferred runs the tasks deferred so far, in order, and reports whether there were any.
// The transport calls it at the start of each round.
func (f *Fabric) RunDeferred() bool {
	n := f.deferred.Len()
	for range n {
		f.deferred.Pop()()
	}
	return n > 0
}

// Send transmits a burst from a port.
func (f *Fabric) Send(from *Port, path *Path, packets []roce.Packet) {
	if f.receiving {
		panic("link: a burst was sent while one was being received")
	}
	if from.Up() {
		from.Counters.Sent.Count(path, packets)
	}
	f.filter(Hop{Port: from, Path: path}, packets)
}

// Arrive takes a burst that a network link has received and checked.
func (f *Fabric) Arrive(at *Port, path *Path, packets []roce.Packet) {
	f.filter(Hop{Port: at, Path: path, Inbound: true}, packets)
}

// Forward carries a burst on from the filter.
func (f *Fabric) Forward(hop Hop, packets []roce.Packet) {
	port, path := hop.Port, hop.Path
	if !port.Up() && !f.sharesLink(hop) {
		port.Counters.Drops[DropPortDown] += uint64(len(packets))
		return
	}
	for _, tap := range f.Taps {
		tap.Observe(hop, packets)
	}
	if !hop.transmit(packets) {
		return
	}
	f.receiving = true
	f.receiver.Receive(port, path, packets)
	f.receiving = false
}

// transmit hands a burst to its port's network link, if it is for the network.
// It reports whether the burst is also, or only, for this daemon.
func (hop Hop) transmit(packets []roce.Packet) (local bool) {
	port, path := hop.Port, hop.Path
	switch {
	case port.Link == nil || hop.Inbound:
	case path.Raw:
		if wire, ok := port.Link.(FrameLink); ok {
			wire.SendFrames(packets)
		}
	case path.GIDType == RoCEv1: // which no link carries; the transport finds no receiver, and says why
	case port.IndexOf(path.Dst) < 0:
		port.Link.Send(port, path, packets)
		return path.Dst.IsMulticast()
	}
	return true
}

// sharesLink reports whether an inbound burst may be meant for another port of the same link.
func (f *Fabric) sharesLink(hop Hop) bool {
	for _, p := range f.Ports {
		if hop.Inbound && p != hop.Port && p.Link == hop.Port.Link {
			return true
		}
	}
	return false
}
