//go:build linux && apps

package apps

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func usedDC(h *harness.Host) bool {
	return h.Run("cat", "/sys/class/infiniband/mlx5_0/ports/1/hw_counters/rx_dct_connect").Check().Stdout != "0\n"
}

// UCX writes the rings of these transports itself.
func TestUCXOverMlx5(t *testing.T) {
	var cases []string
	for _, transport := range []string{"rc_mlx5", "ud_mlx5", "dc_mlx5"} {
		for _, test := range []string{"tag_lat", "tag_lat -E sleep", "tag_bw -s 65536", "tag_bw -s 4000 -E sleep"} {
			cases = append(cases, transport+" -t "+test)
		}
	}
	cases = append(cases, "rc_mlx5 -t ucp_fadd -s 8", "dc_mlx5 -t ucp_get -s 65536", "dc_mlx5 -t ucp_put_bw")
	for _, c := range cases {
		t.Run(harness.Mlx5.Name+"/"+c, func(t *testing.T) {
			h, daemon := newMachine(t)
			transport, test, _ := strings.Cut(c, " ")
			// The backslash keeps UCX from reading an alias into the name. RC makes its connections over UD.
			transports := `UCX_TLS=\` + transport
			if transport == "rc_mlx5" {
				transports += ",ud_mlx5:aux"
			}
			server, client := ucxPair(h, strings.Fields(test)...).With("--only", harness.Mlx5.Name).Env(transports).Check()
			mustNotWarn(t, server)
			mustNotWarn(t, client.MustMatch(`(?m)^\s*(Final:)?\s+200\s`))
			daemon.MustHaveCarried(harness.Mlx5.Name, 200)
			if used := usedDC(h); used != (transport == "dc_mlx5") {
				t.Errorf("DC was used: %v", used)
			}
		})
	}
}

func TestOpenMPIOverDC(t *testing.T) {
	t.Run(harness.Mlx5.Name, func(t *testing.T) {
		h, daemon := newMachine(t)
		job := mpirunOver(t, h, `UCX_TLS=\dc_mlx5,self`, "-np", "4", buildJob(h))
		checkJob(t, job.With("--only", harness.Mlx5.Name))
		daemon.MustHaveCarried(harness.Mlx5.Name, 4*ringPackets)
		if !usedDC(h) {
			t.Error("the job did not use DC")
		}
	})
}
