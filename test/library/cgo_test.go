//go:build linux && (libibverbs || interop)

package library_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// buildWithLibibverbs runs "go build" or "go test" so that it leaves its programs in a folder.
func buildWithLibibverbs(t *testing.T, tool, folder string, args ...string) {
	t.Helper()
	cmd := exec.Command("go", append([]string{tool, "-trimpath", "-tags", "libibverbs", "-o", folder + "/"}, args...)...)
	cmd.Dir, cmd.Env = harness.Root(t), append(os.Environ(), "CGO_ENABLED=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building with libibverbs: %v\n%s", err, out)
	}
}
