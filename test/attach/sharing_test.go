package attach_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// holdDaemon starts a run that lasts, behind some words of shell. It returns the socket of the run's daemon.
func holdDaemon(h *harness.Host, before string) (*harness.Process, string) {
	h.Binary()
	run := h.Command("sh", "-c", before+` rxed run sh -c 'echo "$RXED_SOCKET up"; exec sleep 600'`).Start()
	run.AwaitOutput(" up\n")
	socket, _, _ := strings.Cut(run.Output(), " ")
	return run, socket
}

func TestConfinedRunsGetDaemonsOfTheirOwn(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	_, ordinary := holdDaemon(h, "")
	const describe = ` sh -c 'ulimit -Hn; ulimit -Hv; nice; ` +
		`grep NoNewPrivs /proc/self/status; readlink /proc/self/ns/pid'`
	usual := h.Command("sh", "-c", describe).Check().Stdout
	for name, before := range map[string]string{
		"descriptors":   "ulimit -n 200;",
		"address space": "ulimit -v 64000000;",
		"priority":      "prlimit --nice=0 nice -n 19",
		"privileges":    "setpriv --no-new-privs",
		"namespaces":    "unshare --map-current-user --pid --fork --mount-proc",
	} {
		r := h.Command("sh", "-c", before+describe).Result()
		if r.ExitCode != 0 || r.Stdout == usual {
			t.Logf("%s: left out, because the test cannot confine a run further in that way. %s", name, r.Stderr)
			continue
		}
		if _, socket := holdDaemon(h, before); socket == ordinary {
			t.Errorf("%s: the run shares the daemon of an ordinary one", name)
		}
	}
}

func TestAutomaticDaemonShedsWhatItCan(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	var ours, its unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &ours))
	first := 0
	for !ours.IsSet(first) {
		first++
	}
	run, socket := holdDaemon(h, fmt.Sprintf("ulimit -St 1000; exec taskset -c %d chrt --batch 0", first))
	if _, ordinary := holdDaemon(h, ""); ordinary != socket {
		t.Fatal("the runs do not share a daemon")
	}
	daemon := int(listenerPid(t, socket))
	must(t, unix.SchedGetaffinity(daemon, &its))
	scheduling, err := unix.SchedGetAttr(daemon, 0)
	must(t, err)
	if its.Count() < ours.Count() || scheduling.Policy == unix.SCHED_BATCH {
		t.Errorf("the daemon has %d of %d processors, and policy %d", its.Count(), ours.Count(), scheduling.Policy)
	}
	state := h.Command("cat", fmt.Sprintf("/proc/%d/limits", daemon), fmt.Sprintf("/proc/%d/status", daemon)).Check()
	if strings.Contains(state.Stdout, " 1000 ") ||
		strings.Contains(state.Stdout, fmt.Sprintf("PPid:\t%d\n", run.Pid())) {
		t.Errorf("the daemon has the run's limit on time, or is its child:\n%s", state.Stdout)
	}
}

func TestAutomaticDaemonWaitsForItsPredecessor(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	name := h.WriteFile("auto.sock.lock", nil)
	lock, err := os.Open(name)
	must(t, err)
	defer lock.Close()
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	watch, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	must(t, err)
	defer unix.Close(watch)
	_, err = unix.InotifyAddWatch(watch, name, unix.IN_OPEN)
	must(t, err)

	daemon := h.Rxed("serve", "--automatic", "--socket", h.Path("auto.sock")).Start()
	for range 2 {
		daemon.Await("an attempt at the lock", func() bool {
			n, _ := unix.Read(watch, make([]byte, 4096))
			return n > 0
		})
	}
	lock.Close()
	daemon.Await("the socket", func() bool {
		return h.Rxed("status", "--socket", h.Path("auto.sock")).
			Result().ExitCode == 0
	})
}

// fullPipe makes a named pipe that is open, and that takes no more.
func fullPipe(t *testing.T, path string) {
	must(t, syscall.Mkfifo(path, 0o666))
	must(t, os.Chmod(path, 0o666))
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	for err == nil {
		_, err = unix.Write(fd, make([]byte, os.Getpagesize()))
	}
}

func TestUnreadLogStallsNobody(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Binary()
	program := habits(h)
	fullPipe(t, h.Path("log"))
	h.Setenv("RXED_SOCKET=" + h.Path("rxed.sock"))
	daemon := h.Command("sh", "-c", "exec rxed serve --log-level debug 2>log").Start()
	daemon.Await("the socket", func() bool { return h.Rxed("status").Result().ExitCode == 0 })
	h.Run(program, "errs").Result().MustSucceed().MustContain("errs: done")
	private := h.Command("sh", "-c", "exec rxed run --private --strict habits scribbles 2>log").Start()
	daemon.Signal(syscall.SIGTERM)
	daemon.Wait().MustSucceed()
	private.Wait().MustExit(3).MustContain("scribbles: done")
}
