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

// Reason is the explanation of a failure that the rule caused.
func (r *Installed) Reason() ib.Reason {
	return ib.Because("the fault rule %q fired", r.Text).WithID(ib.IDInjected)
}

// Random reports whether the seed has any bearing on the rule.
func (r *Rule) Random() bool {
	return r.chance < 1 || r.jitter > 0 || r.Action == Corrupt || r.Action == Unlucky
}

func (r *Rule) onPort(port *link.Port) bool {
	if port == nil {
		return r.device == "" && r.port == 0 && r.host == ""
	}
	return (r.device == "" || port.Name == r.device) && (r.port == 0 || port.Number == r.port) && isOn(port, r.host)
}

func (r *Installed) owns(owner *ib.Owner) bool {
	return r.Run == nil || owner != nil && owner.Run == r.Run
}

func (r *Installed) covers(owner *ib.Owner, port *link.Port) bool {
	return r.owns(owner) && r.onPort(port)
}

// chooses counts a match, and decides whether the rule fires on it.
func (r *Installed) chooses(event identity) bool {
	r.Matched++
	return r.nth.holds(r.Matched) && (r.chance == 1 || r.draw(event, forChance) < r.chance)
}

func (in *Injector) count(r *Installed, port *link.Port, times uint64) {
	r.Fired += times
	if in.hits[port] == nil {
		in.hits[port] = new([NumActions]uint64)
	}
	in.hits[port][r.Action] += times
}

// first offers an event to every rule of an action, so that each counts it, and returns the first that fires.
func (in *Injector) first(action Action, qp QP, identify func(*Installed) (_ identity, matches bool)) *Installed {
	var fired *Installed
	for _, r := range in.rules {
		if r.Action != action || r.phase != matching || !r.covers(qp.Owner, qp.Port) || r.qp != 0 && r.qp != qp.Number {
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
