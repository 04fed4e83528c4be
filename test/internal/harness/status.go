//go:build linux

package harness

import (
	"encoding/json"
	"slices"
)

// Status is the part of "rxed status --json" that tests rely on. It is declared
// apart from the daemon's own type, so that renaming a field breaks a test.
type Status struct {
	Devices []struct {
		Name     string            `json:"name"`
		Counters map[string]uint64 `json:"counters"`
	} `json:"devices"`
	Clients   []json.RawMessage `json:"clients"`
	Listeners []listener        `json:"listeners"`
}

type listener struct {
	Port Port `json:"port"`
}

// Status runs "rxed status --json".
func (d *Daemon) Status() Status {
	d.t.Helper()
	var status Status
	must(d.t, json.Unmarshal([]byte(d.host.Rxed("status", "--json").Check().Stdout), &status))
	return status
}

// Counter returns one of a device's counters, which must exist.
func (d *Daemon) Counter(device, name string) uint64 {
	d.t.Helper()
	status := d.Status()
	for _, dev := range status.Devices {
		if value, ok := dev.Counters[name]; ok && dev.Name == device {
			return value
		}
	}
	d.t.Fatalf("%s has no counter %q: %+v", device, name, status.Devices)
	return 0
}

// MustHaveCarried requires that the device has sent and received, together, at
// least so many packets since the daemon started.
func (d *Daemon) MustHaveCarried(device string, packets uint64) {
	d.t.Helper()
	if got := d.Counter(device, "packets_sent") + d.Counter(device, "packets_received"); got < packets {
		d.t.Fatalf("%s carried %d packets, want at least %d", device, got, packets)
	}
}

// AwaitNoClients waits until the daemon has let go of every client.
func (d *Daemon) AwaitNoClients() {
	d.t.Helper()
	d.Await("all clients to be gone", func() bool { return len(d.Status().Clients) == 0 })
}

// Listening returns a [Pair.Ready] that waits for an rdma_cm listener on the port.
func (d *Daemon) Listening(port Port) func(server *Process) {
	return func(server *Process) {
		d.t.Helper()
		server.Await("rdma_cm port "+port.String(), func() bool {
			return slices.Contains(d.Status().Listeners, listener{port})
		})
	}
}

// PairCM is [Host.Pair] for a server that listens through rdma_cm, such as perftest with -R.
func (d *Daemon) PairCM(argv ...string) Pair {
	d.t.Helper()
	port := FreePort(d.t)
	server := d.host.Run(argv...).Args("-p", port.String())
	return Pair{Server: server, Client: server.Args("127.0.0.1"), Ready: d.Listening(port)}
}
