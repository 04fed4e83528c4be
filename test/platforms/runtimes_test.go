//go:build platforms

package platforms_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestMuslProgramStarts(t *testing.T) {
	h := harness.New(t)
	harness.InCheckout(t, "musl-gcc", "-Wall", "-Wextra", "-Werror", "-o", h.Path("musl"), "test/platforms/testdata/musl.c")
	h.Run("./musl").With("--private").Result().MustSucceed().MustContain("musl: done")
	h.Run("sh", "-c", "./musl && ibv_devices").With("--private").Result().MustSucceed().
		MustContain("musl: done", "rxe0")
}

// worked reports whether a command succeeded. If it did not, rxed must have named the cause.
func worked(t *testing.T, r harness.Result, cause string) bool {
	t.Helper()
	if r.ExitCode == 0 {
		return true
	}
	i := slices.IndexFunc(r.Findings(), func(finding string) bool {
		return strings.Contains(strings.ToLower(finding), strings.ToLower(cause))
	})
	if i < 0 {
		t.Fatalf("this command failed, and rxed did not name %s as the cause:\n%v", cause, r)
	}
	t.Log("it does not work, and says:", r.Findings()[i])
	return false
}

func TestQEMUUserWorksOrSaysWhyNot(t *testing.T) {
	binary := debian(t, "amd64") + "/usr/bin/qemu-x86_64"
	// In a container of another architecture, the daemon is emulated too.
	for _, daemon := range []string{"native", "emulated"} {
		t.Run(daemon+" daemon", func(t *testing.T) {
			h := harness.NewIsolated(t)
			qemu, socket := h.Install(binary), h.Path("run/serve.sock")
			copyScripts(t, h)
			h.BuildVerifier()
			serve := h.Rxed("serve")
			if daemon == "emulated" {
				serve = h.Command(qemu, h.Binary(), "serve")
			}
			h.Setenv("RXED_SOCKET=" + socket)
			serve.Args("--socket", socket).Start().Await("the daemon", func() bool {
				_, err := os.Stat(socket)
				return err == nil
			})
			r := h.Command("sh", "traffic.sh").Args(harness.DeviceNames()...).Env("EMULATOR=" + qemu).Timeout(emulated).Result()
			if worked(t, r, "qemu") {
				mustHaveMovedData(t, r)
			}
		})
	}
	t.Run("demo", func(t *testing.T) {
		h := harness.New(t)
		r := h.Command(h.Install(binary), h.Binary(), "demo").Result()
		if worked(t, r, "qemu") {
			r.MustContain(harness.DeviceNames()...)
		}
	})
}

func TestGVisorWorksOrSaysWhyNot(t *testing.T) {
	h := harness.NewIsolated(t)
	runsc := h.Command(debian(t, "amd64")+"/usr/bin/runsc", "--root="+h.Path("runsc"), "--network=none",
		"--ignore-cgroups", "do", "--cwd", h.Dir, "env", "XDG_RUNTIME_DIR=", "TMPDIR=/dev/shm").Privileged()
	copyScripts(t, h)
	h.BuildVerifier()
	if demo := runsc.Args(h.Binary(), "demo").Result(); worked(t, demo, "gVisor") {
		demo.MustContain(harness.DeviceNames()...)
	}
	traffic := runsc.Args("sh", "-c", `rxed serve --detach && sh traffic.sh "$@"`, "sh").Args(harness.DeviceNames()...).Result()
	doctor := runsc.Args(h.Binary(), "doctor").Result()
	if worked(t, traffic, "gVisor") {
		mustHaveMovedData(t, traffic)
		doctor.MustSucceed()
	} else {
		doctor.MustFail()
	}
}
