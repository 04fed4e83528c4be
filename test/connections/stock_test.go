//go:build linux

// Package connections_test runs programs that connect through librdmacm.
package connections_test

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// station is a daemon with one device of each kind.
type station struct {
	*harness.Host
	daemon *harness.Daemon
}

var (
	datagramDevices = []string{"rxe0", "mlx4_0", "mlx5_0", "ib0"}
	allDevices      = []string{"rxe0", "mlx4_0", "mlx5_0", "ib0", "erdma_0"}
)

func serve(h *harness.Host) station {
	return station{h, h.Serve("--device", "rxe", "--device", "mlx4", "--device", "erdma", "--device",
		"mlx4,name=ib0,mode=infiniband", "--device", "mlx5")}
}

// pair gives both commands "-p PORT".
func (s station) pair(t *testing.T, server, client harness.Command) harness.Pair {
	port := harness.FreePort(t)
	return harness.Pair{
		Server: server.Args("-p", port.String()), Client: client.Args("-p", port.String()),
		Ready: s.daemon.Listening(port),
	}
}

// onEach runs a test for each device, with both ends on it.
func onEach(t *testing.T, devices []string, test func(t *testing.T, s station, device string)) {
	for _, device := range devices {
		t.Run(device, func(t *testing.T) {
			s := serve(harness.New(t))
			test(t, s, device)
			s.daemon.MustHaveCarried(device, 4)
		})
	}
}

func (s station) rping(t *testing.T, listen, connect string, more ...string) harness.Pair {
	rping := s.Run("rping", "-C", "20", "-S", "5000", "-V").Args(more...)
	return s.pair(t, rping.Args("-s", "-a", listen), rping.Args("-c", "-v", "-a", connect))
}

func checkRping(pair harness.Pair) {
	_, client := pair.Check()
	client.MustContain("rdma-ping-19: ")
}

func TestRping(t *testing.T) {
	onEach(t, allDevices, func(t *testing.T, s station, device string) {
		checkRping(s.rping(t, "127.0.0.1", "127.0.0.1").With("--only", device))
		checkRping(s.rping(t, "0.0.0.0", "127.0.0.1", "-q").With("--only", device))
	})
}

func TestRpingOverEachAddress(t *testing.T) {
	h := harness.NewIsolated(t)
	h.IP("link add eth0 type veth peer name eth1", "link set eth0 up", "link set eth1 up")
	h.AddAddresses("eth0", "10.9.0.1/24", "fd00:9::1/64")
	s := serve(h)
	for _, address := range []string{"127.0.0.1", "127.0.1.1", "::1", "10.9.0.1", "fd00:9::1"} {
		checkRping(s.rping(t, address, address))
	}
	checkRping(s.rping(t, "::", "10.9.0.1"))
}

func TestRpingBetweenModels(t *testing.T) {
	s := serve(harness.New(t))
	for _, ends := range [][2]string{{"rxe0", "mlx4_0"}, {"mlx4_0", "erdma_0"}, {"erdma_0", "mlx5_0"}, {"mlx5_0", "rxe0"}} {
		pair := s.rping(t, "127.0.0.1", "127.0.0.1")
		pair.Server, pair.Client = pair.Server.With("--only", ends[0]), pair.Client.With("--only", ends[1])
		checkRping(pair)
	}
}

func TestUcmatose(t *testing.T) {
	onEach(t, allDevices, func(t *testing.T, s station, device string) {
		ucmatose := s.Run("ucmatose", "-c", "4", "-m", "-t", "32").With("--only", device)
		server, client := s.pair(t, ucmatose, ucmatose.Args("-s", "127.0.0.1")).Check()
		server.MustContain("data transfers complete", "return status 0")
		client.MustContain("data transfers complete", "return status 0")
	})
}

func TestUcmatoseByGID(t *testing.T) {
	s := serve(harness.New(t))
	ucmatose := s.Run("ucmatose", "-f", "gid")
	_, client := s.pair(t, ucmatose.Args("-b", "::ffff:127.0.0.1"), ucmatose.Args("-s", "::ffff:127.0.0.1")).Check()
	client.MustContain("data transfers complete")
}

func TestUdaddy(t *testing.T) {
	onEach(t, datagramDevices, func(t *testing.T, s station, device string) {
		udaddy := s.Run("udaddy", "-c", "2").With("--only", device)
		server, client := harness.Pair{
			Server: udaddy, Client: udaddy.Args("-s", "127.0.0.1"), Ready: s.daemon.Listening(7174),
		}.Check()
		server.MustContain("data transfers complete")
		client.MustContain("data transfers complete")
	})
}

