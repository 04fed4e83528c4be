package link

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/wire/roce"
)

// GIDTableSize is the number of slots in a port's GID table.
const GIDTableSize = 32

// GIDType says how packets from a GID travel on Ethernet. InfiniBand ports ignore it.
type GIDType uint8

// The types.
const (
	// RoCEv2 travels in UDP.
	RoCEv2 GIDType = iota
	// RoCEv1 has a GRH in place of IP and UDP, so routers do not carry it.
	RoCEv1
)

func (t GIDType) String() string { return [...]string{"RoCE v2", "RoCE v1"}[t] }

// GID is a slot of a port's GID table. An empty slot has an invalid Addr.
type GID struct {
	Addr netip.Addr
	// Interface is the host interface that sysfs names for it.
	Interface string
	Type      GIDType
	VLAN      roce.VLAN
}

// GIDLayout makes a port's table from the GIDs that its link has assigned, which it must not change.
type GIDLayout func(assigned []GID) []GID

// MaxPairedAddresses is how many addresses a [PairedGIDs] table holds after its link-local one.
const MaxPairedAddresses = GIDTableSize/2 - 1

// PairedGIDs is Linux's layout for a card that speaks both versions of RoCE: each address as v1 and then
// as v2, the link-local one first and IPv4 next. linkLocal serves where the link assigns no such address.
func PairedGIDs(linkLocal netip.Addr) GIDLayout {
	return func(assigned []GID) (table []GID) {
		first := GID{Addr: linkLocal}
		for _, gid := range slices.Backward(assigned) {
			if gid.Addr.Is6() && gid.Addr.IsLinkLocalUnicast() {
				first = gid
			}
			first.Interface = cmp.Or(first.Interface, gid.Interface)
		}
		for _, gid := range after(first, assigned) {
			v1 := gid
			v1.Type = RoCEv1
			table = append(table, v1, gid)
		}
		return table
	}
}

// GUIDFirst is the layout of an InfiniBand port, whose slot 0 is made of its GUID.
// The addresses that rdma_cm needs follow, with IPv4 still in slot 1.
func GUIDFirst(own GID) GIDLayout {
	return func(assigned []GID) []GID { return after(own, assigned) }
}

// after returns first, and then once each the GIDs of a link, which has put IPv6 in slot 0 and IPv4 in slot 1.
// IPv4 comes before IPv6, and empty slots stay.
func after(first GID, assigned []GID) []GID {
	order, rest := []GID{first}, slices.Clone(assigned)
	slices.Reverse(rest[:min(len(rest), 2)])
	for _, gid := range rest {
		if !gid.Addr.IsValid() || !slices.Contains(order, gid) {
			order = append(order, gid)
		}
	}
	return order
}

// AddrOfGUID returns the link-local address with an interface id, which is also the first GID of an InfiniBand port.
func AddrOfGUID(id [8]byte) netip.Addr {
	raw := [16]byte{0xfe, 0x80}
	copy(raw[8:], id[:])
	return netip.AddrFrom16(raw)
}

// GIDMove exchanges two slots of a table.
type GIDMove struct{ From, To uint8 }

// GIDs returns the GID table, up to its last used slot.
func (p *Port) GIDs() []GID { return p.gids }

// Assigned returns what SetGIDs was last given.
func (p *Port) Assigned() []GID { return p.assigned }

// SetGIDs replaces the GIDs from which the port's table is made.
func (p *Port) SetGIDs(gids []GID) {
	p.assigned = gids
	p.layOut()
}

// MoveGIDs replaces the moves that are applied, in order, to the port's table.
func (p *Port) MoveGIDs(moves []GIDMove) {
	if !slices.Equal(moves, p.moves) {
		p.moves = moves
		p.layOut()
	}
}

func (p *Port) layOut() {
	laidOut := p.assigned
	if p.Layout != nil {
		laidOut = p.Layout(laidOut)
	}
	table := make([]GID, GIDTableSize)
	copy(table, laidOut)
	p.tag(table)
	for _, m := range p.moves {
		table[m.From], table[m.To] = table[m.To], table[m.From]
	}
	for len(table) > 0 && !table[len(table)-1].Addr.IsValid() {
		table = table[:len(table)-1]
	}
	if !slices.Equal(table, p.gids) {
		p.gids = table
		p.announce(GIDsChanged)
	}
}

// IndexOf returns the first slot that holds addr for RoCE v2, or -1. Every address of a port has one.
func (p *Port) IndexOf(addr netip.Addr) int { return p.find(addr, RoCEv2) }

// hearsV1 reports whether RoCE v1 gets to the port from another. No network link carries it.
func (p *Port) hearsV1(via *Port) bool {
	return (p.Link == nil || p == via) && slices.ContainsFunc(p.gids, func(gid GID) bool { return gid.Type == RoCEv1 })
}

func (p *Port) find(addr netip.Addr, t GIDType) int {
	for i := range p.gids {
		if gid := &p.gids[i]; gid.Addr == addr && gid.Type == t && addr.IsValid() {
			return i
		}
	}
	return -1
}

// KeepSlots returns the address of each slot once a port's addresses have changed. An address keeps its slot
// while it lasts, because programs hold on to indices. A new one takes slot 0 for IPv6 or 1 for IPv4, if that is free.
func KeepSlots(before []GID, addresses []netip.Addr) []netip.Addr {
	slots := make([]netip.Addr, GIDTableSize)
	for i, gid := range before[:min(len(before), len(slots))] {
		if slices.Contains(addresses, gid.Addr) {
			slots[i] = gid.Addr
		}
	}
	for _, addr := range addresses {
		slot := 0
		if addr.Is4() {
			slot = 1
		}
		for slot < len(slots) && slots[slot].IsValid() {
			slot = max(slot+1, 2)
		}
		if slot < len(slots) && !slices.Contains(slots, addr) {
			slots[slot] = addr
		}
	}
	return slots
}
