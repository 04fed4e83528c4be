//go:build linux

package stock

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestMlx5OnInfiniBand(t *testing.T) {
	h := harness.New(t)
	daemon := h.Serve("--device", "mlx5,mode=infiniband,part=cx7", "--device", "mlx4,mode=infiniband")
	h.Run("ibv_devinfo", "-d", "mlx5_0").Check().MustMatch(`link_layer:\s+InfiniBand`, `vendor_part_id:\s+4129`)
	for _, line := range []string{"ibv_rc_pingpong -c", "ibv_ud_pingpong -c -e", "ibv_xsrq_pingpong"} {
		h.Pair(strings.Fields(line+" -n 50")...).Devices("mlx5_0", mlx4).Check()
	}
	perftest(h, "ib_send_lat", "-c", "DC").With("--only", "mlx5_0").Check()
	daemon.MustHaveCarried("mlx5_0", 300)
}

func TestMlx5CountsRequestsInSysfs(t *testing.T) {
	h := harness.New(t)
	h.Serve("--device", "mlx5")
	h.Run(h.CompileC("testdata/mlx5.c", "-lmlx5", "-ldl"), "handmade_requests").With("--pin").Check()
	h.Run("sh", "-c", "cd /sys/class/infiniband/mlx5_0/ports/1/hw_counters && grep . rx_*").Check().
		MustContain("rx_write_requests:400\n", "rx_read_requests:0\n")
}