func TestMckey(t *testing.T) {
	onEach(t, datagramDevices, func(t *testing.T, s station, device string) {
		mckey := s.Run("stdbuf", "-oL", "mckey", "-m", "239.1.2.3", "-b", "127.0.0.1").With("--only", device)
		t.Parallel() // mckey sleeps for three seconds after it has joined.
		receiver := mckey.Start()
		receiver.AwaitOutput("joined dgid")
		mckey.Args("-s", "-o").Check()
		receiver.Wait().MustSucceed().MustBeQuiet().MustContain("data transfers complete")
	})
}

func TestSynchronousExamples(t *testing.T) {
	onEach(t, allDevices, func(t *testing.T, s station, device string) {
		server, client := s.pair(t, s.Run("rdma_server"), s.Run("rdma_client")).With("--only", device).Check()
		server.MustContain("rdma_server: end 0")
		client.MustContain("rdma_client: end 0")
	})
}

func TestXRCExamples(t *testing.T) {
	onEach(t, []string{"mlx4_0"}, func(t *testing.T, s station, device string) {
		server, client := s.pair(t, s.Run("rdma_xserver", "-c", "x"), s.Run("rdma_xclient", "-c", "x")).
			With("--only", device).Check()
		server.MustContain("end 0")
		client.MustContain("end 0")
	})
}

func TestRstream(t *testing.T) {
	onEach(t, allDevices, func(t *testing.T, s station, device string) {
		rstream := s.Run("rstream", "-T", "v", "-S", "70000", "-C", "5", "-I", "4").With("--only", device)
		_, client := s.pair(t, rstream, rstream.Args("-s", "127.0.0.1")).Check()
		client.MustMatch(`custom +68k +5 +4 `)
	})
}

func TestRcopy(t *testing.T) {
	onEach(t, []string{"rxe0", "erdma_0"}, func(t *testing.T, s station, device string) {
		data := make([]byte, 3<<20+17)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		port := harness.FreePort(t)
		server := s.Run("stdbuf", "-oL", "rcopy", "-p", port.String()).With("--only", device).Start()
		s.daemon.Listening(port)(server)
		s.Run("rcopy", s.WriteFile("original", data), "127.0.0.1:"+s.Path("copy"), "-p", port.String()).
			With("--only", device).Check()
		server.AwaitOutput("done")
		if !bytes.Equal(s.ReadFile("copy"), data) {
			t.Error("the copy differs")
		}
	})
}

func TestPerftest(t *testing.T) {
	var cases []harness.Case
	for _, operation := range []string{"send", "write", "read", "atomic"} {
		cases = append(cases, harness.Case{Line: "ib_" + operation + "_bw"},
			harness.Case{Line: "ib_" + operation + "_lat", Needs: harness.ByDefault})
	}
	harness.ForCasesAtOnce(t, 4, cases, func(t *testing.T, d harness.Device, argv []string) {
		daemon := harness.New(t).Serve()
		_, client := daemon.PairCM(append(argv, "-R", "-F", "-n", "20")...).With("--only", d.Name).Check()
		client.MustMatch(`rdma_cm QPs\s*: ON`, `\n *\d+ +20 +\d`)
		daemon.MustHaveCarried(d.Name, 40)
	})
}

func TestPerftestOnInfiniBand(t *testing.T) {
	onEach(t, []string{"ib0"}, func(_ *testing.T, s station, device string) {
		s.daemon.PairCM("ib_send_bw", "-R", "-F", "-n", "20").With("--only", device).Check()
	})
}

func TestQperf(t *testing.T) {
	s := serve(harness.New(t))
	harness.ReserveCPUs(t)
	port := harness.FreePort(t)
	qperf := s.Run("qperf", "-lp", port.String())
	server := qperf.Start()
	server.AwaitTCP(port)
	client := qperf.Args("127.0.0.1", "-t", "1", "-cm1", "rc_lat", "rc_rdma_write_bw", "quit").Result().MustSucceed()
	client.MustMatch(`latency += +\d`, `bw += +\d`)
	for _, finding := range append(client.Findings(), server.Wait().Findings()...) {
		// qperf does free its PD before its MR.
		if !strings.Contains(finding, "the PD is still in use by 1 MR") {
			t.Error(finding)
		}
	}
}

func TestGoExample(t *testing.T) {
	onEach(t, allDevices, func(t *testing.T, s station, device string) {
		example := s.Run(s.BuildGo("examples/rdmacm")).With("--only", device)
		port := harness.FreePort(t)
		ready, address := s.daemon.Listening(port), "127.0.0.1:"+port.String()

		server, client := harness.Pair{
			Server: example.Args("-listen", address), Client: s.Run("rdma_client", "-p", port.String()).
				With("--only", device), Ready: ready,
		}.Check()
		server.MustContain("received 16 bytes from 127.0.0.1:")
		client.MustContain("rdma_client: end 0")

		server, client = harness.Pair{
			Server: s.Run("rdma_server", "-p", port.String()).With("--only", device), Client: example.Args(address),
			Ready: ready,
		}.Check()
		server.MustContain("rdma_server: end 0")
		client.MustContain("received 16 bytes from " + address)
	})
}
