package ib

import (
	"maps"
	"slices"

	"github.com/rxed-project/rxed/emulator/report"
)

// Run is one invocation of rxed run, or one test's fabric.
type Run struct {
	Token  string
	Strict bool
	// Only names the devices that the run can see; empty means all.
	Only []string
	// Private says that the daemon serves this run alone.
	Private bool

	// Openers counts the run's processes that have opened a device.
	Openers int
	traffic map[string]*report.Traffic
}

// TrafficOn returns the run's totals on a device, which leave out the QPs that still exist.
func (r *Run) TrafficOn(device string) *report.Traffic {
	if r.traffic == nil {
		r.traffic = map[string]*report.Traffic{}
	}
	if r.traffic[device] == nil {
		r.traffic[device] = &report.Traffic{Device: device}
	}
	return r.traffic[device]
}

// CountedDevices names the devices for which [Run.TrafficOn] has been called, in order.
func (r *Run) CountedDevices() []string { return slices.Sorted(maps.Keys(r.traffic)) }

// Owner is the process that an object belongs to.
type Owner struct {
	PID, UID int
	Command  string
	// Run is nil for a process that presented no known token.
	Run *Run
	// Vanished says that the process's memory has gone, and its objects are about to follow.
	Vanished bool
	// Call is the call that the process is waiting in, under --strict, and else nil.
	Call *Stack
}

// Severity returns what a finding about the owner's objects is worth. Work may
// be under way when a process ends, and its failure is then no mistake.
func (o *Owner) Severity(s Severity) Severity {
	if o.Vanished && s == SeverityError {
		return SeverityLog
	}
	return s
}

// Strict reports whether the owner asked to hear of code that passes by luck.
func (o *Owner) Strict() bool { return o.Run != nil && o.Run.Strict }
