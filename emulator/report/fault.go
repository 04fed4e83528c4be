package report

import "fmt"

// Fault is an installed rule.
type Fault struct {
	ID   int    `json:"id"`
	Rule string `json:"rule"`
	// Seed is nil if the rule leaves nothing to chance.
	Seed  *uint64 `json:"seed,omitempty"`
	Scope Scope   `json:"scope"`
	// Matched counts the chances that the rule has had, and Fired those that it took.
	Matched uint64 `json:"matched"`
	Fired   uint64 `json:"fired"`
}

// Scope says whom a rule applies to.
type Scope string

// The scopes.
const (
	ScopeDaemon Scope = "daemon"
	ScopeRun    Scope = "run"
)

// String says how often the rule has fired.
func (f Fault) String() string {
	switch {
	case f.Fired == 1:
		return fmt.Sprintf("fault rule %q fired once", f.Rule)
	case f.Fired > 0:
		return fmt.Sprintf("fault rule %q fired %d times", f.Rule, f.Fired)
	case f.Matched == 0:
		return fmt.Sprintf("fault rule %q never fired: nothing matched it", f.Rule)
	case f.Matched == 1:
		return fmt.Sprintf("fault rule %q never fired, though it had 1 match", f.Rule)
	}
	return fmt.Sprintf("fault rule %q never fired, though it had %d matches", f.Rule, f.Matched)
}
