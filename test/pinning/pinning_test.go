//go:build linux

// Package pinning checks that a program cannot tell --pin from a NIC's pinning.
package pinning

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// asOnLinux is the probes that the kernel's Soft-RoCE passes too.
func asOnLinux() []string {
	return strings.Fields(`contents overlapping stale_key unmapped_for_good advice locked protection remapping
		remapping_without_unmapping reallocated_and_freed on_the_stack shared_with_a_child forking child_registers
		advice_about_forks random_steps failing_to_map_over forking_without_descriptors early_fork_handler
		outliving_threads`)
}

func compile(h *harness.Host) {
	h.CompileC("testdata/probe.c", "testdata/linux.c", "testdata/model.c", "testdata/costs.c", "-rdynamic")
}

func newHost(t *testing.T) *harness.Host {
	t.Parallel()
	h := harness.New(t)
	compile(h)
	return h
}

func probe(h *harness.Host, device, settings string, names ...string) harness.Command {
	return h.Run("probe", device, settings).Args(names...).With("--pin")
}

func passed(names ...string) (lines []string) {
	for _, name := range names {
		lines = append(lines, name+": ok\n")
	}
	return lines
}

func mustPass(h *harness.Host, device, settings string, names ...string) {
	probe(h, device, settings, names...).Result().MustContain(passed(names...)...).MustSucceed().MustBeQuiet()
}

// A process with one thread moves its pages in other ways than one with more, or one on an older kernel.
func TestMemoryBehavesAsOnLinux(t *testing.T) {
	h := newHost(t)
	h.Serve()
	all := slices.Concat(asOnLinux(), []string{"held_once", "context_closed"})
	mustPass(h, "rxe0", "", append(all, "no_trace_left", "file_abused")...)
	mustPass(h, "mlx4_0", "threaded", append(all, "rings_shared", "reregistered")...)
	mustPass(h, "erdma_0", "threaded,old-kernel", append(all, "rings_shared")...)
	mustPass(h, "mlx4_0", "fork-init", "forking_with_fork_support", "contents", "overlapping", "stale_key")
}

func TestNoWriteOfAnotherThreadIsLost(t *testing.T) {
	h := newHost(t)
	mustPass(h, "rxe0", "old-kernel", "written_while_deregistering", "atomic_with_the_processor")
}

func TestWritersWaitForARegistration(t *testing.T) {
	const userFaultsOnly = 1
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|userFaultsOnly, 0, 0)
	if errno != 0 {
		t.Skipf("userfaultfd is not allowed here: %v", errno)
	}
	unix.Close(int(fd))
	mustPass(newHost(t), "rxe0", "", "written_while_registering", "threads_at_once")
}

func TestStrictStillReportsAStaleKey(t *testing.T) {
	h := newHost(t)
	probe(h, "rxe0", "", "stale_key").With("--strict").Result().MustExit(3).
		MustContain("stale_key: ok", "whose pages were unmapped by munmap")
}

func TestALimitIsNotedOnce(t *testing.T) {
	h := newHost(t)
	r := probe(h, "rxe0", "", "past_the_limit").Result().MustSucceed().MustContain("past_the_limit: ok")
	if n := strings.Count(r.Stderr, "a process may have 8192 mappings of pinned memory"); n != 1 {
		t.Errorf("the limit was named %d times:\n%v", n, r)
	}
	h.Run("sh", "-c", "ulimit -f 100000; probe rxe0 '' contents").With("--pin").Result().MustSucceed().
		MustContain("contents: ok", "the process has a ulimit -f")
}

// This goes by way of "rxed env", whose programs may outlive their daemon.
func TestMemoryOutlastsTheDaemon(t *testing.T) {
	h := newHost(t)
	daemon := h.Serve()
	p := h.Command("sh", "-c", `eval "$(rxed env --pin)"; exec probe rxe0 '' daemon_dies`).Start()
	p.AwaitOutput("registered")
	daemon.Kill()
	h.Serve()
	h.WriteFile("replaced", nil)
	p.Wait().MustSucceed().MustContain("daemon_dies: ok")
}
