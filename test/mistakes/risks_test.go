//go:build linux

package mistakes

import (
	"slices"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestRisksAreNotedUnderStrictAndFailNothing(t *testing.T) {
	const infiniBand = "mlx4,mode=infiniband"
	risks := []struct {
		program, note string
		devices       []string
	}{
		{"deep_cq", "deeper than the 32767 that Linux's driver allows", []string{"rxe"}},
		{"crowded_group", "57 QPs are attached to one group", []string{"rxe"}},
		{"unicast_lid", "0x1 is not a multicast LID", []string{infiniBand}},
		{"controlled_qkey", "Linux wants CAP_NET_RAW", []string{"rxe", "mlx4", infiniBand}},
		{"ipv6_group", "ff0e::1 is an IPv6 group", []string{"rxe", "mlx4"}},
		{"low_port", "Linux wants CAP_NET_BIND_SERVICE", []string{"rxe", "mlx4", "erdma"}},
		{"connect_before_listen", "was requested before pid N listened there", []string{"rxe", "mlx4", "erdma"}},
	}
	t.Parallel()
	for _, spec := range []string{"rxe", "mlx4", infiniBand, "erdma"} {
		t.Run(spec, func(t *testing.T) {
			b := benchOn(t, harness.New(t), harness.DeviceOf(spec))
			b.CompileC("testdata/mistake.c", "testdata/risks.c", "-rdynamic")
			b.Serve("--device", spec)
			for _, risk := range risks {
				if slices.Contains(risk.devices, spec) {
					b.expect(b.wrong(risk.program).With("--strict").Result(), 0, "", risk.note)
					b.expect(b.wrong(risk.program).Result(), 0, "")
					b.expect(b.right(risk.program).With("--strict").Result(), 0, "")
				}
			}
		})
	}
}
