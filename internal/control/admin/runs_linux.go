package admin

import (
	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/ib"
)

// The methods that start, follow and end runs, and the daemon itself.
const (
	// BeginRun starts a run, which holds a lease on the daemon until this connection ends.
	BeginRun Method[RunOptions, Run] = "run.begin"
	// View returns the sysfs tree of the named devices, or of all, for processes outside any run.
	View Method[[]string, string] = "view"
	// Follow, given a run's token, turns the connection into a stream of JSON
	// [report.Finding]s, each cause once, from the run's start until [EndRun].
	Follow Method[string, Empty] = "run.follow"
	// EndRun, given a run's token, takes note of its processes that have exited and returns all its findings.
	EndRun Method[string, []report.Finding] = "run.end"
	// GetUsage, given a run's token, says how far it has used the devices.
	GetUsage Method[string, ib.Usage] = "run.usage"
	// Stop shuts the daemon down. The connection ends when it has.
	Stop Method[Empty, Empty] = "stop"
)

// RunOptions configure a run.
type RunOptions struct {
	Only   []string `json:"only"`
	Strict bool     `json:"strict"`
	// Sysfs asks for a sysfs tree; Go programs need none.
	Sysfs bool `json:"sysfs"`
	// Mounted says that the tree is read without the shim, which would ask for fresh counters first.
	Mounted bool `json:"mounted"`
	// Private says that the daemon serves this run alone.
	Private bool `json:"private"`
}

// Run is what a run's processes need in their environment.
type Run struct {
	Token string `json:"token"`
	Sysfs string `json:"sysfs"`
}
