package verbstest

import (
	"fmt"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/core"
)

// Fault is a fault rule at work on a fabric.
type Fault struct {
	fabric *Fabric
	id     int
	// last is set once the rule has been removed.
	last *report.Fault
}

// Inject adds a rule as for "rxed run --fault", such as "drop=5%" or
// "fail=reg_mr,nth=2". It applies from now until it is removed or the test ends.
//
// A rule that is still there at the end and has never fired fails the test,
// unless chance alone spared its matches. Random choices follow [Config.Seed].
func (f *Fabric) Inject(rule string) *Fault {
	f.tb.Helper()
	f.needEmulator("faults")
	added, err := core.Ask(f.emulator, func(c *core.Core) (report.Fault, error) { return c.AddFault(rule, f.seed) })
	f.check(err)
	fault := &Fault{fabric: f, id: added.ID}
	f.tb.Cleanup(fault.finish)
	return fault
}

// Fired returns how often the rule has fired.
func (r *Fault) Fired() int {
	r.fabric.tb.Helper()
	if r.last != nil {
		return int(r.last.Fired)
	}
	now, err := core.Ask(r.fabric.emulator, func(c *core.Core) (report.Fault, error) {
		for _, rule := range c.Faults() {
			if rule.ID == r.id {
				return rule, nil
			}
		}
		return report.Fault{}, fmt.Errorf("fault rule %d was removed from outside the test", r.id)
	})
	r.fabric.check(err)
	return int(now.Fired)
}

// Remove ends the rule, and brings up the ports that it holds down. Doing so again has no effect.
func (r *Fault) Remove() {
	r.fabric.tb.Helper()
	if r.last == nil {
		last, err := core.Ask(r.fabric.emulator,
			func(c *core.Core) (report.Fault, error) { return c.RemoveFault(r.id) })
		r.fabric.check(err)
		r.last = &last
	}
}

func (r *Fault) finish() {
	tb, removed := r.fabric.tb, r.last != nil
	tb.Helper()
	r.Remove()
	switch last, random := r.last, r.last.Seed != nil; {
	case !removed && last.Fired == 0 && (last.Matched == 0 || !random):
		tb.Errorf("verbstest: %s", last)
	case random && (tb.Failed() || last.Fired == 0):
		tb.Logf("verbstest: %s; to repeat its choices, set %s=%d", last, envSeed, r.fabric.seed)
	case tb.Failed():
		tb.Logf("verbstest: %s", last)
	}
}
