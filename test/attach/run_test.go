// Package attach_test checks the rxed command, and that programs reach the
// devices wherever and however people run them.
package attach_test

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/test/internal/harness"
)

var devices = harness.DeviceNames()

// habits builds testdata/habits.c.
func habits(h *harness.Host, flags ...string) string {
	return h.CompileC("testdata/habits.c", append([]string{"testdata/loopback.c"}, flags...)...)
}

func private(h *harness.Host, argv ...string) harness.Command {
	return h.Run(argv...).With("--private")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStreamsAndStatusPassThrough(t *testing.T) {
	h := harness.New(t)
	r := private(h, "sh", "-c", `cat; echo "$1" >&2; exit 7`, "sh", "--private $HOME").Stdin("in").Result().MustExit(7)
	if r.Stdout != "in" || r.Stderr != "--private $HOME\n" {
		t.Errorf("the streams differ: %v", r)
	}
	h.Command("sh", "-c", `rxed run --private sh -c 'echo fifth >&5' 5>&1`).Check().MustPrint("fifth\n")
	// The shell names a signal only if its own child died of it.
	h.Command("sh", "-c", `rxed run --private sh -c 'kill -SEGV $$'; echo $?`).Check().
		MustContain("Segmentation fault", "139")
	if left, _ := filepath.Glob(h.Path("run/rxed/private-*")); len(left) > 0 {
		t.Errorf("the runs left %q", left)
	}
}

func TestCommandsThatCannotRun(t *testing.T) {
	h := harness.New(t)
	h.WriteFile("headless", []byte("echo no first line\n"))
	private(h, "no-such-program").Result().MustExit(127).MustContain("rxed: no-such-program: command not found")
	private(h, "headless").Result().MustExit(127).MustContain("write ./headless")
	private(h, "./headless").Result().MustExit(126).MustContain("rxed: ./headless: permission denied")
	must(t, os.Chmod(h.Path("headless"), 0o700))
	private(h, "./headless").Check().MustPrint("no first line\n")

	h.Rxed("run").Result().MustExit(2).MustContain("no command to run", "rxed run --help")
	h.Run("true").With("--device", "mlx6").Result().MustExit(2).MustContain("mlx6", "mlx4")
	private(h, "true").With("--only", "rxe7").Result().MustExit(125).MustContain("rxe7", "rxe0")
	private(h, "true").With("--report", "missing/report").Result().MustExit(125).MustContain("--report")
	for _, run := range []harness.Command{h.Run("true"), private(h, "true")} {
		run.Env("RXED_MEMORY=dma").Result().MustExit(125).MustContain(`rxed: RXED_MEMORY is "dma"`)
	}
	h.Run("true").Env("RXED_SOCKET=gone.sock").Result().MustExit(125).MustContain("no daemon listens", "RXED_SOCKET")
	h.Run("true").With("--device", "rxe").Env("RXED_SOCKET=gone.sock").Result().MustExit(125).
		MustContain("add --private")
}

func TestSignalsArePassedOn(t *testing.T) {
	h := harness.New(t)
	program := h.CompileC("testdata/signals.c")
	p := private(h, program).Start()
	p.AwaitOutput("ready")
	p.Signal(syscall.SIGINT)
	p.AwaitOutput("interrupt 1")
	p.Signal(syscall.SIGTERM)
	p.Wait().MustSucceed().MustContain("1 in all")

	h.Command("nohup", h.Binary(), "run", "--private", "sh", "-c", "kill -HUP $$").Check()

	p = private(h, program).Start()
	pid := p.ProgramPid(program)
	p.Signal(syscall.SIGKILL)
	harness.Eventually(t, "the program to die with rxed", func() bool { return !running(pid) })
}

func running(pid int) bool {
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // which a zombie lacks too
	return err == nil
}

func TestCtrlCArrivesOnce(t *testing.T) {
	h := harness.New(t)
	program := h.CompileC("testdata/signals.c")
	must(t, syscall.Mkfifo(h.Path("keys"), 0o666))
	must(t, os.Chmod(h.Path("keys"), 0o666))
	keys, err := os.OpenFile(h.Path("keys"), os.O_RDWR, 0)
	must(t, err)
	defer keys.Close()
	p := h.Command("sh", "-c", `exec script -qec "exec $0 run --private $1" /dev/null <keys`, h.Binary(),
		program).Start()
	p.AwaitOutput("ready")
	for i := range 3 {
		_, err = keys.WriteString("\x03")
		must(t, err)
		p.AwaitOutput(fmt.Sprint("interrupt ", i+1))
		// A terminal's signal is told from one that only rxed got by a witness, which must be back.
		harness.Eventually(t, "the witness", func() bool { return running(p.ProgramPid("cat")) })
	}
	rxed := p.ProgramPid("rxed")
	must(t, syscall.Kill(rxed, syscall.SIGINT))
	p.AwaitOutput("interrupt 4")
	must(t, syscall.Kill(rxed, syscall.SIGTERM))
	p.Wait().MustSucceed().MustContain("4 in all")
}

const listDevices = "cd /sys/class/infiniband && echo *"

func TestDevicesOfARun(t *testing.T) {
	h := harness.New(t)
	private(h, "sh", "-c", listDevices).With("--only", "rxe0,erdma_0").Check().MustPrint("erdma_0 rxe0\n")
	private(h, "sh", "-c", listDevices).With("--device", "rxe,name=rxe_a", "--device", "rxe,name=rxe_b").
		Check().MustPrint("rxe_a rxe_b\n")
	nested := private(h, "rxed", "run", "--private", "--device", "rxe,name=rxe_inner", "sh", "-c", listDevices)
	nested.Check().MustPrint("rxe_inner\n")
}

func TestToolsReadSysfs(t *testing.T) {
	h := harness.New(t)
	const script = `set -e
		ls -l /sys/class/infiniband/ /dev/infiniband >/dev/null
		test -c /dev/infiniband/rdma_cm
		find /sys//class/infiniband/rxe0/ -name node_type -exec cat {} +
		sed -n p "$(realpath /sys/class/infiniband/rxe0)/ports/1/state"
		sent=/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts
		cat $sent; habits plain; test "$(cat $sent)" -ge 10`
	habits(h)
	private(h, "bash", "-c", script).Check().MustPrint("1: CA\n4: ACTIVE\n0\nplain: done\n")
}

func listenerPid(t *testing.T, socket string) int32 {
	fd, err := proto.Dial(socket)
	must(t, err)
	defer proto.CloseAll(fd)
	peer, err := syscall.GetsockoptUcred(fd, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	must(t, err)
	return peer.Pid
}

func TestRunsShareAnAutomaticDaemon(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Binary()
	const holdOn = `exec rxed run sh -c 'printenv RXED_SOCKET RXED_TOKEN; echo up; exec sleep 600' 9>inherited`
	var runs []*harness.Process
	for range 4 {
		runs = append(runs, h.Command("sh", "-c", holdOn).Start())
	}
	first, tokens := "", map[string]bool{}
	for _, run := range runs {
		run.AwaitOutput("up\n")
		lines := strings.SplitAfter(run.Output(), "\n")
		first = cmp.Or(first, lines[0])
		if tokens[lines[1]] || lines[0] != first {
			t.Fatalf("want a new token and the socket %s, got %q", first, lines)
		}
		tokens[lines[1]] = true
	}
	h.Rxed("status").Check().MustContain("rxe0")
	h.Rxed("env").Result().MustFail().MustContain("rxed serve --detach")
	held := h.Command("ls", "-l", fmt.Sprintf("/proc/%d/fd", listenerPid(t, strings.TrimSpace(first)))).Check()
	if strings.Contains(held.Stdout, "inherited") {
		t.Errorf("the daemon keeps a descriptor of the run that started it:\n%s", held.Stdout)
	}

	other := h.Run("printenv", "RXED_SOCKET").With("--device", "rxe").Check().Stdout
	if other == first {
		t.Fatal("other devices got the same daemon")
	}
	exists := func(socket string) bool {
		_, err := os.Stat(strings.TrimSpace(socket))
		return err == nil
	}
	harness.Eventually(t, "the daemon without a run to leave", func() bool { return !exists(other) })
	if !exists(first) {
		t.Fatal("the daemon left under its runs")
	}
	for _, run := range runs {
		run.Kill()
	}
	harness.Eventually(t, "the first daemon to leave", func() bool { return !exists(first) })
}

func TestFindingsArePrintedOnceAndReported(t *testing.T) {
	h := harness.New(t)
	errs := private(h, habits(h), "errs").With("--report", "report.json")
	lines := errs.Result().MustSucceed().Findings()
	if len(lines) != 2 || !strings.Contains(lines[0], "rxe0") || !strings.Contains(lines[1], "3 times") {
		t.Errorf("want the finding and then its count, got %q", lines)
	}

	errs.With("--quiet").Check()
	var report struct {
		Command    []string `json:"command"`
		ExitStatus *int     `json:"exit_status"`
		Findings   []struct {
			Severity, Device, Message string
			Count                     int
		} `json:"findings"`
	}
	h.ReadJSON("report.json", &report)
	if !slices.Contains(report.Command, "errs") || report.ExitStatus == nil || len(report.Findings) != 1 {
		t.Fatalf("the report is %s", h.ReadFile("report.json"))
	}
	if f := report.Findings[0]; f.Severity != "error" || f.Device != "rxe0" || f.Count != 3 ||
		!strings.Contains(lines[0], f.Message) {
		t.Errorf("the reported finding is %+v", f)
	}
}

func TestStrictFindingFailsTheRun(t *testing.T) {
	h := harness.New(t)
	scribbles := private(h, habits(h), "scribbles")
	scribbles.Result().MustSucceed()
	scribbles.With("--strict").Result().MustExit(3).
		MustContain("scribbles: done", "send buffer", "--strict found 1 mistake")
	private(h, "sh", "-c", "habits scribbles; exit 7").With("--strict").Result().MustExit(7)
}

func TestAllowUser(t *testing.T) {
	harness.NeedPrivilege(t)
	h := harness.New(t)
	name := "65534"
	if account, err := user.LookupId(name); err == nil {
		name = account.Username
	}
	asNobody := []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", habits(h), "plain"}
	h.Run(asNobody...).With("--allow-user", name).Privileged().Check().MustContain("plain: done")
	h.Run("true").With("--allow-user", "no-such-user").Result().MustExit(2).MustContain(`no user "no-such-user"`)

	h.Rxed("serve", "--allow-user", "0").Result().MustExit(1).MustContain("give a --socket")
	socket := h.Path("shared/rxed.sock")
	daemon := h.Rxed("serve", "--socket", socket, "--allow-user", name).Privileged().Start()
	daemon.Await("the daemon", func() bool { return h.Rxed("env", "--socket", socket).Result().ExitCode == 0 })
	h.Run("habits", "plain").Env("RXED_SOCKET=" + socket).Check()
}
