package fault

import (
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// A QP's first occasions of each kind are often late, so that a short test meets bad luck.
// Later ones seldom are, and not by much, so that a long run stays bearable.
const (
	earlyOccasions = 256
	earlyChance    = 1.0 / 2
	earlyLateness  = time.Millisecond
	usualChance    = 1.0 / 32
	usualLateness  = 200 * time.Microsecond
)

// occasion is something that a device may do late.
type occasion uint8

const (
	startingRequest occasion = iota
	completingSend
	completingReceive
	placingWrite

	numOccasions
)

// Unlucky reports whether an unlucky rule may apply to an owner's queues. Only Add and Remove change that.
func (in *Injector) Unlucky(owner *ib.Owner) bool {
	return in.unlucky != nil && slices.ContainsFunc(in.unlucky, func(r *Installed) bool { return r.owns(owner) })
}

// LateStart returns how long a QP's next request waits before it starts.
func (in *Injector) LateStart(qpn roce.QPN) time.Duration { return in.lateness(qpn, startingRequest) }

// LateCompletion returns how long a QP's next completion is held back.
func (in *Injector) LateCompletion(qpn roce.QPN, receive bool) time.Duration {
	if receive {
		return in.lateness(qpn, completingReceive)
	}
	return in.lateness(qpn, completingSend)
}

// LateWrite returns how long a QP's next packet for a region with relaxed ordering waits to be placed.
func (in *Injector) LateWrite(qpn roce.QPN) time.Duration { return in.lateness(qpn, placingWrite) }

func (in *Injector) lateness(qpn roce.QPN, o occasion) (late time.Duration) {
	if in.unlucky == nil {
		return 0
	}
	qp := in.system.QP(qpn)
	if qp.Owner == nil {
		return 0
	}
	count := &in.flowOf(&qp).occasions[o]
	*count++
	chance, longest := usualChance, usualLateness
	if *count <= earlyOccasions {
		chance, longest = earlyChance, earlyLateness
	}
	event := identity(mix(qp.Identity, uint64(o), *count))
	for _, r := range in.unlucky {
		if !r.appliesTo(&qp) {
			continue
		}
		r.Matched++
		if r.draw(event, forChance) < chance {
			in.count(r, qp.Port, 1)
			late += time.Duration(r.draw(event, forOperand) * float64(longest))
		}
	}
	return late
}
