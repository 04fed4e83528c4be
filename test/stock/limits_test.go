//go:build linux

package stock

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestAdvertisedLimits(t *testing.T) {
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		h := harness.New(t)
		h.Serve()
		limits := h.Run(h.CompileC("testdata/limits.c"),
			"max_qp_wr", "max_sge", "max_sge_rd", "max_inline_data", "max_cqe", "max_srq", "max_qp_rd_atom")
		if d.Name == mlx4 || d == harness.Mlx5 {
			// The others' longest message is the transport's, and takes too long here.
			limits = limits.Args("max_msg_sz")
		}
		limits.With("--only", d.Name).Result().MustSucceed()
	})
}
