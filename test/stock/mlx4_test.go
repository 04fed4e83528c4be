//go:build linux

package stock

import (
	"strconv"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const mlx4 = "mlx4_0"

func TestXSRQPingpongWithTwoClients(t *testing.T) {
	const iterations = 200
	for _, options := range []string{"-g 1", "-g 0 -e"} {
		t.Run(options, func(t *testing.T) {
			h := harness.New(t)
			daemon := h.Serve()
			pair := h.Pair(strings.Fields("ibv_xsrq_pingpong -n "+strconv.Itoa(iterations)+" "+options)...).With("--only", mlx4)
			pair.Server = pair.Server.Args("-c", "2")
			server, first := pair.Start()
			for _, end := range []*harness.Process{pair.Client.Start(), first, server} {
				end.Wait().MustSucceed().MustBeQuiet().MustContain("success")
			}
			daemon.MustHaveCarried(mlx4, 2*4*iterations)
		})
	}
}

// Programs for InfiniBand clusters address their peers by LID, and know nothing of GIDs.
func TestInfiniBandPort(t *testing.T) {
	serve := func(t *testing.T) (*harness.Host, *harness.Daemon) {
		h := harness.New(t)
		return h, h.Serve("--device", "mlx4,mode=infiniband", "--device", "mlx4,mode=infiniband,cqe=32")
	}
	t.Run("ibv_devinfo", func(t *testing.T) {
		h, _ := serve(t)
		h.Run("ibv_devinfo", "-d", "mlx4_1").Check().MustMatch(`link_layer:\s+InfiniBand`, `port_lid:\s+2`, `state:\s+PORT_ACTIVE`)
	})
	const iterations = 50
	for _, line := range []string{
		"ibv_rc_pingpong -c", "ibv_rc_pingpong -c -g 0", "ibv_uc_pingpong -c", "ibv_ud_pingpong -c -l 9", "ibv_ud_pingpong -c -g 0",
		"ibv_srq_pingpong -c -e", "ibv_xsrq_pingpong", "ib_write_bw -F",
	} {
		t.Run(line, func(t *testing.T) {
			h, daemon := serve(t)
			h.Pair(append(strings.Fields(line), "-n", strconv.Itoa(iterations))...).Devices(mlx4, "mlx4_1").Check()
			daemon.MustHaveCarried(mlx4, iterations)
			daemon.MustHaveCarried("mlx4_1", iterations)
		})
	}
	t.Run("qperf", func(t *testing.T) {
		h, daemon := serve(t)
		port := harness.FreePort(t)
		qperf := h.Run("qperf", "--listen_port", port.String())
		_, client := harness.Pair{
			Server: qperf,
			Client: qperf.Args("127.0.0.1", "--time", "1", "rc_lat", "ud_lat", "quit"),
			Ready:  harness.ListeningTCP(port),
		}.Results()
		client.MustSucceed().MustMatch(`rc_lat:\s+latency`, `ud_lat:\s+latency`)
		daemon.MustHaveCarried(mlx4, 8)
	})
}

func TestMlx4CountersInSysfs(t *testing.T) {
	const iterations, size = 100, 4096
	h := harness.New(t)
	h.Serve()
	h.Pair("ibv_rc_pingpong", "-g", "1", "-n", strconv.Itoa(iterations), "-s", strconv.Itoa(size)).With("--only", mlx4).Check()
	// Both ends use the one port. Data is counted in words of four bytes.
	for file, least := range map[string]int{
		"counters/port_xmit_data": 2 * iterations * size / 4, "counters/port_rcv_data": 2 * iterations * size / 4,
		"counters/unicast_rcv_packets": 2 * iterations * size / 1024, "hw_counters/sq_num_tree": 0,
	} {
		harness.Eventually(t, file+" to reach "+strconv.Itoa(least), func() bool {
			n, err := strconv.Atoi(strings.TrimSpace(h.Run("cat", "/sys/class/infiniband/"+mlx4+"/ports/1/"+file).Check().Stdout))
			return err == nil && n >= least && n <= 2*least
		})
	}
}
