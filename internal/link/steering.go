package link

import (
	"math"
	"slices"

	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/wire/roce"
)

// These bound the work that a frame costs.
const (
	// MaxFlowMasks bounds the different masks among a port's flows, each of which takes one lookup.
	MaxFlowMasks = 64
	// MaxEqualFlows bounds the flows of a port that have one filter.
	MaxEqualFlows = 256
)

// Rank orders the flows that match a frame: those of the lowest get it. A flow's priority is its rank.
type Rank uint32

// The ranks that are no priority.
const (
	// Attached is the rank of a QP that is attached to a MAC address.
	Attached Rank = math.MaxUint16 + 1 + iota
	MulticastDefault
	AllDefault
	// Copy gets a frame whoever else does, and Sniffer also gets those that its port sends.
	Copy
	Sniffer
)

// Flow is a rule that steers frames to a raw packet QP.
type Flow struct {
	Value, Mask ethernet.Fields
	Rank        Rank
	QPN         roce.QPN
	// BlockOwn keeps the QP's own frames from it.
	BlockOwn bool
}

// Steering is the flows of a port.
type Steering struct {
	// tables has an entry for each mask, oldest first.
	tables []flowTable
	// matched is scratch space.
	matched []*Flow
}

type flowTable struct {
	mask  ethernet.Fields
	flows map[ethernet.Fields][]*Flow
}

func (s *Steering) tableOf(f *Flow) int {
	return slices.IndexFunc(s.tables, func(t flowTable) bool { return t.mask == f.Mask })
}

// HasRoom reports whether adding a flow would keep the port within [MaxFlowMasks] and [MaxEqualFlows].
func (s *Steering) HasRoom(f *Flow) bool {
	if i := s.tableOf(f); i >= 0 {
		return len(s.tables[i].flows[f.Value.And(f.Mask)]) < MaxEqualFlows
	}
	return len(s.tables) < MaxFlowMasks
}

// Add installs a flow.
func (s *Steering) Add(f *Flow) {
	i := s.tableOf(f)
	if i < 0 {
		i = len(s.tables)
		s.tables = append(s.tables, flowTable{f.Mask, map[ethernet.Fields][]*Flow{}})
	}
	flows, key := s.tables[i].flows, f.Value.And(f.Mask)
	flows[key] = append(flows[key], f)
}

// Remove undoes Add.
func (s *Steering) Remove(f *Flow) {
	i := s.tableOf(f)
	flows, key := s.tables[i].flows, f.Value.And(f.Mask)
	flows[key] = slices.DeleteFunc(flows[key], func(other *Flow) bool { return other == f })
	if len(flows[key]) == 0 {
		delete(flows, key)
	}
	if len(flows) == 0 {
		s.tables = slices.Delete(s.tables, i, i+1)
	}
}

// match returns the flows that get a frame, one for each QP and in the order of those, until its next call.
// sender is the QP that has sent the frame from this very port, or else 0.
func (s *Steering) match(frame *ethernet.Fields, sender roce.QPN) []*Flow {
	matched, best := s.matched[:0], Copy
	for _, t := range s.tables {
		for _, f := range t.flows[frame.And(t.mask)] {
			if sender == 0 || f.hearsOwnPort(frame, sender) {
				matched, best = append(matched, f), min(best, f.Rank)
			}
		}
	}
	s.matched = matched
	matched = slices.DeleteFunc(matched, func(f *Flow) bool { return f.Rank > best && f.Rank < Copy })
	slices.SortFunc(matched, func(a, b *Flow) int {
		if a.QPN == b.QPN {
			return int(a.Rank) - int(b.Rank)
		}
		return int(a.QPN) - int(b.QPN)
	})
	return slices.CompactFunc(matched, func(a, b *Flow) bool { return a.QPN == b.QPN })
}

// hearsOwnPort reports whether a frame loops back to a flow of the port that sends it. Multicast does. Unicast does
// if the flow names its address, which stands for the port's own.
func (f *Flow) hearsOwnPort(frame *ethernet.Fields, sender roce.QPN) bool {
	if ethernet.IsMulticast(frame.Dst[:]) {
		return !f.BlockOwn || f.QPN != sender
	}
	return f.Rank == Sniffer || f.Mask.Dst == ethernet.Broadcast()
}

// Claim says whether a flow wants a frame from the network, and whether that keeps it from the port's own station.
func (s *Steering) Claim(frame []byte) (wanted, trapped bool) {
	if len(s.tables) == 0 {
		return false, false
	}
	fields := ethernet.FieldsOf(frame)
	flows := s.match(&fields, 0)
	return len(flows) > 0, slices.ContainsFunc(flows, func(f *Flow) bool { return f.Rank < Attached })
}
