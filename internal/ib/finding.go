package ib

import (
	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/wire/roce"
)

// Severity ranks a finding.
type Severity = report.Severity

// The severities.
const (
	// SeverityLog reaches the daemon's log only.
	SeverityLog Severity = "log"

	SeverityNote   = report.SeverityNote
	SeverityError  = report.SeverityError
	SeverityStrict = report.SeverityStrict
)

// Finding is something that a program's author should hear about.
type Finding struct {
	Severity Severity
	Owner    *Owner
	Device   string
	// QPN is 0 when no queue pair is involved.
	QPN roce.QPN
	Reason
}

// Reporter receives findings, on the event loop.
type Reporter func(Finding)

// Stack is the calls under way in a thread of a program, innermost first. It never changes.
type Stack struct{ Frames []report.Frame }

// Sites are the places in the program that a finding is about. Those that are not known are nil.
type Sites struct {
	Call *Stack
	// Registered and Lost say where a region was made, and where its pages went.
	Registered, Lost *Stack
}
