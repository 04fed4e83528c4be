//go:build linux

package harness

import (
	"slices"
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
	DC
	// ByDefault keeps a costly case, which tests no ring that others do not, to the default devices.
	ByDefault
)

// Device is the first device of a model.
type Device struct {
	Name, Model string
	Features    Feature
}

// Devices lists the default devices in their order.
var Devices = []Device{
	{"rxe0", "rxe", UC | UD | SRQ | Windows | AtomicWrite | ExtendedQP | OnDemandPaging | ByDefault},
	{"mlx4_0", "mlx4", UC | UD | SRQ | XRC | Windows | Timestamps | ByDefault},
	{"erdma_0", "erdma", ByDefault},
}

// Mlx5 is there only on request.
var Mlx5 = Device{"mlx5_0", "mlx5", UC | UD | SRQ | XRC | Windows | ExtendedQP | OnDemandPaging | Timestamps | DC}

// Models has a device of each model. The tests of stock programs, conformance, applications and abuse run on each.
var Models = slices.Concat(Devices, []Device{Mlx5})

// EveryModel holds the flags of a daemon that has them all.
var EveryModel = strings.Fields("--device rxe --device mlx4 --device erdma --device mlx5")

// DeviceNames returns the names of [Devices].
func DeviceNames() (names []string) {
	for _, d := range Devices {
		names = append(names, d.Name)
	}
	return names
}

// DeviceOf returns the first device that a specification such as "mlx4,ports=2" makes.
func DeviceOf(spec string) Device {
	model, _, _ := strings.Cut(spec, ",")
	return Models[slices.IndexFunc(Models, func(d Device) bool { return d.Model == model })]
}

// GID returns the index of the device's first IPv4 address, as RoCE v2.
func (d Device) GID() string {
	if d == Mlx5 {
		return "3"
	}
	return "1"
}

// deviceFlags returns what a daemon's flags lack for the device that a subtest is named after.
func deviceFlags(t testing.TB, flags []string) []string {
	if !slices.Contains(strings.Split(t.Name(), "/"), Mlx5.Name) || slices.Contains(flags, "--device") {
		return nil
	}
	return EveryModel
}

// Has reports whether the device has all of the features.
func (d Device) Has(features Feature) bool { return d.Features&features == features }

// ForDevices runs a subtest for each model that has the features. Its [Host.Serve] has that device.
func ForDevices(t *testing.T, needs Feature, test func(*testing.T, Device)) {
	t.Helper()
	for _, d := range Models {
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
