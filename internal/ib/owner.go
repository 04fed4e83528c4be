package ib

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/rxed-project/rxed/emulator/report"
)

// DeviceName names one device of a daemon. Host is empty outside a cluster.
type DeviceName struct{ Host, Name string }

func (n DeviceName) String() string {
	if n.Host == "" {
		return n.Name
	}
	return n.Host + ":" + n.Name
}

// Namespace identifies a network namespace. It is 0 if that is not known.
type Namespace uint64

// Run is one invocation of rxed run, or one test's fabric.
type Run struct {
	Token  string
	Strict bool
	// Only names the devices that the run can see; empty means all.
	Only []string
	// Private says that the daemon serves this run alone.
	Private bool
	// Namespace is where the run began.
	Namespace Namespace

	// Openers counts the run's processes that have opened a device.
	Openers int
	traffic map[DeviceName]*report.Traffic
}

// TrafficOn returns the run's totals on a device, which leave out the QPs that still exist.
func (r *Run) TrafficOn(device DeviceName) *report.Traffic {
	if r.traffic == nil {
		r.traffic = map[DeviceName]*report.Traffic{}
	}
	if r.traffic[device] == nil {
		r.traffic[device] = &report.Traffic{Host: device.Host, Device: device.Name}
	}
	return r.traffic[device]
}

// CountedDevices names the devices for which [Run.TrafficOn] has been called, in order.
func (r *Run) CountedDevices() []DeviceName {
	return slices.SortedFunc(maps.Keys(r.traffic), func(a, b DeviceName) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Name, b.Name))
	})
}

// Owner is the process that an object belongs to.
type Owner struct {
	PID, UID int
	Command  string
	// Host is the host of a cluster that the process is on, and else empty.
	Host string
	// Run is nil for a process that presented no known token.
	Run *Run
	// Vanished says that the process's memory has gone, and its objects are about to follow.
	Vanished bool
	// Call is the call that the process is waiting in, under --strict, and else nil.
	Call *Stack
}

// Process names the process for explanations.
func (o *Owner) Process() string {
	if o.Host == "" {
		return fmt.Sprintf("pid %d", o.PID)
	}
	return fmt.Sprintf("pid %d on %s", o.PID, o.Host)
}

// Severity returns what a finding about the owner's objects is worth. Work may
// be under way when a process ends, and its failure is then no mistake.
func (o *Owner) Severity(s Severity) Severity {
	if o.Vanished && s == SeverityError {
		return SeverityLog
	}
	return s
}

// Sees reports whether the process can see the device with a name.
func (o *Owner) Sees(device DeviceName) bool {
	return device.Host == o.Host && (o.Run == nil || len(o.Run.Only) == 0 || slices.Contains(o.Run.Only, device.Name))
}

// Strict reports whether the owner asked to hear of code that passes by luck.
func (o *Owner) Strict() bool { return o.Run != nil && o.Run.Strict }
