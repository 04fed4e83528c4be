//go:build interop

package attach_test

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// The guest's kernel has ib_core loaded, a real rxe0, and Yama.
func TestKernelWithRDMAAndYama(t *testing.T) {
	h := harness.New(t)
	h.Binary()
	habits(h)
	h.WriteFile("guest", []byte(`set -e
		cp -r /mnt/bin /run/bin; chmod -R a+rX /run/bin; cd /
		as_user="setpriv --reuid=65534 --regid=65534 --clear-groups env -i PATH=/run/bin:$PATH TMPDIR=/dev/shm"
		$as_user rxed serve --detach --device rxe,name=rxe_ours
		$as_user rxed run ibv_devinfo -l
		for scope in 1 2 3; do
			echo $scope >/proc/sys/kernel/yama/ptrace_scope
			$as_user rxed run habits forks rxe_ours
		done
		$as_user rxed doctor`))
	out := harness.InKernelGuest(t, h.Dir, "sh /mnt/guest")
	if strings.Count(out, "forks: done") != 3 {
		t.Fatalf("the guest printed:\n%s", out)
	}
	for _, want := range []string{"1 HCA found:\n\trxe_ours", "programs under rxed do not see rxe0", "ptrace_scope is 3"} {
		if !strings.Contains(out, want) {
			t.Errorf("the guest should have printed %q:\n%s", want, out)
		}
	}
}
