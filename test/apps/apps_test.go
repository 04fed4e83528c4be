//go:build linux && apps

// Package apps runs real middleware, unmodified and with no settings beyond the
// choice of transport. The device's counters show that the traffic crossed it.
package apps

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const address = "10.9.0.1"

// newMachine returns a host with an Ethernet interface, since libfabric ignores loopback.
func newMachine(t *testing.T) (*harness.Host, *harness.Daemon) {
	t.Helper()
	h := harness.NewIsolated(t)
	harness.Join(h, harness.NewIsolated(t), "eth0", 1500)
	h.AddAddresses("eth0", address+"/24")
	return h, h.Serve()
}

func fabricPair(t *testing.T, h *harness.Host, argv []string) harness.Pair {
	port := harness.FreePort(t)
	end := h.Run("fi_pingpong", "-c", "-I", "50").Args(argv...)
	return harness.Pair{
		Server: end.Args("-B", port.String()),
		Client: end.Args("-P", port.String(), address),
		Ready:  harness.ListeningTCP(port),
	}
}

func TestLibfabric(t *testing.T) {
	cases := []harness.Case{
		{Line: "-p verbs -e msg -S 65536"},
		{Line: "-p verbs;ofi_rxm -e rdm -S 64"},
		{Line: "-p verbs;ofi_rxm -e rdm -S 1048576"},
		{Line: "-p verbs -e dgram -S 512", Needs: harness.UD},
	}
	harness.ForCases(t, cases, func(t *testing.T, d harness.Device, argv []string) {
		h, daemon := newMachine(t)
		_, client := fabricPair(t, h, argv).With("--only", d.Name).Check()
		client.MustMatch(`(?m)^\S+\s+50\s+=50\s`)
		daemon.MustHaveCarried(d.Name, 200)
	})
}

func ucxPair(h *harness.Host, test ...string) harness.Pair {
	pair := h.Pair("ucx_perftest")
	pair.Client = pair.Client.Args("-n", "200", "-w", "10", "-f").Args(test...)
	return pair
}

// ucxTransports keeps UCX from shared memory and TCP, which it would use within one machine.
const ucxTransports = "UCX_TLS=rc_verbs,ud_verbs,self"

// ucxNeeds is what UCX asks of a device before it will use it.
const ucxNeeds = harness.SRQ | harness.UD

func TestUCX(t *testing.T) {
	cases := []harness.Case{
		{Line: "-x rc_verbs -t am_lat", Needs: ucxNeeds},
		{Line: "-x rc_verbs -t put_bw -D zcopy -s 65536", Needs: ucxNeeds},
		{Line: "-x rc_verbs -t fadd -s 8", Needs: ucxNeeds},
		{Line: "-x ud_verbs -t am_lat", Needs: ucxNeeds},
		{Line: "-t tag_bw -s 65536", Needs: ucxNeeds},
	}
	harness.ForCases(t, cases, func(t *testing.T, d harness.Device, argv []string) {
		h, daemon := newMachine(t)
		if argv[0] == "-x" {
			argv = append(argv, "-d", d.Name+":1")
		}
		server, client := ucxPair(h, argv...).With("--only", d.Name).Env(ucxTransports).Check()
		mustNotWarn(t, server)
		mustNotWarn(t, client.MustMatch(`(?m)^\s*(Final:)?\s+200\s`))
		daemon.MustHaveCarried(d.Name, 400)
	})
}

func mustNotWarn(t *testing.T, r harness.Result) {
	t.Helper()
	out := r.Output()
	if strings.Contains(out, "UCX  WARN") || strings.Contains(out, "UCX  ERROR") || strings.Contains(out, "WARNING") {
		t.Errorf("the middleware complained:\n%v", r)
	}
}

func TestFio(t *testing.T) {
	const blocks = 64
	// A fio that receives must post more buffers than its peer can fill at once.
	cases := []harness.Case{
		{Line: "--verb=write --iodepth=4"}, {Line: "--verb=read --iodepth=4"}, {Line: "--verb=send --iodepth=1"},
	}
	harness.ForCases(t, cases, func(t *testing.T, d harness.Device, argv []string) {
		h, daemon := newMachine(t)
		port := harness.FreePort(t)
		end := h.Run("fio", "--name=job", "--ioengine=rdma", "--port="+port.String(), "--bs=64k", "--size=4m").
			With("--only", d.Name)
		server, client := harness.Pair{
			Server: end.Args("--rw=read", "--iodepth=128"),
			Client: end.Args("--rw=write", "--hostname="+address).Args(argv...),
			Ready:  daemon.Listening(port),
		}.Succeed()
		client.MustContain("err= 0", "io=4096KiB")
		for _, finding := range append(server.Findings(), client.Findings()...) {
			// These are true: fio takes its objects down in the wrong order, and ignores the errors.
			if !strings.Contains(finding, "is still in use by") {
				t.Errorf("a false alarm: %s", finding)
			}
		}
		daemon.MustHaveCarried(d.Name, 2*blocks*16)
	})
}

func TestAllDevicesVisible(t *testing.T) {
	for name, run := range map[string]func(*testing.T, *harness.Host){
		"libfabric": func(t *testing.T, h *harness.Host) {
			fabricPair(t, h, []string{"-p", "verbs;ofi_rxm", "-e", "rdm", "-S", "4096"}).Check()
		},
		"UCX": func(t *testing.T, h *harness.Host) {
			_, client := ucxPair(h, "-t", "tag_bw", "-s", "65536").Env(ucxTransports).Check()
			mustNotWarn(t, client)
		},
		"Open MPI": func(t *testing.T, h *harness.Host) { checkJob(t, mpirun(t, h, "-np", "4", buildJob(h))) },
	} {
		t.Run(name, func(t *testing.T) {
			h, daemon := newMachine(t)
			run(t, h)
			var packets uint64
			for _, d := range harness.Devices {
				packets += daemon.Counter(d.Name, "packets_sent")
			}
			if packets < 100 {
				t.Errorf("the devices sent %d packets in all", packets)
			}
		})
	}
}
