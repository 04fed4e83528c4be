// Package verbstest runs emulated RDMA devices inside a test, as httptest runs a
// server. It needs no daemon, no privileges and no cgo.
//
//	a, b := verbstest.Pair(t) // two connected RC queue pairs
//
// Each [Fabric] has an emulator of its own, so tests may run in parallel. When
// the test ends, whatever it created on the fabric and left open is reported as
// a leak. If it has failed, the emulator's explanations are logged.
//
// It works on Linux, macOS and Windows. On Linux the emulator also listens on a
// socket, so that stock programs can reach it. Inside a [testing/synctest] bubble
// it runs on the bubble's time, and one seed gives the same packets, byte for byte.
package verbstest

import (
	"slices"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/verbs"
)

// Fabric is a set of devices that can reach each other. Its methods end the
// test on an error, so call them from the test's goroutine.
type Fabric struct {
	tb   testing.TB
	host verbs.Host
	// emulator and state are nil for a host that the fabric did not start.
	emulator emulator
	seed     uint64
	// state is a pointer, so that a Fabric stays comparable.
	state *state
}

type state struct {
	// runs and clients have one element for the whole fabric, and then one for each [Host].
	runs    []*core.Run
	clients []verbs.Host
	// expected holds the words of the findings that the test provokes on purpose.
	expected []string
	// cuts holds the rules of [Fabric.Cut] by their text.
	cuts map[string]*Fault
}

// NewFabric starts an emulator that lasts until the test ends. Each spec is a
// device as for "rxed run --device", such as "mlx4" or "rxe,name=rxe1,mtu=1024".
// With none, there are the default ones: rxe0, mlx4_0 and erdma_0. [Config] has more options.
func NewFabric(tb testing.TB, specs ...string) *Fabric {
	tb.Helper()
	return Config{Devices: specs}.NewFabric(tb)
}

// Attach returns a fabric of devices that already exist, such as the kernel's or those of a parent test.
func Attach(tb testing.TB, host verbs.Host) *Fabric { return &Fabric{tb: tb, host: host} }

// Host returns the source of the fabric's devices, for code that opens its own.
func (f *Fabric) Host() verbs.Host { return f.host }

// Status describes the devices with their counters, and the clients, QPs, listeners and fault rules, as
// "rxed status" does.
func (f *Fabric) Status() report.Status {
	f.tb.Helper()
	f.needEmulator("status reports")
	status, err := core.Status(f.emulator, true)
	f.check(err)
	return status
}

// Open opens a device, or the first if name is empty, until the test ends.
// Resources still open on it by then are leaks.
func (f *Fabric) Open(name string) *verbs.Device {
	f.tb.Helper()
	return f.open(name, new([]verbs.Resource))
}

// open does not count what is in *own at the end as leaked.
func (f *Fabric) open(name string, own *[]verbs.Resource) *verbs.Device {
	f.tb.Helper()
	device, err := f.host.Open(name)
	f.check(err)
	f.tb.Cleanup(func() {
		f.tb.Helper()
		for _, resource := range device.Resources() {
			if !slices.Contains(*own, resource) {
				f.tb.Errorf("verbstest: leak: %s of %s was never closed", resource, device)
			}
		}
		_ = device.Close() // always nil
	})
	return device
}

func (f *Fabric) check(err error) {
	if err != nil {
		f.tb.Helper()
		f.tb.Fatalf("verbstest: %v", err)
	}
}
