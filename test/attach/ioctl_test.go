package attach_test

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestIoctlsAreAnsweredAsByAKernel(t *testing.T) {
	h := harness.New(t)
	h.Serve()
	program := h.CompileC("testdata/ioctls.c", "testdata/loopback.c")
	for _, d := range harness.Devices {
		h.Run(program, "answers", d.Name).Result().MustSucceed().MustContain("ibv_advise_mr: the attribute 0x1 is missing")
		want := "no on-demand paging"
		if d.Has(harness.OnDemandPaging) {
			want = "prefetched"
		}
		h.Run(program, "advises", d.Name).Result().MustSucceed().MustContain(want)
	}
	h.Run(program, "only", "").Result().MustSucceed().MustContain("built for the ioctl interface alone", "[ioctl-only]")
}
