//go:build linux

// Package abuse runs clients that die, stall, corrupt their own memory or take
// too much. Each must harm only itself, and leave nothing behind in the daemon.
package abuse

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// witness runs abuse while another client's checked traffic goes on, and then
// requires the daemon to be as it was.
func witness(t *testing.T, d harness.Device, abuse func(*harness.Host)) {
	t.Helper()
	h := harness.New(t)
	daemon := h.Serve()
	before := daemon.Holdings()
	bystander := h.Verifier("--events", "--max-size", "20000").With("--only", d.Name).Endless()
	abuse(h)
	server, client := bystander.Finish()
	server.MustBeQuiet()
	client.MustBeQuiet()
	daemon.AwaitHoldings(before)
}

func TestPeersOfDepartedClients(t *testing.T) {
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		for how, count := range map[string]int{"exit": 20, "exec": 20, "kill": 200} {
			t.Run(how, func(t *testing.T) {
				witness(t, d, func(h *harness.Host) {
					r := h.Run(h.CompileC("testdata/departures.c"), how, strconv.Itoa(count)).With("--only", d.Name).
						Result().MustSucceed().MustContain("peers failed as they should")
					for _, finding := range r.Findings() {
						if !strings.Contains(finding, "RETRY_EXC_ERR") {
							t.Errorf("a false alarm: %s", finding)
						}
					}
				})
			})
		}
	})
}

func TestStoppedClient(t *testing.T) {
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		witness(t, d, func(h *harness.Host) {
			traffic := h.Verifier("--events", "--timeout", "300").With("--only", d.Name).Endless()
			pid := traffic.Client.ProgramPid("verifier")
			signal := func(sig syscall.Signal) {
				if err := syscall.Kill(pid, sig); err != nil {
					t.Fatal(err)
				}
			}
			signal(syscall.SIGSTOP)
			h.Verifier("--events").With("--only", d.Name).Check()
			signal(syscall.SIGCONT)
			traffic.Finish()
		})
	})
}

func TestVandals(t *testing.T) {
	cases := []harness.Case{{Line: "deaf"}, {Line: "scribble"}, {Line: "truncate"}, {Line: "babble"}}
	harness.ForCases(t, cases, func(t *testing.T, d harness.Device, argv []string) {
		witness(t, d, func(h *harness.Host) {
			h.Run(h.CompileC("testdata/vandal.c"), argv[0]).With("--only", d.Name).Result().MustSucceed().MustMatch(`done; [1-9]\d* of`)
		})
	})
}

func TestLimitsAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ what, outcome, reason string }{
		{"contexts", "refused after 255: ", "a process may have 256 contexts"},
		{"pds", "refused after 65535: Cannot allocate memory", "ibv_alloc_pd: a process may have 65536 PDs"},
		{"channels", "refused after 8190: Too many open files", "a process may have 8192 event channels"},
		{"ring-memory", "refused after 31: Cannot allocate memory", "the limit of 8192 MiB for one process"},
		{"cq-depth", "refused after 0: Invalid argument", "cqe is 4194304, above the limit of 4194303 on rxe0"},
		{"qp-depth", "refused after 0: Invalid argument", "max_send_wr is 1048576, above the limit of 1048575 on rxe0"},
	} {
		t.Run(c.what, func(t *testing.T) {
			if c.what == "channels" {
				harness.NeedOpenFiles(t, 17000)
			}
			h := harness.New(t)
			daemon := h.Serve()
			before := daemon.Holdings()
			h.Run(h.CompileC("testdata/greedy.c"), c.what).Result().MustSucceed().MustContain(c.outcome, c.reason)
			daemon.AwaitHoldings(before)
		})
	}
}

func TestAnotherUserIsRefused(t *testing.T) {
	harness.NeedPrivilege(t)
	h := harness.New(t)
	daemon := h.Serve()
	// File modes keep other users from the socket. Root gets past those, to the daemon's own check.
	const refusal = "does not serve user 0"
	h.Rxed("status").Privileged().Result().MustFail().MustContain(refusal)
	h.Rxed("stop").Privileged().Result().MustFail().MustContain(refusal)
	h.Run("ibv_devinfo").Privileged().Result().MustFail().MustContain(refusal)
	environment := h.Rxed("env").Check().Stdout
	h.Command("sh", "-c", environment+"ibv_devinfo").Privileged().Result().MustFail().MustContain(refusal)
	h.Command("sh", "-c", environment+"ibv_devinfo").Check().MustContain("PORT_ACTIVE")
	daemon.AwaitNoClients()
}
