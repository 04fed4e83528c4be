//go:build linux && (libibverbs || interop)

package library_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// buildWithLibibverbs leaves the test programs of the library's packages in a folder, as NAME.test.
func buildWithLibibverbs(t *testing.T, folder string, packages ...string) {
	t.Helper()
	flags := []string{"test", "-c", "-trimpath", "-vet=off", "-tags", "libibverbs", "-o", folder + "/"}
	cmd := exec.Command("go", append(flags, packages...)...)
	cmd.Dir, cmd.Env = harness.Root(t), append(os.Environ(), "CGO_ENABLED=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building with libibverbs: %v\n%s", err, out)
	}
}
