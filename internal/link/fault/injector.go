package fault

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// maxRules bounds the work that each packet costs.
const maxRules = 256

// QP is what rules need to know of a queue pair. Its zero value is a QP of another daemon.
type QP struct {
	Number roce.QPN
	Owner  *ib.Owner
	Port   *link.Port
	// Identity is the same for this QP in each run of a program, which its number is not.
	Identity uint64
	// SendPSN and ReceivePSN are those that the QP started with.
	SendPSN, ReceivePSN roce.PSN
}

// System is the rest of the daemon.
type System interface {
	// QP returns the zero value for an unknown number.
	QP(roce.QPN) QP
	FailQP(roce.QPN, ib.Reason)
	FailDevice(*link.Port, ib.Reason)
	// DropDoorbells returns nil if the device never loses any.
	DropDoorbells(*link.Port) (resume func() (lost uint64))
	// HostsChanged is called when a rule begins or ceases to cut hosts.
	HostsChanged(Outage)
}

// Injector applies rules to a fabric. Everything in it runs on the event loop.
type Injector struct {
	fabric *link.Fabric
	clock  *clock.Clock
	system System

	rules  []*Installed
	lastID ID
	hits   map[*link.Port]*[NumActions]uint64

	// watchers are the rules that look at packets.
	watchers []*Installed
	unlucky  []*Installed
	outage   Outage
	// failsRequests says that a complete= rule is installed.
	failsRequests bool
	flows         map[roce.QPN]*flow
	// strays stands for all QPs that this daemon does not have.
	strays  flow
	delayed *delayLine
	// backloggedUntil is when the longest queue of a limited rate will be short again.
	backloggedUntil clock.Time
	scratch         []byte
	markedPath      link.Path
	recipients      []link.Recipient
}

// NewInjector returns an injector with no rules. The fabric's filter must call [Injector.Filter].
func NewInjector(fabric *link.Fabric, c *clock.Clock, system System) *Injector {
	return &Injector{
		fabric: fabric, clock: c, system: system, delayed: newDelayLine(fabric, c),
		hits: map[*link.Port]*[NumActions]uint64{}, flows: map[roce.QPN]*flow{},
	}
}

// Add installs all of the rules, or none. The same seed and rules make the same choices.
func (in *Injector) Add(rules []Rule, seed uint64, run *ib.Run) ([]*Installed, error) {
	if len(in.rules)+len(rules) > maxRules {
		return nil, fmt.Errorf("a daemon holds at most %d fault rules", maxRules)
	}
	added := make([]*Installed, len(rules))
	for i, rule := range rules {
		in.lastID++
		r := &Installed{Rule: rule, ID: in.lastID, Seed: seed, Run: run, resumers: map[*link.Port]func() uint64{}}
		// A rule's draws do not depend on what other rules there are; only twins must differ.
		hash := fnv.New64a()
		fmt.Fprint(hash, rule.Text)
		for _, other := range in.rules {
			if other.Text == rule.Text && other.Run == run {
				fmt.Fprint(hash, "'")
			}
		}
		r.salt = mix(seed, hash.Sum64())
		r.timer = in.clock.NewTimer(func() { in.advance(r) })
		added[i], in.rules = r, append(in.rules, r)
		if rule.after > 0 {
			r.timer.Set(rule.after)
		} else {
			in.advance(r)
		}
	}
	return added, nil
}

// Rules returns the installed rules, oldest first. The caller must not change them.
func (in *Injector) Rules() []*Installed { return in.rules }

// Remove takes a rule away, with what it holds, and reports whether it was installed.
// Delayed packets still arrive.
func (in *Injector) Remove(r *Installed) bool {
	if !slices.Contains(in.rules, r) {
		return false
	}
	r.timer.Stop()
	in.finish(r)
	in.rules = slices.DeleteFunc(slices.Clone(in.rules), func(other *Installed) bool { return other == r })
	in.reconcile()
	return true
}

// Hits returns how often each action has fired at a port, counting removed rules too.
func (in *Injector) Hits(port *link.Port) (hits [NumActions]uint64) {
	if in.hits[port] != nil {
		hits = *in.hits[port]
	}
	return hits
}

// PortsChanged applies the rules to the ports that the fabric has gained, and forgets those that it has lost.
func (in *Injector) PortsChanged() {
	maps.DeleteFunc(in.hits, func(port *link.Port, _ *[NumActions]uint64) bool {
		return !slices.Contains(in.fabric.Ports, port)
	})
	in.reconcile()
}

// advance moves a rule to its next phase.
func (in *Injector) advance(r *Installed) {
	switch {
	case r.phase == waiting && (!r.Action.once() || r.watchesPackets()):
		r.phase = matching
		if r.during > 0 && !r.Action.once() {
			r.timer.Set(r.during)
		}
		if r.CutsHosts() { // It has an effect even if no RDMA packet meets it.
			r.Matched++
			r.Fired++
		}
	case r.phase == waiting || r.phase == triggered:
		in.happen(r)
	default:
		in.finish(r)
	}
	in.reconcile()
}

func (in *Injector) finish(r *Installed) {
	for port, resume := range r.resumers {
		in.count(r, port, resume())
	}
	r.phase, r.resumers = finished, nil
}

// happen carries out a single event.
func (in *Injector) happen(r *Installed) {
	if r.phase == waiting {
		r.victim = r.qp
		r.Matched++
	}
	r.phase = finished
	if r.Action == QPError {
		if qp := in.system.QP(r.victim); qp.Port != nil && r.covers(qp.Owner, qp.Port) {
			in.count(r, qp.Port, 1)
			in.system.FailQP(qp.Number, r.Reason())
		}
		return
	}
	for _, port := range in.fabric.Ports {
		switch {
		case !r.onPort(port):
		case port.Number != 1 && (r.Action == LoseDoorbells || r.Action == Fatal): // the first stands for the device
		case r.Action == LoseDoorbells:
			if resume := in.system.DropDoorbells(port); resume != nil {
				r.resumers[port] = resume
			}
		case r.Action == Fatal:
			in.system.FailDevice(port, r.Reason())
			fallthrough
		default:
			in.count(r, port, 1)
		}
	}
	if r.Action != Fatal {
		r.phase = holding
		if r.during > 0 {
			r.timer.Set(r.during)
		}
	}
}

// reconcile makes the ports and the lists of active rules agree with the rules' phases.
func (in *Injector) reconcile() {
	in.watchers, in.unlucky, in.failsRequests = nil, nil, false
	for _, r := range in.rules {
		in.failsRequests = in.failsRequests || r.Action == Complete
		if r.Action == Unlucky {
			in.unlucky = append(in.unlucky, r)
		}
		if (r.phase == matching || r.phase == triggered) && r.watchesPackets() {
			in.watchers = append(in.watchers, r)
		}
	}
	for _, port := range in.fabric.Ports {
		down, moves := false, []link.GIDMove(nil)
		for _, r := range in.rules {
			switch {
			case r.phase != holding || !r.onPort(port):
			case r.Action == PortDown:
				down = true
			case r.Action == MoveGID:
				moves = append(moves, r.move)
			}
		}
		port.SetDown(link.Faulted, down)
		port.MoveGIDs(moves)
	}
	in.reconcileHosts()
}

func (in *Injector) count(r *Installed, port *link.Port, times uint64) {
	r.Fired += times
	if in.hits[port] == nil {
		in.hits[port] = new([NumActions]uint64)
	}
	in.hits[port][r.Action] += times
}
