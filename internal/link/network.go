package link

import (
	"errors"
	"hash/fnv"
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	defaultHopLimit = 64
	// headerRoom is what Linux allows for IP, UDP and transport headers when it fits a path MTU.
	headerRoom = 96
	// maxBurst bounds the packets that an Inbox holds.
	maxBurst = 256
)

// Outbound returns the headers with which packets on the path go onto a wire.
// Programs ask for a hop limit of 0 or 1 and still expect to cross routers,
// because Linux replaces a unicast hop limit with the route's.
func (p *Path) Outbound() roce.Envelope {
	e := roce.Envelope{
		Src: p.Src, Dst: p.Dst, SrcPort: p.SrcPort,
		FlowLabel: p.FlowLabel, TrafficClass: p.TrafficClass, HopLimit: max(p.HopLimit, 1),
	}
	if e.HopLimit == 1 && !p.Dst.IsMulticast() {
		e.HopLimit = defaultHopLimit
	}
	return e
}

// FitMTU returns the largest path MTU that an interface's MTU allows, up to limit unless that is 0.
func FitMTU(interfaceMTU int, limit ib.MTU) ib.MTU {
	mtu := ib.MTU4096
	for mtu > ib.MTU256 && (mtu.Bytes()+headerRoom > interfaceMTU || limit != 0 && mtu > limit) {
		mtu--
	}
	return mtu
}

// ArrangeGIDs orders addresses as programs expect a GID table: IPv6 in slot 0,
// IPv4 in slot 1, then the rest. Where one kind is missing the other fills both.
func ArrangeGIDs(addresses []netip.Addr) []netip.Addr {
	if len(addresses) == 0 {
		return nil
	}
	table := []netip.Addr{
		addresses[max(slices.IndexFunc(addresses, netip.Addr.Is6), 0)],
		addresses[max(slices.IndexFunc(addresses, netip.Addr.Is4), 0)],
	}
	for _, addr := range addresses {
		if !slices.Contains(table, addr) {
			table = append(table, addr)
		}
	}
	return table
}

// MACOf returns the Ethernet address that stands for an IP address: a group's
// own, or a locally administered one that is the same in every daemon.
func MACOf(addr netip.Addr) roce.MAC {
	if addr.IsMulticast() {
		return roce.MulticastMAC(addr)
	}
	a := addr.As16()
	if addr.Is4() {
		return roce.MAC{2, 4, a[12], a[13], a[14], a[15]}
	}
	hash := fnv.New32a()
	hash.Write(a[:])
	return roce.MAC(hash.Sum([]byte{2, 6}))
}

// CountUndecodable counts a packet for which package roce gave err.
func (c *Counters) CountUndecodable(err error) {
	switch {
	case errors.Is(err, roce.ErrICRC):
		c.Drops[DropICRC]++
	case errors.Is(err, roce.ErrOpcode):
		c.Drops[DropOpcode]++
	default:
		c.Drops[DropLength]++
	}
}

// Inbox gathers the packets that a network link has checked into bursts.
type Inbox struct {
	fabric  *Fabric
	port    *Port
	first   roce.Envelope
	tag     roce.Tag
	path    Path
	packets []roce.Packet
}

// NewInbox returns an empty inbox.
func NewInbox(f *Fabric) *Inbox { return &Inbox{fabric: f, packets: make([]roce.Packet, 0, maxBurst)} }

// Add queues a packet, whose payload must stay as it is until Flush.
func (in *Inbox) Add(at *Port, e *roce.Envelope, p *roce.Packet) {
	next := in.first
	next.ID += uint16(len(in.packets))
	// Only a UD receiver is shown the IPv4 ID.
	if p.Opcode.Service() != roce.UD {
		next.ID = e.ID
	}
	if len(in.packets) == 0 || len(in.packets) == maxBurst || at != in.port || *e != next {
		in.Flush()
		in.port, in.first = at, *e
	}
	in.packets = append(in.packets, *p)
}

// AddFrame is [Inbox.Add] for a link that sees VLAN tags.
func (in *Inbox) AddFrame(at *Port, f *roce.Frame) {
	if f.Tag != in.tag {
		in.Flush()
		in.tag = f.Tag
	}
	in.Add(at, &f.Envelope, &f.Packet)
}

// Flush hands the queued packets to the fabric.
func (in *Inbox) Flush() {
	if len(in.packets) == 0 {
		return
	}
	e := &in.first
	in.path = Path{
		Src: e.Src, Dst: e.Dst, SrcPort: e.SrcPort, ID: e.ID, VLAN: in.tag.VLAN(), SL: in.tag.Priority(),
		FlowLabel: e.FlowLabel, TrafficClass: e.TrafficClass, HopLimit: e.HopLimit,
	}
	in.fabric.Arrive(in.port, &in.path, in.packets)
	in.packets = in.packets[:0]
}
