// Package report holds what an emulator says of itself: findings, status, fault
// rules, traffic and capture totals. The JSON forms are those of the rxed command.
package report

import (
	"fmt"
	"strings"

	"github.com/rxed-project/rxed/wire/roce"
)

// Severity ranks a finding.
type Severity string

// The severities.
const (
	// SeverityNote is shown, and is no failure.
	SeverityNote Severity = "note"
	// SeverityError is a mistake that made something fail or hang.
	SeverityError Severity = "error"
	// SeverityStrict is a mistake that passed by luck.
	SeverityStrict Severity = "strict"
)

// Finding is a mistake or a note about a run. It is also the entry of the JSON report.
type Finding struct {
	// ID is the short, stable name of the finding's kind.
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	PID      int      `json:"pid"`
	Command  string   `json:"command"`
	Device   string   `json:"device,omitempty"`
	QPN      roce.QPN `json:"qpn,omitempty"`
	Message  string   `json:"message"`
	Remedy   string   `json:"remedy,omitempty"`
	// Count is how often the process met the same cause.
	Count int `json:"count"`
	// Sites are the places in the program that it is about, under --strict.
	Sites []Site `json:"sites,omitempty"`
	// Host is set in a cluster.
	Host string `json:"host,omitempty"`
}

// String returns the finding as one line, without its count.
func (f Finding) String() string {
	var b strings.Builder
	if f.Host != "" {
		b.WriteString(f.Host + " ")
	}
	// A finding about a whole run has neither.
	if f.PID != 0 || f.Device != "" {
		fmt.Fprintf(&b, "pid %d", f.PID)
	}
	if f.Device != "" {
		b.WriteString(" " + f.Device)
	}
	if f.QPN != 0 {
		fmt.Fprintf(&b, " QP %#x", f.QPN)
	}
	if b.Len() > 0 {
		b.WriteString(": ")
	}
	b.WriteString(f.Message + ".")
	if f.Remedy != "" {
		b.WriteString(" " + f.Remedy)
	}
	if f.ID != "" {
		b.WriteString(" [" + f.ID + "]")
	}
	return b.String()
}
