//go:build linux

package connections_test

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func pingpong(h *harness.Host, program string, args ...string) harness.Pair {
	return h.Pair(append([]string{program, "-n", "5"}, args...)...)
}

func TestSecondPort(t *testing.T) {
	h := harness.New(t)
	h.Serve("--device", "mlx4,ports=2", "--device", "mlx4,name=ib0,ports=2,mode=infiniband",
		"--fault", "port-down,port=1")
	h.Run("ibv_devinfo", "-d", "mlx4_0").Check().
		MustMatch(`(?s)phys_port_cnt:\s+2.*port:\s+1\s+state:\s+PORT_DOWN.*port:\s+2\s+state:\s+PORT_ACTIVE`)
	pingpong(h, "ibv_rc_pingpong", "-d", "mlx4_0", "-i", "2", "-g", "1").Check()
	pingpong(h, "ibv_ud_pingpong", "-d", "mlx4_0", "-i", "2", "-g", "0").Check()
	pingpong(h, "ibv_rc_pingpong", "-d", "ib0", "-i", "2").Check()

	h.Rxed("status").Check().
		MustMatch(`mlx4_0/1 +mlx4 +local +down +4096 +0 B +0 `, `mlx4_0/2 +mlx4 +local +active`, `\[1\] 127\.0\.0\.2`)
	h.Run("sh", "-c", "p=/sys/class/infiniband/mlx4_0/ports; grep . $p/*/state $p/*/counters/port_xmit_packets").
		Check().
		MustMatch(`1/state:1: DOWN`, `2/state:4: ACTIVE`, `1/\S+packets:0\n`, `2/\S+packets:[1-9]`)
}

func TestPortsFollowTheirOwnInterfaces(t *testing.T) {
	h := harness.NewIsolated(t)
	h.IP("link add eth0 type veth peer name eth1", "link add eth2 type veth peer name eth3",
		"link set eth0 up", "link set eth1 up", "link set eth2 up", "link set eth3 up")
	h.AddAddresses("eth0", "10.9.0.1/24")
	h.AddAddresses("eth2", "10.9.2.1/24")
	daemon := h.Serve("--device", "mlx4,ports=2,gids=connectx,link=udp:eth0,port2.link=udp:eth2")
	h.IP("link set eth1 down")
	h.AddAddresses("eth2", "10.9.2.2/24")
	var status harness.Result
	daemon.Await("the ports to follow", func() bool {
		status = h.Rxed("status").Check()
		return strings.Contains(status.Stdout, "10.9.2.2") && strings.Contains(status.Stdout, " down ")
	})
	status.MustMatch(`mlx4_0/1 +mlx4 +udp:eth0 +down`, `mlx4_0/2 +mlx4 +udp:eth2 +active`,
		`mlx4_0/1 .*\[3\] 10\.9\.0\.1`, `mlx4_0/2 .*\[3\] 10\.9\.2\.1 .* 10\.9\.2\.2\n`)
	pingpong(h, "ibv_rc_pingpong", "-i", "2", "-g", "3").Check()
}

func TestInfiniBandPortsInSysfs(t *testing.T) {
	harness.New(t).Run("sh", "-c", "cd /sys/class/infiniband/mlx4_0 && grep . hca_type ports/*/sm_lid ports/*/gids/0").
		With("--private", "--device", "mlx4,ports=2,mode=infiniband").Check().
		MustMatch(`hca_type:MT4103`, `2/sm_lid:0x1`, `2/gids/0:fe80:0000:0000:0000:02..:..ff:fe`)
}

func TestFailOver(t *testing.T) {
	h := harness.New(t)
	failover := h.Run(h.CompileC("testdata/failover.c")).
		With("--private", "--fault", "port-down,port=1,opcode=write,nth=4", "--fault", "timescale=10")
	for device, args := range map[string][]string{
		"mlx4,ports=2":                 {"127.0.0.1", "127.0.0.2"},
		"mlx4,ports=2,mode=infiniband": {"127.0.0.1", "127.0.0.2"},
		"mlx4,ports=2,gids=connectx,addr=192.0.2.1,port2.addr=192.0.2.1": {"192.0.2.1", "192.0.2.1", "bond"},
	} {
		failover.With("--device", device).Args(args...).Result().MustSucceed().
			MustContain("write 4: transport retry counter exceeded", "finished on port 2", "port 1 of mlx4_0 is down")
	}
}

