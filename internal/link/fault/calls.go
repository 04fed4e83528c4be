package fault

import (
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

// This file has the rules that act on calls, send requests and timers, rather than on packets.

// first offers an event to every rule of an action, so that each counts it, and returns the first that fires.
func (in *Injector) first(action Action, qp QP, identify func(*Installed) (_ identity, matches bool)) *Installed {
	var fired *Installed
	for _, r := range in.rules {
		if r.Action != action || !r.appliesTo(&qp) {
			continue
		}
		event, matches := identify(r)
		chosen := matches && r.chooses(event)
		if chosen && fired == nil {
			in.count(r, qp.Port, 1)
			fired = r
		}
	}
	return fired
}

// Verb returns the refusal of a call that is to fail, or nil.
func (in *Injector) Verb(owner *ib.Owner, port *link.Port, verb string) *ib.Refusal {
	r := in.first(Fail, QP{Owner: owner, Port: port}, func(r *Installed) (identity, bool) {
		if r.verb != verb {
			return 0, false
		}
		return r.calls.next(owner), true
	})
	if r == nil {
		return nil
	}
	return &ib.Refusal{Errno: r.errno, Reason: r.Reason()}
}

// FailsVerb reports whether a rule names a verb. Only Add and Remove change that.
func (in *Injector) FailsVerb(verb string) bool {
	return slices.ContainsFunc(in.rules, func(r *Installed) bool { return r.verb == verb })
}

// FailsRequests reports whether Request needs to see new send requests. Only Add and Remove change that.
func (in *Injector) FailsRequests() bool { return in.failsRequests }

// Request returns the status that a new send request is to fail with, or [ib.Success].
func (in *Injector) Request(qp QP, opcode ib.Opcode) ib.Status {
	if !in.failsRequests {
		return ib.Success
	}
	f := in.flowOf(&qp)
	f.requests++
	r := in.first(Complete, qp, func(r *Installed) (identity, bool) {
		return identity(mix(qp.Identity, f.requests)), r.opcode == nil || slices.Contains(r.opcode.requests, opcode)
	})
	if r == nil {
		return ib.Success
	}
	return r.status
}

// TimeScale returns how many times faster an owner's timers run. The newest rule decides.
func (in *Injector) TimeScale(owner *ib.Owner) float64 {
	for _, r := range slices.Backward(in.rules) {
		if r.Action == TimeScale && r.phase == matching && r.owns(owner) {
			r.Matched++
			r.Fired++
			return r.scale
		}
	}
	return 1
}
