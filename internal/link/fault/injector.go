package fault

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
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
	// SendPSN and ReceivePSN are those that the QP started with.
	SendPSN, ReceivePSN roce.PSN
}

// Needs says which of the [Injector]'s questions have a rule to answer them.
type Needs struct {
	Verbs, Requests, TimeScale bool
}

// System is the rest of the daemon.
type System interface {
	// QP returns the zero value for an unknown number.
	QP(roce.QPN) QP
	FailQP(roce.QPN, ib.Reason)
	FailDevice(*link.Port, ib.Reason)
	// DropDoorbells returns nil if the device never loses any.
	DropDoorbells(*link.Port) (resume func() (lost uint64))
	// Hook installs the hooks that are needed, and removes the others.
	Hook(Needs)
}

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
	// Requests and responses have a lane each, as on a full-duplex cable. The
	// number of ACKs depends on timing, and must not shift the requests' luck.
	lanes  [2]lane
	victim roce.QPN
	// deaf holds what makes each device hear its doorbells again.
	deaf map[*link.Port]func() uint64
}

type lane struct {
	random *rand.Rand
	// busyUntil is when a limited rate lets the next packet start.
	busyUntil clock.Time
}

type phase uint8

const (
	// waiting lasts until after= has passed.
	waiting phase = iota
	matching
	// triggered lasts from the packet that sets off a single event until the transport has returned.
	triggered
	// holding lasts while the rule keeps ports down, or devices deaf.
	holding
	finished
)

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
	delayed  delayLine
	scratch  []byte
}

// NewInjector returns an injector with no rules, which costs nothing.
func NewInjector(fabric *link.Fabric, c *clock.Clock, system System) *Injector {
	in := &Injector{fabric: fabric, clock: c, system: system, hits: map[*link.Port]*[NumActions]uint64{}}
	in.delayed = delayLine{fabric: fabric, clock: c}
	in.delayed.timer = c.NewTimer(in.delayed.releaseDue)
	return in
}

// Add installs all of the rules, or none. The same seed and rules make the same choices.
func (in *Injector) Add(rules []Rule, seed uint64, run *ib.Run) ([]*Installed, error) {
	if len(in.rules)+len(rules) > maxRules {
		return nil, fmt.Errorf("a daemon holds at most %d fault rules", maxRules)
	}
	added := make([]*Installed, len(rules))
	for i, rule := range rules {
		in.lastID++
		r := &Installed{Rule: rule, ID: in.lastID, Seed: seed, Run: run, deaf: map[*link.Port]func() uint64{}}
		// Each rule draws from a stream of its own, whatever others there are; only twins must differ.
		hash := fnv.New64a()
		fmt.Fprint(hash, rule.Text)
		for _, other := range in.rules {
			if other.Text == rule.Text && other.Run == run {
				fmt.Fprint(hash, "'")
			}
		}
		for l := range r.lanes {
			r.lanes[l].random = rand.New(rand.NewPCG(seed, hash.Sum64()+uint64(l)))
		}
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

// Remove takes a rule away, with what it holds, and reports whether it was installed. Delayed packets still arrive.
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

// advance moves a rule to its next phase.
func (in *Injector) advance(r *Installed) {
	switch {
	case r.phase == waiting && (!r.Action.once() || r.watchesPackets()):
		r.phase = matching
		if r.during > 0 && !r.Action.once() {
			r.timer.Set(r.during)
		}
	case r.phase == waiting || r.phase == triggered:
		in.happen(r)
	default:
		in.finish(r)
	}
	in.reconcile()
}

func (in *Injector) finish(r *Installed) {
	for port, resume := range r.deaf {
		in.count(r, port, resume())
	}
	r.phase, r.deaf = finished, nil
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
		case r.Action == LoseDoorbells:
			if resume := in.system.DropDoorbells(port); resume != nil {
				r.deaf[port] = resume
			}
		case r.Action == Fatal:
			in.system.FailDevice(port, r.Reason())
			fallthrough
		default:
			in.count(r, port, 1)
		}
	}
	if r.Action != Fatal {
		if r.phase = holding; r.during > 0 {
			r.timer.Set(r.during)
		}
	}
}

// reconcile makes the ports and the hooks agree with the rules' phases.
func (in *Injector) reconcile() {
	var needs Needs
	in.watchers = nil
	for _, r := range in.rules {
		if r.phase != matching && r.phase != triggered {
			continue
		}
		needs.Verbs = needs.Verbs || r.Action == Fail
		needs.Requests = needs.Requests || r.Action == Complete
		needs.TimeScale = needs.TimeScale || r.Action == TimeScale
		if r.watchesPackets() {
			in.watchers = append(in.watchers, r)
		}
	}
	if in.fabric.Filter = nil; in.watchers != nil {
		in.fabric.Filter = in.filter
	}
	in.system.Hook(needs)
	for _, port := range in.fabric.Ports {
		port.SetDown(link.Faulted, slices.ContainsFunc(in.rules, func(r *Installed) bool {
			return r.Action == PortDown && r.phase == holding && r.onPort(port)
		}))
	}
}

// Reason is the explanation of a failure that the rule caused.
func (r *Installed) Reason() ib.Reason { return ib.Because("the fault rule %q fired", r.Text) }

// Random reports whether the seed has any bearing on the rule.
func (r *Rule) Random() bool { return r.chance < 1 || r.jitter > 0 || r.Action == Corrupt }

func (r *Rule) onPort(port *link.Port) bool {
	return r.device == "" || port != nil && port.Name == r.device
}

func (r *Installed) owns(owner *ib.Owner) bool {
	return r.Run == nil || owner != nil && owner.Run == r.Run
}

func (r *Installed) covers(owner *ib.Owner, port *link.Port) bool {
	return r.owns(owner) && r.onPort(port)
}

// chooses counts a match, and decides whether the rule fires on it.
func (r *Installed) chooses(l *lane) bool {
	r.Matched++
	return r.nth.holds(r.Matched) && (r.chance == 1 || l.random.Float64() < r.chance)
}

func (in *Injector) count(r *Installed, port *link.Port, times uint64) {
	r.Fired += times
	if in.hits[port] == nil {
		in.hits[port] = new([NumActions]uint64)
	}
	in.hits[port][r.Action] += times
}

// first offers an event to every rule of an action, so that each counts it, and returns the first that fires.
func (in *Injector) first(action Action, qp QP, matches func(*Installed) bool) (fired *Installed) {
	for _, r := range in.rules {
		if r.Action == action && r.phase == matching && r.covers(qp.Owner, qp.Port) && (r.qp == 0 || r.qp == qp.Number) &&
			matches(r) && r.chooses(&r.lanes[0]) && fired == nil {
			in.count(r, qp.Port, 1)
			fired = r
		}
	}
	return fired
}

// Verb returns the refusal of a call that is to fail, or nil.
func (in *Injector) Verb(owner *ib.Owner, port *link.Port, verb string) *ib.Refusal {
	if r := in.first(Fail, QP{Owner: owner, Port: port}, func(r *Installed) bool { return r.verb == verb }); r != nil {
		return &ib.Refusal{Errno: r.errno, Reason: r.Reason()}
	}
	return nil
}

// Request returns the status that a new send request is to fail with, or [ib.Success].
func (in *Injector) Request(qp QP, opcode ib.Opcode) ib.Status {
	if r := in.first(Complete, qp, func(r *Installed) bool { return r.opcode == nil || slices.Contains(r.opcode.requests, opcode) }); r != nil {
		return r.status
	}
	return ib.Success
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
