//go:build linux && interop

package pinning

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// Both run in one guest, so that only the device differs.
func TestSameResultsAsKernelSoftRoCE(t *testing.T) {
	h := harness.New(t)
	h.Binary()
	compile(h)
	h.WriteFile("probes", []byte(`for settings in alone threaded; do probe rxe0 $settings `+
		strings.Join(asOnLinux(), " ")+`; done
		probe rxe0 fork-init forking_with_fork_support contents overlapping stale_key`))
	h.WriteFile("guest", []byte(`set -e
		cp -r /mnt/bin /run/bin; export PATH=/run/bin:$PATH TMPDIR=/dev/shm
		sh /mnt/probes >/mnt/kernel 2>&1
		rxed run --private --pin --require-traffic sh /mnt/probes >/mnt/pinned 2>&1`))
	script := harness.Root(t) + "/scripts/kernel-rxe-vm"
	out, err := exec.Command(script, "--timeout", "900", "--share", h.Dir, "sh", "/mnt/guest").CombinedOutput()
	if err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	kernel, pinned := string(h.ReadFile("kernel")), string(h.ReadFile("pinned"))
	if kernel != pinned || strings.Count(kernel, ": ok\n") != 2*len(asOnLinux())+4 {
		t.Errorf("on the kernel:\n%s\nwith --pin:\n%s", kernel, pinned)
	}
}
