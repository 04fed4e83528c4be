package nic

import (
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/ib"
)

// The widths of the counters in an arm record.
const (
	sequenceMask = 1<<2 - 1
	indexMask    = 1<<24 - 1
)

// Scope is the completions that a CQ is armed for. Each scope includes those before it.
type Scope uint8

// The scopes.
const (
	Unarmed Scope = iota
	// Solicited is solicited receives, and errors.
	Solicited
	Any
)

// ScopeOf returns the scope of a request.
func ScopeOf(solicitedOnly bool) Scope {
	if solicitedOnly {
		return Solicited
	}
	return Any
}

// Arming decides when a CQ raises a completion event. It counts entries in 64 bits, so nothing in it wraps.
type Arming struct {
	// Sequence is the number that a new request bears. Set it to the provider's first.
	Sequence uint8
	// Retroactive lets a request be met by an unpolled entry that is there already, if it came since the last event.
	// Older ones do not count: programs arm before they poll, and some abort on an event with nothing behind it.
	Retroactive bool

	// scope is the widest request since the last event, which a narrower one cannot take back.
	scope Scope
	// consumer is the first entry that had not been polled at that request, and latest at the last request.
	consumer, latest int64
	// producer follows the newest entry, and solicited the newest that is solicited or an error.
	producer, solicited int64
	// The entries before spent can raise no event any more.
	spent int64
	fence atomic.Uint32
}

// Add counts an entry.
func (a *Arming) Add(solicited bool) {
	a.producer++
	if solicited {
		a.solicited = a.producer
	}
}

// Shift moves every entry to the next index, as the resize of a ConnectX does.
func (a *Arming) Shift() {
	a.consumer++
	a.latest++
	a.producer++
	a.solicited++
	a.spent++
}

// Pending reports whether there are entries that may yet raise an event.
func (a *Arming) Pending() bool { return a.producer > a.spent }

// ArmedForAny reports whether the next entry raises an event, whatever it is.
func (a *Arming) ArmedForAny() bool { return a.scope == Any }

// Fence comes between publishing entries and looking for a request. The provider arms and then polls, so one of
// the two sees the other's store, provided that no load passes an earlier store.
func (a *Arming) Fence() { a.fence.Add(1) }

// Request takes note of an arm record. One that was written before the last event was read has no effect.
func (a *Arming) Request(arm ib.Arm) {
	if !arm.Requested || arm.Sequence != a.Sequence {
		return
	}
	a.latest = a.producer - int64((uint32(a.producer)-arm.Consumer)&indexMask)
	if scope := ScopeOf(arm.SolicitedOnly); scope > a.scope {
		a.scope, a.consumer = scope, a.latest
	}
}

// Stranded returns how many entries were unpolled at a request for any completion that they did not meet.
func (a *Arming) Stranded() uint32 {
	if a.scope != Any {
		return 0
	}
	return uint32(max(a.spent-a.latest, 0))
}

// Fire reports whether to raise an event now. Every entry that was added must be visible to the client.
func (a *Arming) Fire() bool {
	newest := a.producer
	if a.scope == Solicited {
		newest = a.solicited
	}
	fire := a.scope != Unarmed && newest > max(a.consumer, a.spent)
	if fire {
		a.scope, a.Sequence = Unarmed, (a.Sequence+1)&sequenceMask
	}
	if fire || !a.Retroactive {
		a.spent = a.producer
	}
	return fire
}
