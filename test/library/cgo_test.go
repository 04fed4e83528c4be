//go:build linux && (libibverbs || interop)

package library_test

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// buildWithLibibverbs runs "go build" or "go test" so that it leaves its programs in a folder.
func buildWithLibibverbs(t *testing.T, tool, folder string, args ...string) {
	t.Helper()
	harness.InCheckout(t, append([]string{"env", "CGO_ENABLED=1", "go", tool, "-trimpath", "-tags", "libibverbs",
		"-o", folder + "/"}, args...)...)
}
