package fault

import (
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// ID names an installed rule.
type ID int

// Installed is a rule at work.
type Installed struct {
	Rule
	ID   ID
	Seed uint64
	// Run, if set, confines the rule to the packets and objects with an end in it.
	Run *ib.Run
	// Matched counts what the rule applied to, and Fired what it then chose.
	Matched, Fired uint64

	phase phase
	timer *clock.Timer
	// salt makes the rule's draws its own.
	salt     uint64
	calls    callCounter
	messages messageCounter
	// busyUntil is when a limited rate lets the next packet start. Requests and responses
	// queue apart, as on a full-duplex cable, and so does what comes in from a network.
	busyUntil [numSides][link.NumDirections]clock.Time
	victim    roce.QPN
	// resumers holds what makes each device notice its doorbells again.
	resumers map[*link.Port]func() uint64
}

type phase uint8

const (
	// waiting lasts until after= has passed.
	waiting phase = iota
	matching
	// triggered lasts from the packet that sets off a single event until the transport has returned.
	triggered
	// holding lasts while the rule keeps ports down or GIDs moved, or makes devices lose doorbells.
	holding
	finished
)

// Reason is the explanation of a failure that the rule caused.
func (r *Installed) Reason() ib.Reason {
	return ib.Because("the fault rule %q fired", r.Text).WithID(ib.IDInjected)
}

func (r *Installed) owns(owner *ib.Owner) bool {
	return r.Run == nil || owner != nil && owner.Run == r.Run
}

func (r *Installed) covers(owner *ib.Owner, port *link.Port) bool {
	return r.owns(owner) && r.onPort(port)
}

// appliesTo reports whether the rule is at work, on a QP that its run and its keys cover.
func (r *Installed) appliesTo(qp *QP) bool {
	return r.phase == matching && r.covers(qp.Owner, qp.Port) && (r.qp == 0 || r.qp == qp.Number)
}

// chooses counts a match, and decides whether the rule fires on it.
func (r *Installed) chooses(event identity) bool {
	r.Matched++
	return r.nth.holds(r.Matched) && (r.chance == 1 || r.draw(event, forChance) < r.chance)
}
