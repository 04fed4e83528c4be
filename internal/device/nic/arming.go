package nic

import "sync/atomic"

const (
	sequenceMask = 3
	// indexShift drops the bits of an index that an arm record does not hold.
	indexShift = 32 - 24
)

// Arm is the content of a CQ's arm record.
type Arm struct {
	Requested, SolicitedOnly bool
	// Sequence has two bits. The provider raises it with each event that it reads.
	Sequence uint8
	// Consumer is the 24-bit index of the first entry that had not been polled.
	Consumer uint32
}

// Arming decides when a CQ raises an event. It never fires on the arm doorbell:
// programs arm before they poll, and some abort on an event with nothing behind it.
type Arming struct {
	// Sequence is the number that a new request bears. Set it to the provider's first.
	Sequence uint8

	added, urgent      bool
	newest, lastUrgent uint32
	fence              atomic.Uint32
}

// Add notes a staged entry. It is urgent if it is an error or a solicited receive.
func (a *Arming) Add(index uint32, urgent bool) {
	a.added, a.newest = true, index
	if urgent {
		a.urgent, a.lastUrgent = true, index
	}
}

// Fire reports whether the entries added since the last call raise an event.
// Call it once they are flushed; only then does it read the record.
func (a *Arming) Fire(read func() Arm) bool {
	added, urgent := a.added, a.urgent
	a.added, a.urgent = false, false
	if !added {
		return false
	}
	// In shared memory, the load of the record could otherwise pass the store of the owner bit.
	a.fence.Add(1)
	arm := read()
	index := a.newest
	if arm.SolicitedOnly {
		index = a.lastUrgent
	}
	polled := int32((index-arm.Consumer)<<indexShift) < 0
	if !arm.Requested || arm.Sequence != a.Sequence || (arm.SolicitedOnly && !urgent) || polled {
		return false
	}
	a.Sequence = (a.Sequence + 1) & sequenceMask
	return true
}
