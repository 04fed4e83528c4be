package attach_test

import (
	"os"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func survives(h *harness.Host) string {
	return h.CompileC("testdata/survives.c", "testdata/loopback.c")
}

func TestShimSurvivesWhatAProgramDoesToItself(t *testing.T) {
	for _, what := range []string{"closefrom", "close_range", "dup2", "handler", "main-thread-ends"} {
		t.Run(what, func(t *testing.T) {
			h := harness.New(t)
			private(h, survives(h), what).Check().MustContain(what + ": done")
		})
	}
}

func TestDescriptorsClosedByRawCallsAreLeftAlone(t *testing.T) {
	h := harness.New(t)
	private(h, survives(h), "raw-close").Result().MustSucceed().MustContain("raw-close: done", "rxed's own descriptors")
}

func TestMemfdNoexec(t *testing.T) {
	harness.NeedPrivilege(t)
	const sysctl = "/proc/sys/vm/memfd_noexec"
	if _, err := os.Stat(sysctl); err != nil {
		return // Before Linux 6.3 there is nothing to go wrong.
	}
	h := harness.New(t)
	// The setting belongs to the PID namespace, and ends with it.
	script := `echo 2 >` + sysctl + ` && exec "$0" run --private "$1" plain`
	h.Command("unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, h.Binary(), survives(h)).
		Privileged().Check().MustContain("plain: done")
}
