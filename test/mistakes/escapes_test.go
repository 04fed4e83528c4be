//go:build linux

package mistakes

import (
	"os"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const noEscape = "no process opened a device"

func TestARunWithoutTrafficNamesTheProgramThatLostRxed(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Serve()
	alone := h.CompileC("testdata/alone.c", "-static")
	sudo := h.WriteFile("sudo", []byte("#!/bin/sh\nexec env -i \"$@\"\n"))
	if err := os.Chmod(sudo, 0o755); err != nil {
		t.Fatal(err)
	}
	for script, cause := range map[string]string{
		"sh -c 'env -i true'":           "true was started with a cleared environment",
		"env LD_PRELOAD=libm.so.6 true": "true was started with an LD_PRELOAD that lacks",
		"unset LD_PRELOAD; /bin/true":   "true was started with an LD_PRELOAD that lacks",
		sudo + " true":                  "sudo clears the environment",
		alone:                           "alone is static",
		"env PATH=" + h.Dir + ":/bin sudo /bin/true":   "sudo clears the environment",
		`env LD_PRELOAD="libm.so.6:$LD_PRELOAD" true`:  noEscape,
		"env -i /no/such/program; env -i no-such-tool": noEscape,
		"ldd /bin/sh":           noEscape,
		h.Binary() + " version": noEscape,
	} {
		h.Run("sh", "-c", script+"; true").With("--require-traffic").Result().MustExit(exitStrict).MustContain(cause)
	}
	h.Run(sudo, "true").With("--require-traffic").Result().MustContain("sudo clears the environment")
}

func TestEveryWayToStartAProgramIsWatchedAndUnchanged(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Serve()
	h.CompileC("testdata/starter.c")
	const functions = "execve execvpe execle fexecve posix_spawn posix_spawnp vfork execv execvp execl execlp system popen"
	for function := range strings.FieldsSeq(functions) {
		for how, cause := range map[string]string{"kept": noEscape, "cleared": "started with a cleared environment"} {
			h.Run("starter", function, how).With("--strict").Result().MustSucceed().MustContain("started intact\n", cause)
		}
	}
}
