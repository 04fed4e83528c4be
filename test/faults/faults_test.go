//go:build linux

// Package faults runs stock programs under fault rules.
package faults

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func pingpong(h *harness.Host) harness.Pair {
	return h.Pair("ibv_rc_pingpong", "-g", "1", "-e", "-n", "20")
}

func TestCheckedTransfersSurviveEveryPacketFaultAtOnce(t *testing.T) {
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		h := harness.New(t)
		daemon := h.Serve()
		pair := h.Verifier("--events", "--rounds", "10", "--ack-timeout", "10").With("--only", d.Name)
		actions := []string{"drop", "duplicate", "reorder", "corrupt"}
		for _, action := range actions {
			pair.Client = pair.Client.With("--fault", action+"=5%")
		}
		pair.Client = pair.Client.With("--seed", "1")
		server, client := pair.Succeed()
		server.MustBeQuiet()
		for _, action := range actions {
			client.MustMatch(`fault rule "` + action + `=5%" fired \d+ times`)
		}
		for _, counter := range []string{"dropped_fault", "dropped_icrc", "duplicate_requests",
			"out_of_sequence_requests", "packets_retransmitted"} {
			if daemon.Counter(d.Name, counter) == 0 {
				t.Errorf("%s is 0", counter)
			}
		}
	})
}

func TestAPrintedSeedRepeatsARun(t *testing.T) {
	h := harness.New(t)
	h.Serve()
	// Nothing is resent on UC, so each run has the same packets.
	run := func(flags ...string) string {
		pair := h.Pair("ib_write_bw", "-F", "-c", "UC", "-s", "8", "-n", "5000")
		pair.Client = pair.Client.With("--fault", "drop=50%").With(flags...)
		_, client := pair.Succeed()
		return client.MustMatch(`fired \d+ times`).Stderr
	}
	first := run()
	advice := regexp.MustCompile(`rxed: to repeat these faults, add --seed (\d+).*\n`)
	seed := advice.FindStringSubmatch(first)
	if seed == nil {
		t.Fatalf("no seed in %q", first)
	}
	if want, again := advice.ReplaceAllString(first, ""), run("--seed", seed[1]); again != want {
		t.Errorf("the seed gave %q, and at first %q", again, want)
	}
}

func TestARunsRulesSpareOtherRuns(t *testing.T) {
	h := harness.New(t)
	daemon := h.Serve()
	other := h.Run("sh", "-c", "echo started; until rm done; do sleep 0.01; done 2>/dev/null").
		With("--fault", "drop", "--fault", "fail=alloc_pd").Start()
	other.AwaitOutput("started")
	pingpong(h).Check()
	h.WriteFile("done", nil)
	other.Wait().MustSucceed().MustContain(`"drop" never fired: nothing matched it`, `"fail=alloc_pd" never fired`)
	daemon.MustHaveCarried("rxe0", 80)
	h.Rxed("fault", "list").Check().MustContain("No fault rules.")
}

func TestStockProgramsMeetInjectedErrors(t *testing.T) {
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		h := harness.New(t)
		h.Serve()
		h.Run("ibv_rc_pingpong").With("--only", d.Name, "--fault", "fail=reg_mr").Result().
			MustFail().MustContain("Couldn't register MR", `the fault rule "fail=reg_mr" fired`)

		pair := pingpong(h).With("--only", d.Name)
		pair.Client = pair.Client.With("--fault", "complete=RETRY_EXC_ERR,nth=3")
		_, client := pair.Start()
		client.Wait().MustFail().MustContain("transport retry counter exceeded", "fired once")
	})
}

func TestRulesOfARunningDaemon(t *testing.T) {
	h := harness.New(t)
	h.Serve()
	ids := strings.Fields(h.Rxed("fault", "add", "port-down,device=mlx4_0", "duplicate,opcode=send,nth=1-3",
		"drop,opcode=atomic").Check().Stdout)
	h.Run("ibv_devinfo", "-d", "mlx4_0").Check().MustContain("PORT_DOWN")
	pingpong(h).Check()

	h.Rxed("fault", "list").Check().MustMatch(`(?m)^`+ids[1]+` +duplicate.* 3$`, `(?m)^`+ids[2]+` +drop.* never$`)
	var rules []struct {
		ID, Matched, Fired int
		Rule, Scope        string
	}
	listed := h.Rxed("fault", "list", "--json").Check()
	if err := json.Unmarshal([]byte(listed.Stdout), &rules); err != nil || len(rules) != 3 || rules[1].Fired != 3 ||
		rules[1].Matched < 40 || rules[1].Scope != "daemon" {
		t.Fatalf("got %+v, %v", rules, err)
	}

	h.Rxed("fault", "remove", ids[0], "99").Result().MustFail().MustContain("no fault rule 99")
	h.Rxed("fault", "remove", ids[0]).Check().MustContain("fired once")
	h.Run("ibv_devinfo", "-d", "mlx4_0").Check().MustContain("PORT_ACTIVE")
	h.Rxed("fault", "remove", "--all").Check().MustContain("fired 3 times", "never fired")
	h.Rxed("fault", "list").Check().MustContain("No fault rules.")
}

func TestBadRulesAreRefused(t *testing.T) {
	h := harness.New(t)
	h.Serve()
	h.Rxed("fault", "add", "drop", "drop,opcode=wirte").Result().MustFail().
		MustContain(`column 13: unknown opcode "wirte"; choose from send, write`)
	h.Rxed("fault", "list").Check().MustContain("No fault rules.")
	h.Run("true").With("--fault", "port-down").Result().MustExit(125).MustContain("add --private")
	h.Run("ibv_devinfo").With("--private", "--fault", "port-down").Result().MustContain("PORT_DOWN")
}

func TestCorrectProgramsPassWhenUnlucky(t *testing.T) {
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		h := harness.New(t)
		h.Serve("--fault", "unlucky")
		pingpong(h).With("--only", d.Name).Check()
		h.Verifier("--events", "--rounds", "3").With("--only", d.Name).Check()
		h.Rxed("fault", "list").Check().MustMatch(`(?m)unlucky.* \d+$`)
	})
}
