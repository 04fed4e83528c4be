package verbstest

import (
	"math/rand/v2"
	"os"
	"strconv"
)

// envSeed names the variable that repeats the faults of a failed test.
const envSeed = "RXED_SEED"

// Fault is a fault rule at work on a fabric.
type Fault struct {
	fabric *Fabric
	id     int
	// last is set once the rule has been removed.
	last *tally
}

// tally is what a rule has done.
type tally struct {
	matched, fired uint64
	random         bool
	summary        string
}

// Inject adds a rule as for "rxed run --fault", such as "drop=5%" or
// "fail=reg_mr,nth=2". It applies from now until it is removed or the test ends.
//
// A rule that is still there at the end and has never fired fails the test,
// unless chance alone spared its matches. Random choices follow a new seed,
// which is logged if the test fails; the environment variable RXED_SEED sets it.
func (f *Fabric) Inject(rule string) *Fault {
	f.tb.Helper()
	if f.emulation == nil {
		f.tb.Fatalf("verbstest: faults need a fabric from NewFabric")
	}
	id, err := f.emulation.addFault(rule, f.chooseSeed())
	f.check(err)
	fault := &Fault{fabric: f, id: id}
	f.tb.Cleanup(fault.finish)
	return fault
}

func (f *Fabric) chooseSeed() uint64 {
	f.tb.Helper()
	if f.seed == nil {
		f.seed = new(uint64(rand.Uint32())) //nolint:gosec // It needs to differ, not to be secret.
		if text := os.Getenv(envSeed); text != "" {
			var err error
			if *f.seed, err = strconv.ParseUint(text, 10, 64); err != nil {
				f.tb.Fatalf("verbstest: %s is %q, and must be a whole number from 0 up", envSeed, text)
			}
		}
	}
	return *f.seed
}

// Fired returns how often the rule has fired.
func (r *Fault) Fired() int {
	r.fabric.tb.Helper()
	if r.last != nil {
		return int(r.last.fired)
	}
	now, err := r.fabric.emulation.tallyFault(r.id)
	r.fabric.check(err)
	return int(now.fired)
}

// Remove ends the rule, and brings up the ports that it holds down. Doing so again has no effect.
func (r *Fault) Remove() {
	r.fabric.tb.Helper()
	if r.last == nil {
		last, err := r.fabric.emulation.removeFault(r.id)
		r.fabric.check(err)
		r.last = &last
	}
}

func (r *Fault) finish() {
	tb, removed := r.fabric.tb, r.last != nil
	tb.Helper()
	r.Remove()
	switch last := r.last; {
	case !removed && last.fired == 0 && (last.matched == 0 || !last.random):
		tb.Errorf("verbstest: %s", last.summary)
	case last.random && (tb.Failed() || last.fired == 0):
		tb.Logf("verbstest: %s; to repeat its choices, set %s=%d", last.summary, envSeed, *r.fabric.seed)
	case tb.Failed():
		tb.Logf("verbstest: %s", last.summary)
	}
}
