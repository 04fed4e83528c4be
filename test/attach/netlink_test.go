package attach_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// rdmaRow has the fields of the rdma command's JSON that the tests look at.
type rdmaRow struct {
	Device                 string `json:"ifname"`
	PID, Users             int
	PDN, CtxN, LQPN, MRLen json.RawMessage
	State, Type            string
	Source                 string `json:"src-addr"`
	SentPackets            uint64 `json:"sent_pkts"`
}

func rdmaRows(t *testing.T, h *harness.Host, words string) (rows []rdmaRow) {
	t.Helper()
	must(t, json.Unmarshal([]byte(h.Run("rdma", "-j").Args(strings.Fields(words)...).Check().Stdout), &rows))
	return rows
}

func TestLibibverbsFindsDevicesByNetlink(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	program := h.CompileC("testdata/discovery.c")
	daemon := h.Serve()
	const unneeded = "fork support is unneeded\n"
	h.Run(program).Check().MustPrint("rxe0 0\nmlx4_0 1\nerdma_0 2\n" + unneeded)
	h.Run(program).With("--only", "erdma_0,rxe0").Check().MustPrint("rxe0 0\nerdma_0 2\n" + unneeded)
	// Outside a run there is no token, and only the sysfs tree says what is hidden.
	attached := h.Command("sh", "-c", `eval "$(rxed env --only mlx4_0)"; "$0"; RXED_SOCKET=/nowhere "$0"`, program)
	attached.Check().MustPrint("mlx4_0 1\n" + unneeded + "mlx4_0 -1\n")
	daemon.AwaitNoClients()
}

func TestRdmaShowsDevices(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Run("sh", "-ec", "rdma dev; rdma link; rdma system; rdma system set netns shared; rdma statistic qp mode").
		With("--private", "--device", "mlx4,ports=2", "--device", "mlx4,mode=infiniband", "--device", "erdma",
			"--fault", "port-down,device=mlx4_0,port=2").Result().MustSucceed().
		MustMatch(`0: mlx4_0: node_type ca fw 2.42.5000 .*node_guid 02`, `2: erdma_0: node_type rnic`).
		MustContain("link mlx4_0/1 state ACTIVE physical_state LINK_UP netdev lo", "link mlx4_0/2 state DOWN",
			"link mlx4_1/1 subnet_prefix fe80:0000:0000:0000 lid 3 sm_lid 1 lmc 0 state ACTIVE",
			"netns shared", "copy-on-fork on", "link erdma_0/1 mode qp auto off")
}

func TestRdmaShowsObjects(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	daemon := h.Serve()
	port := harness.FreePort(t)
	server := h.Run("ibv_srq_pingpong", "-d", "mlx4_0", "-g", "1", "-q", "2", "-s", "1000", "-p", port.String()).Start()
	server.AwaitTCP(port)
	listener := h.Run("rping", "-s", "-a", "127.0.0.1", "-p", "7471").With("--only", "rxe0").Start()
	daemon.Listening(7471)(listener)
	pid := server.ProgramPid("ibv_srq_pingpong")

	one := func(words string) rdmaRow {
		rows := rdmaRows(t, h, fmt.Sprintf("resource show %s pid %d", words, pid))
		if len(rows) != 1 || rows[0].Device != "mlx4_0" {
			t.Fatalf("%s: want one on mlx4_0, got %+v", words, rows)
		}
		return rows[0]
	}
	context, pd, cq, mr, srq := one("ctx"), one("pd"), one("cq"), one("mr"), one("srq")
	qps := rdmaRows(t, h, "resource show qp link mlx4_0/1")
	if len(qps) != 2 {
		t.Fatalf("the QPs are %+v", qps)
	}
	got := fmt.Sprintf("%s %s %d %d, %s %s, %s %s, %s %s %s %d", pd.CtxN, cq.CtxN, pd.Users, cq.Users, mr.PDN, mr.MRLen,
		srq.PDN, srq.LQPN, qps[1].PDN, qps[1].Type, qps[1].State, qps[1].PID)
	want := fmt.Sprintf(`%[1]s %[1]s 4 2, %[2]s 1000, %[2]s ["%s","%s"], %[2]s RC INIT %[5]d`,
		context.CtxN, pd.PDN, qps[0].LQPN, qps[1].LQPN, pid)
	if got != want {
		t.Errorf("the objects say %s, want %s", got, want)
	}
	ids := rdmaRows(t, h, "resource show cm_id")
	if len(ids) != 1 || ids[0].State+ids[0].Source != "LISTEN127.0.0.1:7471" {
		t.Errorf("the ids are %+v", ids)
	}
	h.Run("rdma", "resource").Check().MustContain("mlx4_0: pd 1 cq 1 qp 2 cm_id 0 mr 1 ctx 1 srq 1", "erdma_0: pd 0")
	h.Run("rdma", "resource", "show", "qp").With("--only", "rxe0").Check().MustPrint("")

	h.Run("rping", "-c", "-a", "127.0.0.1", "-p", "7471", "-C", "3").With("--only", "rxe0").Result().MustSucceed()
	listener.Wait()
	sent := daemon.Counter("rxe0", "packets_sent")
	if rows := rdmaRows(t, h, "statistic show link rxe0/1"); sent == 0 || rows[0].SentPackets < sent {
		t.Errorf("the statistics are %+v after %d packets", rows, sent)
	}
}

