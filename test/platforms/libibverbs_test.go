//go:build platforms

package platforms_test

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// TestLibibverbsOnDebian13 builds here and runs there, where the rxe provider can flush whatever the headers knew.
func TestLibibverbsOnDebian13(t *testing.T) {
	h := harness.NewIsolated(t)
	h.Binary()
	harness.InCheckout(t, "env", "CGO_ENABLED=1", "go", "test", "-c", "-trimpath", "-vet=off", "-tags", "libibverbs",
		"-o", h.Path("bin")+"/", "./verbs", "./verbs/cm")
	const script = `for model in rxe mlx4 erdma; do
		for tests in verbs cm; do bin/rxed run --device $model -- bin/$tests.test -test.v; done
	done`
	inDebian(t, h, "sh", "-ec", script).Result().MustSucceed().MustContain("--- PASS: TestBehaviour/flush/rxe0-rxe0")
}
