//go:build linux && libibverbs

package library_test

import (
	"path/filepath"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// TestLibibverbs runs the library's own tests through the stock providers.
func TestLibibverbs(t *testing.T) {
	built := t.TempDir()
	buildWithLibibverbs(t, "test", built, "-c", "-vet=off",
		"./verbs", "./verbs/cm", "./verbs/rdmanet", "./verbs/verbstest", "./verbs/internal/libibverbs")
	passes := func(t *testing.T, runFlags []string, program string, args ...string) harness.Result {
		t.Helper()
		h := harness.New(t)
		test := h.Run(h.Install(filepath.Join(built, program+".test")), "-test.v").Args(args...).With(runFlags...)
		return test.Result().MustSucceed()
	}

	// Each has a test that only it can run, so that none passes by leaving everything out.
	for spec, telltale := range map[string]string{
		"rxe":                         "TestBehaviour/atomic_write/",
		"mlx4":                        "TestBehaviour/the_device_makes_and_checks_checksums/",
		"mlx4,mode=infiniband,cqe=32": "TestBehaviour/XRC_reaches_the_SRQs_of_every_opener/",
		"mlx4,ports=2,gids=connectx":  "TestEachPortCarriesAndCountsItsOwnTraffic",
		"mlx5":                        "TestBehaviour/XRC_reaches_the_SRQs_of_every_opener/",
		"erdma":                       "TestBehaviour/fetch_and_add/",
		"erdma,mode=roce":             "TestBehaviour/a_drained_send_queue_holds_new_work_back/",
	} {
		t.Run(spec, func(t *testing.T) {
			t.Parallel()
			device := []string{"--device", spec}
			passes(t, device, "verbs").MustContain("--- PASS: "+telltale, "--- PASS: TestLibibverbsDescribes")
			passes(t, device, "cm").MustContain("--- PASS: TestConnection/default_host")
		})
	}
	for _, model := range []string{"rxe", "mlx4", "mlx5", "erdma"} {
		t.Run("streams on "+model, func(t *testing.T) {
			t.Parallel()
			passes(t, []string{"--device", model, "--require-traffic", "--fail-on", "error"}, "rdmanet",
				"-test.run", "TestConnOnOneHost", "-address", "127.0.0.1")
		})
	}
	t.Run("on a VLAN", func(t *testing.T) {
		t.Parallel()
		passes(t, []string{"--device", "mlx4,vlan=100"}, "verbs", "-vlan", "-test.run", "VLAN").
			MustContain("--- PASS: TestACompletionTellsItsVLAN")
	})
	t.Run("between models", func(t *testing.T) {
		t.Parallel()
		passes(t, nil, "verbs", "-test.run", "TestBehaviour//(rxe0-mlx4_0|mlx4_0-erdma_0|erdma_0-rxe0)").
			MustContain("--- PASS: TestBehaviour/read/erdma_0-rxe0")
	})
	t.Run("without rxed run", func(t *testing.T) {
		t.Parallel()
		h := harness.New(t)
		for _, program := range []string{"verbstest.test", "libibverbs.test"} {
			h.Command(h.Install(filepath.Join(built, program))).Result().MustSucceed()
		}
	})
}

func TestLibibverbsHearsThatTheDaemonWasKilled(t *testing.T) {
	built := t.TempDir()
	buildWithLibibverbs(t, "build", built, "./examples/pingpong")
	h := harness.New(t)
	hearsThatTheDaemonWasKilled(h, h.Install(filepath.Join(built, "pingpong")))
}
