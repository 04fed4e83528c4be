//go:build linux

package abuse

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestNothingLandsInAnExecedProgram(t *testing.T) {
	h := harness.New(t)
	program := h.CompileC("testdata/successor.c", "-no-pie")
	for _, argv := range [][]string{{program}, {program, "socket-lives-on"}} {
		h.Run(argv...).With("--private").Result().MustSucceed().MustContain("no successor was written to")
	}
}

func TestWithdrawingEventsLeavesTheOthers(t *testing.T) {
	for _, what := range []string{"backlog", "race"} {
		t.Run(what, func(t *testing.T) {
			h := harness.New(t)
			h.Run(h.CompileC("testdata/events.c"), what).With("--private").Result().MustSucceed().MustContain(what + ": done")
		})
	}
}

func TestEventsAreWithdrawnWithoutDescriptors(t *testing.T) {
	h := harness.New(t)
	script := `ulimit -n 256 && exec "$0" run --private "$1" no-descriptors`
	h.Command("sh", "-c", script, h.Binary(), h.CompileC("testdata/events.c")).Result().MustSucceed().
		MustContain("no-descriptors: done", "the daemon has reached its limit of 256 open files", "ulimit -n")
}

func TestTheMachinesLimitsAreRefusedByName(t *testing.T) {
	for what, message := range map[string]string{
		"own-files":            `the process has reached its limit of 32 open files.*ulimit -n`,
		"own-mappings":         `the process has reached the limit of \d+ memory mappings.*vm.max_map_count`,
		"own-address-space":    `the process has reached its limit of \d+ MiB of address space.*ulimit -v`,
		"daemon-heap":          `ibv_alloc_pd: the daemon has reached its limit of \d+ MiB of address space`,
		"daemon-address-space": `the daemon has reached its limit of \d+ MiB of address space.*ulimit -v`,
	} {
		t.Run(what, func(t *testing.T) {
			h := harness.New(t)
			h.Run(h.CompileC("testdata/confined.c"), what).With("--private").Result().MustSucceed().MustMatch(message)
		})
	}
}