func TestRdmaShowsAGuestOnlyItsOwn(t *testing.T) {
	t.Parallel()
	harness.NeedPrivilege(t)
	h := harness.New(t)
	const script = `mkfifo started; guest="setpriv --reuid $0 --regid $0 --clear-groups"
		stdbuf -oL ibv_asyncwatch >started & read _ <started; own=$!
		$guest stdbuf -oL ibv_asyncwatch >started & read _ <started
		rdma resource show ctx | wc -l; $guest rdma resource show ctx | grep -c "pid $! "
		$guest rdma resource show rxe0; $guest rdma link delete rxe0; kill $own $!`
	guest := strconv.Itoa(harness.UID())
	h.Run("sh", "-c", script, guest).With("--allow-user", guest).Env("XDG_RUNTIME_DIR", "TMPDIR").Privileged().Result().
		MustSucceed().MustContain("2\n1\n", "ctx 1 ", "only root and the daemon's own user")
}

func TestRdmaAddsAndDeletesLinks(t *testing.T) {
	t.Parallel()
	h := harness.NewIsolated(t)
	h.IP("link add eth7 type veth peer name other")
	h.AddAddresses("eth7", "192.0.2.1/24")
	daemon := h.Serve()
	rdma := func(words string) harness.Command { return h.Run("rdma").Args(strings.Fields(words)...) }
	rdma("link add soft type rxe netdev eth8").Result().MustFail().MustContain(`no interface "eth8"`)
	rdma("link add soft type rxe netdev eth7").With("--only", "rxe0").Result().MustFail().MustContain("--only")
	rdma("link add soft type rxe netdev eth7").Check()
	rdma("link add second type rxe netdev eth7").Result().MustFail().MustContain("has the device soft already")
	rdma("link").Check().MustContain("link soft/1 state ACTIVE physical_state LINK_UP netdev eth7")

	listener := h.Run("rping", "-s", "-a", "192.0.2.1", "-p", "7471").With("--only", "soft").Start()
	daemon.Listening(7471)(listener)
	h.Run("rping", "-c", "-V", "-C", "3", "-a", "192.0.2.1", "-p", "7471").With("--only", "soft").Result().MustSucceed()
	daemon.MustHaveCarried("soft", 10)

	watcher := h.Run("stdbuf", "-oL", "ibv_asyncwatch", "-d", "soft").Start()
	watcher.AwaitOutput("async event FD")
	gids := h.Run("ibv_devinfo", "-v", "-d", "soft")
	h.AddAddresses("eth7", "198.51.100.1/24")
	watcher.AwaitOutput("IBV_EVENT_GID_CHANGE")
	gids.Check().MustMatch(`1\]:\s+::ffff:192.0.2.1`, `2\]:\s+::ffff:198.51.100.1`)
	h.IP("addr del 192.0.2.1/24 dev eth7")
	harness.Eventually(t, "the GID to go", func() bool { return !strings.Contains(gids.Check().Stdout, "192.0.2.1") })
	gids.Check().MustMatch(`2\]:\s+::ffff:198.51.100.1`)

	listener = h.Run("rping", "-s", "-a", "198.51.100.1", "-p", "7472").With("--only", "soft").Start()
	daemon.Listening(7472)(listener)
	rdma("link delete soft").Check()
	listener.AwaitOutput("device removal")
	watcher.AwaitOutput("IBV_EVENT_DEVICE_FATAL")
	h.Rxed("status").Check().MustContain("ibv_asyncwatch") // which still has the device open
	h.Run("ls", "/sys/class/infiniband").Check().MustPrint("erdma_0\nmlx4_0\nrxe0\n")
	rdma("link add soft type rxe netdev eth7").Check()
	h.Run("ibv_devinfo", "-d", "soft").Check().MustContain("PORT_ACTIVE")
}

func TestTrafficOfADeletedLinkCounts(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	const script = `rdma link delete rxe0; rdma link add rxe0 type rxe netdev lo
		"$0" forks rxe0; rdma link delete rxe0`
	private(h, "sh", "-ec", script, habits(h)).With("--require-traffic").Result().MustSucceed()
}

func TestAScriptMayAddRxe0(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	const script = "rdma link add rxe0 type rxe netdev lo && ibv_devices"
	private(h, "sh", "-c", script).Result().MustFail().MustContain("a --device list without it")
	private(h, "sh", "-c", script).With("--device", "mlx4").Check().MustContain("rxe0")
}

func TestAutomaticDaemonKeepsItsDevices(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	const script = "rdma link add soft type rxe netdev lo || rdma link delete rxe0 || ls /sys/class/infiniband"
	defer h.Rxed("stop").Result()
	h.Run("sh", "-c", script).Result().MustContain(`use "rxed run --private" or "rxed serve"`, "erdma_0\nmlx4_0\nrxe0\n")
}