func TestFailedDeviceIsRemovedFromItsIDs(t *testing.T) {
	h := harness.New(t)
	h.Run(h.CompileC("testdata/failover.c"), "127.0.0.1").With("--private", "--fault", "fatal,opcode=write,nth=2").
		Result().MustSucceed().MustContain("write 2: Work Request Flushed")
}

func TestConnectXGIDs(t *testing.T) {
	h := harness.NewIsolated(t)
	h.Serve("--device", "mlx4,gids=connectx")
	h.Run("ibv_devinfo", "-v").Check().MustMatch(`GID\[ +0\]:\s+fe80:\S+, RoCE v1`, `GID\[ +1\]:\s+fe80:\S+, RoCE v2`,
		`GID\[ +2\]:\s+\S+ffff:7f00:0001, RoCE v1`, `GID\[ +3\]:\s+::ffff:127\.0\.0\.1, RoCE v2`)
	pingpong(h, "ibv_rc_pingpong", "-g", "3").Check()
	pingpong(h, "ibv_ud_pingpong", "-g", "0").Check()

	v1 := pingpong(h, "ibv_rc_pingpong", "-g", "2")
	v1.Client = v1.Client.With("--pcap", h.Path("v1.pcap"))
	v1.Succeed()
	h.Command("tshark", "-r", "v1.pcap", "-Y", "infiniband.bth.opcode == 0", "-T", "fields", "-e", "eth.type",
		"-e", "infiniband.grh.nxthdr", "-e", "infiniband.grh.dgid").Check().MustContain("0x8915\t27\t::ffff:127.0.0.1")
}

func TestGIDsThatCannotWorkAreExplained(t *testing.T) {
	h := harness.NewIsolated(t)
	h.Serve("--device", "mlx4,gids=connectx", "--device", "rxe", "--fault", "timescale=10",
		"--device", "mlx4,name=a,gids=connectx,link=udp,addr=127.0.0.5",
		"--device", "mlx4,name=b,gids=connectx,link=udp,addr=127.0.0.6")
	pair := func(server, serverGID, client, clientGID string) harness.Pair {
		p := pingpong(h, "ibv_rc_pingpong").Devices(server, client)
		p.Server, p.Client = p.Server.Args("-g", serverGID), p.Client.Args("-g", clientGID)
		return p
	}
	pair("a", "3", "b", "3").Check()
	for want, p := range map[string]harness.Pair{
		"this QP's GID is RoCE v2, and that of QP":       pair("mlx4_0", "2", "mlx4_0", "3"),
		"port 1 of rxe0 takes only RoCE v2":              pair("rxe0", "1", "mlx4_0", "2"),
		"link=udp carries only RoCE v2":                  pair("a", "2", "b", "2"),
		"link-local address that link=udp does not have": pair("a", "1", "b", "1"),
	} {
		server, client := p.Start()
		client.Wait().MustFail().MustContain(want, "[gid-type]")
		server.Kill()
	}
}

func TestMovedGID(t *testing.T) {
	h := harness.New(t)
	h.Serve("--device", "mlx4,gids=connectx,addr=192.0.2.1")
	watcher := h.Run("stdbuf", "-oL", "ibv_asyncwatch").Start()
	watcher.AwaitOutput("async event FD")
	h.Rxed("fault", "add", "move-gid=3-7").Check()
	watcher.AwaitOutput("IBV_EVENT_GID_CHANGE (18), port 1")
	h.Run("ibv_devinfo", "-v").Check().MustMatch(`GID\[ +2\].*\n\s*GID\[ +7\]:\s+::ffff:192\.0\.2\.1, RoCE v2`)
	pingpong(h, "ibv_rc_pingpong", "-g", "7").Check()
	h.Rxed("fault", "remove", "--all").Check()
	h.Run("ibv_devinfo", "-v").Check().MustMatch(`GID\[ +3\]:\s+::ffff:192\.0\.2\.1, RoCE v2`)
	watcher.Kill()
}
