package attach_test

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// startWaiters starts testdata/waiter.c on each device.
func startWaiters(h *harness.Host) (waiters []*harness.Process) {
	program := h.CompileC("testdata/waiter.c", "testdata/loopback.c")
	for _, device := range devices {
		waiter := h.Run(program, device).Start()
		waiter.AwaitOutput("waiting")
		waiters = append(waiters, waiter)
	}
	return waiters
}

var allWaitsFail = []string{
	"ibv_poll_cq failed", "ibv_get_cq_event failed", "ibv_get_async_event failed", "rdma_get_cm_event failed",
	"ibv_alloc_pd: Input/output error", "has gone, and its devices with it",
}

func TestKilledDaemonEndsEveryWait(t *testing.T) {
	h := harness.New(t)
	d := h.Serve()
	waiters := startWaiters(h)
	d.Kill()
	for _, waiter := range waiters {
		waiter.Wait().MustSucceed().MustContain(allWaitsFail...)
	}
	if _, err := os.Stat(d.Socket); err != nil {
		t.Fatalf("there should be a stale socket: %v", err)
	}
	h.Serve()
	h.Run(habits(h), "plain").Check()
}

func TestTerminatedDaemonFlushesFirst(t *testing.T) {
	h := harness.New(t)
	d := h.Serve()
	waiters := startWaiters(h)
	d.Stop()
	for _, waiter := range waiters {
		waiter.Wait().MustSucceed().MustContain(allWaitsFail...).
			MustContain("completion: Work Request Flushed Error", "completion event",
				"async event: local catastrophic error")
	}
	if _, err := os.Stat(d.Socket); err == nil {
		t.Error("the socket is still there")
	}
}

func TestStoppedDaemonLeavesProgramsKillable(t *testing.T) {
	h := harness.New(t)
	d := h.Serve()
	settings := strings.Split(strings.TrimSpace(h.Rxed("env", "--plain").Check().Stdout), "\n")
	program := habits(h)
	d.Signal(syscall.SIGSTOP)
	defer d.Signal(syscall.SIGCONT)
	h.Command("timeout", "0.5", program, "plain").Env(settings...).Result().MustExit(124)
}

func TestDetachedDaemonServesRunsUntilStopped(t *testing.T) {
	h := harness.New(t)
	h.Rxed("stop").Result().MustExit(1).MustContain("no daemon is running")
	h.Rxed("serve", "--detach", "--device", "rxe,name=rxe_served").Check()
	t.Cleanup(func() { h.Rxed("stop").Result() })
	h.Rxed("serve", "--detach").Result().MustExit(1).MustContain("already")
	h.Rxed("serve").Result().MustExit(1).MustContain("already")
	h.Run("sh", "-c", listDevices).Check().MustPrint("rxe_served\n")

	settings := strings.Split(strings.TrimSpace(h.Rxed("env", "--plain").Check().Stdout), "\n")
	h.Rxed("stop").Check()
	h.Rxed("stop").Result().MustExit(1)
	h.Command("sh", "-c", ": <>/dev/infiniband/rdma_cm").Env(settings...).Result().MustFail().
		MustContain("rxed: cannot use the daemon at")
}

func TestReadinessIsAnnounced(t *testing.T) {
	h := harness.New(t)
	manager, err := net.ListenPacket("unixgram", h.Path("notify"))
	must(t, err)
	defer manager.Close()
	must(t, os.Chmod(h.Path("notify"), 0o666))
	daemon := h.Rxed("serve").Env("NOTIFY_SOCKET=" + h.Path("notify")).Start()
	must(t, manager.SetDeadline(time.Now().Add(2*time.Minute)))
	message := make([]byte, 100)
	n, _, err := manager.ReadFrom(message)
	if err != nil || string(message[:n]) != "READY=1" {
		t.Fatalf("got %q, %v", message[:n], err)
	}
	h.Rxed("stop").Check()
	daemon.Wait().MustSucceed()
}

func TestConfigurationFile(t *testing.T) {
	h := harness.New(t)
	h.WriteFile("bad.toml", []byte("device = [\n  'rxe',\n  'rxe,mut=1024',\n]\n"))
	h.Rxed("serve", "--config", "bad.toml").Result().MustExit(1).MustContain("bad.toml:3:", "mut", "mtu")
	h.Rxed("serve", "--config", "none.toml").Result().MustExit(1).MustContain("none.toml")

	sample, err := os.ReadFile(harness.Root(t) + "/packaging/rxed.toml")
	must(t, err)
	h.Mkdir(".config")
	h.Mkdir(".config/rxed")
	h.WriteFile(".config/rxed/rxed.toml", sample)
	d := h.Serve()
	h.Run("sh", "-c", listDevices).Check().MustPrint("mlx4_0 rxe0\n")
	d.Stop()
	h.Serve("--device", "erdma")
	h.Run("sh", "-c", listDevices).Check().MustPrint("erdma_0\n")
}

func TestSocketsThatDifferInTheirEndingsKeepTheirOwnDevices(t *testing.T) {
	h := harness.New(t)
	for _, name := range []string{"a", "b"} {
		h.Rxed("serve", "--detach", "--socket", h.Dir+"/s."+name, "--device", "rxe,name=rxe_"+name).Result().MustSucceed()
		defer h.Rxed("stop", "--socket", h.Dir+"/s."+name).Result()
	}
	for _, name := range []string{"a", "b"} {
		h.Run("ibv_devinfo").Env("RXED_SOCKET=" + h.Dir + "/s." + name).Check().MustContain("rxe_" + name)
	}
}
