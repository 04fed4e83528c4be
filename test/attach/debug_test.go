package attach_test

import (
	"os"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestProcessHabits(t *testing.T) {
	h := harness.New(t)
	d := h.Serve()
	program := habits(h)
	for _, habit := range []string{"forks", "spawns", "closes_all", "duplicates", "threads_and_signals", "polls_extended"} {
		h.Run(program, habit).Check().MustContain(habit + ": done")
	}
	// The pipe makes the shell wait for the process that detaches itself.
	h.Run("sh", "-c", "habits daemonises | cat").Check().MustContain("the daemon is done")
	h.Run("sh", "-c", "ulimit -n 24 && exec habits plain").Check()
	d.AwaitNoClients()
}

func TestDebuggers(t *testing.T) {
	h := harness.New(t)
	h.Serve()
	program := habits(h)
	h.Run("gdb", "-nx", "-batch", "-ex", "break loopback_transfer", "-ex", "run", "-ex", "print l->qp->state", "-ex", "continue",
		"--args", program, "plain").Check().MustContain("= IBV_QPS_RTS", "plain: done", "exited normally")
	h.Run("strace", "-f", "-o", "trace", program, "forks").Check().MustContain("forks: done")
	h.Run("valgrind", "-q", "--error-exitcode=9", program, "plain").Check().MustContain("plain: done")
}

func TestSanitizers(t *testing.T) {
	h := harness.New(t)
	program := habits(h, "-fsanitize=address,undefined")
	private(h, program, "plain").Check().MustContain("plain: done")
	private(h, "env", "ASAN_OPTIONS=detect_leaks=0", program, "plain").Check().MustContain("plain: done")

	h = harness.New(t)
	private(h, habits(h, "-fsanitize=thread"), "threads_and_signals").Check()
}

func TestLibibverbsFromDlopen(t *testing.T) {
	h := harness.New(t)
	private(h, h.CompileC("testdata/loader.c", "-ldl"), h.CompileC("testdata/loopback.c", "-shared", "-fPIC")).Check()
}

func TestAnotherPreloadStillWorks(t *testing.T) {
	h := harness.New(t)
	other := h.CompileC("testdata/preload.c", "-shared", "-fPIC")
	private(h, habits(h), "plain").Env("LD_PRELOAD="+other).Check().MustContain("plain: done", "the other library saw writes")
}

func TestOlderVersionOfAVerbIsPassedOver(t *testing.T) {
	h := harness.New(t)
	old := h.CompileC("testdata/old_verbs.c", "-shared", "-fPIC", "-Wl,--version-script=testdata/old_verbs.map")
	private(h, habits(h), "plain").Env("LD_PRELOAD=" + old).Check()
}

// The container sees nothing of the host's folder but the runtime folder, and that under another name.
func TestContainerWithOnlyTheRuntimeFolder(t *testing.T) {
	harness.NeedPrivilege(t)
	h := harness.New(t)
	habits(h)
	h.Rxed("serve", "--detach").Check()
	t.Cleanup(func() { h.Rxed("stop").Check() })
	const inside = `set -e
		mount -t tmpfs tmpfs /mnt; mkdir /mnt/rxed; cp -r bin /mnt; chmod -R a+rX /mnt
		mount --bind run/rxed /mnt/rxed; mount -t tmpfs tmpfs /tmp; cd /mnt
		as_user='setpriv --reuid=65534 --regid=65534 --clear-groups env -i PATH=/mnt/bin'
		for device in $DEVICES; do $as_user RXED_SOCKET=/mnt/rxed/serve.sock rxed run habits plain $device; done
		$as_user $(echo "$SETTINGS" | sed "s|$HOME/run|/mnt|") habits plain`
	r := h.Command("unshare", "--mount", "--pid", "--net", "--ipc", "--fork", "--kill-child", "--mount-proc", "sh", "-c", inside).
		Env("SETTINGS="+h.Rxed("env", "--plain").Check().Stdout, "DEVICES="+strings.Join(devices, " ")).Privileged().Check()
	r.MustPrint(strings.Repeat("plain: done\n", len(devices)+1))
}

func TestWithoutIPv6(t *testing.T) {
	h := harness.NewIsolated(t)
	h.Do(func() error { return os.WriteFile("/proc/sys/net/ipv6/conf/all/disable_ipv6", []byte("1"), 0) })
	private(h, "cat", "/sys/class/infiniband/rxe0/ports/1/gids/0").Check().MustContain("ffff:7f00:0001")
	private(h, habits(h), "plain").Check()
}

func TestAwkwardFolders(t *testing.T) {
	h := harness.New(t)
	program := habits(h)
	for _, settings := range [][]string{
		{"XDG_RUNTIME_DIR", "HOME=/"},
		{"XDG_RUNTIME_DIR=/no/such/folder", "HOME"},
		{"XDG_RUNTIME_DIR=" + h.Mkdir("with space: it's $odd*")},
		{"XDG_RUNTIME_DIR=" + h.Mkdir(strings.Repeat("long", 60))},
	} {
		private(h, program, "plain").Env(settings...).Check()
		h.Rxed("serve", "--detach").Env(settings...).Check()
		r := h.Command("sh", "-c", `eval "$(rxed env)" && habits plain`).Env(settings...).Result()
		h.Rxed("stop").Env(settings...).Check()
		r.MustSucceed().MustBeQuiet()
	}
}

func TestNoexecRuntimeFolder(t *testing.T) {
	harness.NeedPrivilege(t)
	h := harness.New(t)
	h.Command("unshare", "--mount", "sh", "-c", `mount -t tmpfs -o noexec tmpfs run && exec "$0" run --private "$1" plain`, h.Binary(), habits(h)).
		Privileged().Check().MustContain("plain: done")
}

func TestWhatCannotWorkIsExplained(t *testing.T) {
	h := harness.New(t)
	private(h, h.CompileC("testdata/static.c", "-static")).Result().MustContain("is linked statically", "Link it dynamically")
	private(h, h.Binary(), "version").Check() // static too, and needs no shim
	private(h, habits(h), "hides_its_memory").Result().MustFail().MustMatch(`rxed: .*dumpable`)

	harness.NeedPrivilege(t)
	setuid := h.Install("/bin/true")
	must(t, os.Chown(setuid, 1, 1))
	must(t, os.Chmod(setuid, 0o755|os.ModeSetuid))
	private(h, setuid).Result().MustSucceed().MustContain("is setuid", "ignores LD_PRELOAD")
}
