//go:build platforms

package platforms_test

import (
	"testing"

	"github.com/rxed-project/rxed/test/conformance"
	"github.com/rxed-project/rxed/test/internal/harness"
)

// This release of the suite asks the rdma command for each test's network interface.
func TestDebian13Conformance(t *testing.T) {
	// Skipping is no failure in this release, so a count must show that the tests have run.
	leastPassed := map[string]int{"rxe0": 105, "mlx4_0": 85, "mlx5_0": 140, "erdma_0": 35}
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		h, root := harness.New(t), debian(t, "amd64")
		h.Binary()
		suite := inDebian(t, h, "bin/rxed", "run", "--private").Args(harness.EveryModel...).
			Args("--only", d.Name, "--").Args(conformance.Prepare(t, h, root, d)...)
		harness.ReserveCPUs(t)
		if passed := conformance.Judge(t, h, root, d, suite.Result()); passed < leastPassed[d.Name] {
			t.Errorf("%d tests have passed, want at least %d", passed, leastPassed[d.Name])
		}
	})
}
