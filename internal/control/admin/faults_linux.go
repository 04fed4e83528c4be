package admin

import "github.com/rxed-project/rxed/emulator/report"

// The methods that change and list fault rules.
const (
	// AddFaults installs all of the rules, or none. A run's rules go when this connection ends.
	AddFaults Method[NewFaults, []report.Fault] = "fault.add"
	// ListFaults returns the rules, oldest first.
	ListFaults Method[Empty, []report.Fault] = "fault.list"
	// RemoveFaults removes all of the rules with these ids, or none, and returns their last state.
	RemoveFaults Method[[]int, []report.Fault] = "fault.remove"
)

// NewFaults are rules to install.
type NewFaults struct {
	Rules []string `json:"rules"`
	Seed  uint64   `json:"seed"`
	// Run, if set, is the token of the run that the rules are confined to.
	Run string `json:"run"`
}
