package attach_test

import (
	"os"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestEveryWayToAPath(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	private(h, h.CompileC("testdata/paths.c")).With("--quiet").Check()
}

// withoutShim runs a script that, like a Go program, gets no help from the shim.
func withoutShim(h *harness.Host, script string) harness.Command {
	return h.Run("env", "-u", "LD_PRELOAD", "sh", "-ec", script).With("--mount-sysfs")
}

func TestMountedSysfs(t *testing.T) {
	t.Parallel()
	harness.NeedNamespaces(t)
	h := harness.New(t)
	h.Serve()
	const look = `cd /sys; ls class/infiniband; cat class/misc/rdma_cm/abi_version class/net/lo/ifindex
		cat module/ib_core/initstate; grep CapEff /proc/self/status; exit 7`
	r := withoutShim(h, look).With("--only", "rxe0,mlx4_0").Result().MustExit(7)
	r.MustPrint("mlx4_0\nrxe0\n4\n1\nlive\nCapEff:\t0000000000000000\n")

	classes, err := os.ReadDir("/sys/class")
	must(t, err)
	listed := withoutShim(h, "ls /sys/class").Result().MustSucceed()
	for _, class := range classes {
		if !strings.HasPrefix(class.Name(), "infiniband") {
			listed.MustContain(class.Name() + "\n")
		}
	}

	const await = `until grep -qv '^0$' /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts; do sleep 0.1; done`
	watcher := withoutShim(h, await).Start()
	h.Run(habits(h), "forks", "rxe0").With("--mount-sysfs").Result().MustSucceed()
	watcher.Wait().MustSucceed()
}

func TestMountedSysfsWithoutNamespaces(t *testing.T) {
	t.Parallel()
	harness.NeedNamespaces(t)
	h := harness.New(t)
	h.Binary()
	// The limit belongs to the test's own user namespace.
	const script = `echo 0 >/proc/sys/user/max_user_namespaces
		setpriv --bounding-set=-all rxed run --private --mount-sysfs echo ran`
	r := h.Command("unshare", "--map-root-user", "sh", "-ec", script).Result().MustExit(125)
	r.MustContain("--mount-sysfs: this user may not mount", "user.max_user_namespaces").MustPrint("")
}
