//go:build linux && conformance

package conformance

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestPyverbs(t *testing.T) {
	harness.NeedNamespaces(t)
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		h := harness.New(t)
		daemon := h.Serve()
		suite := h.Run("unshare", "--map-root-user").Args(Prepare(t, h, "/", d)...)
		harness.ReserveCPUs(t)
		// The suite makes mistakes on purpose, so rxed has things to say.
		Judge(t, h, "/", d, suite.With("--only", d.Name).Timeout(10*time.Minute).Result())
		daemon.MustHaveCarried(d.Name, 100)
		daemon.AwaitNoClients()
	})
}
