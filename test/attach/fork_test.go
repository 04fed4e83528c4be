package attach_test

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestForkedWorkersUseLibrdmacm(t *testing.T) {
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		h := harness.New(t)
		daemon := h.Serve()
		h.CompileC("testdata/workers.c", "-lrdmacm", "-ldl")
		r := h.Run("workers", "waits").With("--only", d.Name).Result().MustSucceed().
			MustContain("the parent is done", "the MR was made before the fork", "[inherited-context]")
		if got := strings.Count(r.Stdout, "a worker is done"); got != 3 {
			t.Errorf("%d of two children and a grandchild are done\n%v", got, r)
		}
		// The pipe makes the shell wait for the orphan.
		h.Run("sh", "-c", "workers leaves | cat").With("--only", d.Name).Result().MustContain("a worker is done")
		daemon.AwaitNoClients()
	})
}
