//go:build linux

package connections_test

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestRNICFollowsIWARP(t *testing.T) {
	h := harness.New(t)
	h.Serve("--device", "erdma")
	h.Run(h.CompileC("testdata/iwarp.c")).Result().MustSucceed().MustContain("an RNIC leaves this move to rdma_cm")
	h.Run("rping", "-c", "-a", "127.0.0.1").Result().MustFail().
		MustContain("RDMA_CM_EVENT_REJECTED, error -104", "nothing listens on that port")
	h.Run("ibv_devinfo", "-v").Check().MustMatch(`atomic_cap:\s+ATOMIC_HCA`, `max_pkeys:\s+0`, `pkey_tbl_len:\s+0`)
}
