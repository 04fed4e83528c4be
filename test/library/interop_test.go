//go:build linux && interop

package library_test

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// TestLibraryOnKernelSoftRoCE runs the library's own tests in a guest, through /dev/infiniband.
func TestLibraryOnKernelSoftRoCE(t *testing.T) {
	root, share := harness.Root(t), t.TempDir()
	goTool(t, root, "test", "-c", "-o", share, "./verbs")
	goTool(t, root, "build", "-o", share, "./examples/pingpong")
	const script = `set -e
		./verbs.test -kernel -test.v -test.run '^Test' -test.skip '^TestVariants$'
		./pingpong -n 100 &
		until ss -Hltn 'sport = 18515' | grep -q .; do sleep 0.1; done
		ibv_rc_pingpong -g 1 -n 100 127.0.0.1
		wait $!`
	out := harness.InKernelGuest(t, share, script)
	passed := strings.Count(out, "--- PASS: TestBehaviour/")
	if passed == 0 || !strings.Contains(out, "100 round trips") {
		t.Fatalf("the guest printed:\n%s", out)
	}
	t.Logf("%d behaviours hold on the kernel", passed)
}

// TestLibibverbsOnKernelSoftRoCE runs them through libibverbs, and those of connections and streams too.
func TestLibibverbsOnKernelSoftRoCE(t *testing.T) {
	share := t.TempDir()
	buildWithLibibverbs(t, "test", share, "-c", "-vet=off", "./verbs", "./verbs/cm", "./verbs/rdmanet")
	const script = `set -e
		./cm.test -address 192.0.2.1 -test.v
		./rdmanet.test -address 192.0.2.1 -test.v -test.run TestConnOnOneHost
		./verbs.test -kernel -test.v`
	out := harness.InKernelGuest(t, share, script)
	passed := strings.Count(out, "--- PASS: TestBehaviour/")
	if passed == 0 {
		t.Fatalf("the guest printed:\n%s", out)
	}
	t.Logf("%d behaviours hold on the kernel", passed)
}
