package admin

import (
	"fmt"
	"strings"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// The methods that start, follow and end runs, and the daemon itself.
const (
	// BeginRun starts a run, which holds a lease on the daemon until this connection ends.
	BeginRun Method[RunOptions, Run] = "run.begin"
	// View returns the sysfs tree of the named devices, or of all, for processes outside any run.
	View Method[[]string, string] = "view"
	// Follow, given a run's token, turns the connection into a stream of JSON
	// [Finding]s, each cause once, from the run's start until [EndRun].
	Follow Method[string, Empty] = "run.follow"
	// EndRun, given a run's token, takes note of its processes that have exited and returns all its findings.
	EndRun Method[string, []Finding] = "run.end"
	// Stop shuts the daemon down. The connection ends when it has.
	Stop Method[Empty, Empty] = "stop"
)

// RunOptions configure a run.
type RunOptions struct {
	Only   []string `json:"only"`
	Strict bool     `json:"strict"`
	// Sysfs asks for a sysfs tree; Go programs need none.
	Sysfs bool `json:"sysfs"`
}

// Run is what a run's processes need in their environment.
type Run struct {
	Token string `json:"token"`
	Sysfs string `json:"sysfs"`
}

// Finding is a mistake or a note about a run. It is also the entry of the JSON report.
type Finding struct {
	Severity ib.Severity `json:"severity"`
	PID      int         `json:"pid"`
	Command  string      `json:"command"`
	Device   string      `json:"device,omitempty"`
	QPN      roce.QPN    `json:"qpn,omitempty"`
	Message  string      `json:"message"`
	Remedy   string      `json:"remedy,omitempty"`
	// Count is how often the process met the same cause.
	Count int `json:"count"`
}

// String returns the finding as one line, without its count.
func (f Finding) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "pid %d", f.PID)
	if f.Device != "" {
		b.WriteString(" " + f.Device)
	}
	if f.QPN != 0 {
		fmt.Fprintf(&b, " QP %#x", f.QPN)
	}
	b.WriteString(": " + f.Message + ".")
	if f.Remedy != "" {
		b.WriteString(" " + f.Remedy)
	}
	return b.String()
}
