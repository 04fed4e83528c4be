//go:build linux

package harness

import (
	"strings"
	"sync"
	"testing"
)

// Feature is a set of things that a device offers through its stock provider,
// beyond sends, writes, reads and atomics on RC.
type Feature uint

// The features.
const (
	UC Feature = 1 << iota
	UD
	SRQ
	XRC
	Windows
	AtomicWrite
	ExtendedQP
	OnDemandPaging
	Timestamps
)

// Device is one of a daemon's default devices.
type Device struct {
	Name     string
	Features Feature
}

// Devices lists the default devices in their order. The tests of stock programs,
// conformance, applications and abuse run on each row.
var Devices = []Device{
	{"rxe0", UC | UD | SRQ | Windows | AtomicWrite | ExtendedQP | OnDemandPaging},
	{"mlx4_0", UC | UD | SRQ | XRC | Windows | Timestamps},
	{"erdma_0", 0},
}

// Has reports whether the device has all of the features.
func (d Device) Has(features Feature) bool { return d.Features&features == features }

// ForDevices runs a subtest for each device that has the features.
func ForDevices(t *testing.T, needs Feature, test func(*testing.T, Device)) {
	t.Helper()
	for _, d := range Devices {
		if d.Has(needs) {
			t.Run(d.Name, func(t *testing.T) { test(t, d) })
		}
	}
}

// Case is a command line, and the features that it needs.
type Case struct {
	Line  string
	Needs Feature
}

// ForCases runs a subtest for each case on each device that has what it needs.
func ForCases(t *testing.T, cases []Case, test func(t *testing.T, d Device, argv []string)) {
	t.Helper()
	ForCasesAtOnce(t, 1, cases, test)
}

// ForCasesAtOnce is [ForCases] with up to n cases at a time. It suits programs
// that mostly wait for the clock, as perftest does to measure the processor.
func ForCasesAtOnce(t *testing.T, n int, cases []Case, test func(t *testing.T, d Device, argv []string)) {
	t.Helper()
	ForDevices(t, 0, func(t *testing.T, d Device) {
		ReserveCPUs(t)
		var running sync.WaitGroup
		defer running.Wait()
		slots := make(chan struct{}, n)
		for _, c := range cases {
			if d.Has(c.Needs) {
				slots <- struct{}{}
				running.Go(func() {
					defer func() { <-slots }()
					t.Run(c.Line, func(t *testing.T) { test(t, d, strings.Fields(c.Line)) })
				})
			}
		}
	})
}
