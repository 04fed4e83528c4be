//go:build linux

package mistakes

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// pageMistake is a program in testdata/pages.c, with the words of its one finding.
type pageMistake struct {
	program, finding string
	// models is those that it runs on. How pages are lost does not depend on the model, so one serves for that.
	models []string
}

func pageMistakes() []pageMistake {
	all, rxe := []string{"rxe", "mlx4", "erdma"}, []string{"rxe"}
	return []pageMistake{
		{"stale_source", "lkey N was used for the send buffer at N, whose pages were unmapped by munmap", all},
		{"stale_target", "rkey N was used for the write at N", all},
		{"stale_receive", "lkey N was used for the receive buffer at N", all},
		{"stale_result", "lkey N was used for the result buffer at N", rxe},
		{"stale_read", "rkey N was used for the read at N", rxe},
		{"stale_atomic", "rkey N was used for the atomic at N", rxe},
		{"stale_window", "rkey N was used for the write at N, whose pages were replaced by a mapping", all[:2]},
		{"freed", "unmapped by munmap or free", rxe},
		{"reallocated", "moved or cut off by mremap or realloc", rxe},
		{"moved", "moved or cut off by mremap or realloc", rxe},
		{"discarded", "discarded with MADV_DONTNEED", rxe},
		{"hole_punched", "discarded with MADV_REMOVE", rxe},
		{"heap_shrunk", "given back when the heap shrank", rxe},
		{"thread_heap_shrunk", "after it was registered", rxe},
		{"detached", "detached with shmdt", rxe},
		{"not_on_demand", "replaced by a mapping with MAP_FIXED", rxe},
		{"past_the_end_of_a_file", "N has no page to pin, being past the end of its file", all},
		{"file_on_disk", "is a shared mapping of a file on disk", rxe},
		{"write_access_added", "ibv_rereg_mr adds write access", []string{"mlx4"}},
	}
}

func onBlockDevice(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && unix.Major(stat.Dev) != 0
}

func TestPagesThatANICWouldNotUse(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.CompileC("testdata/pages.c", "testdata/mistake.c", "-rdynamic")
	h.Serve()
	for _, d := range harness.Devices {
		b := benchOn(t, h, d)
		strictly := func(program, how string) harness.Result {
			return b.Run("pages", d.Name, program, how).With("--strict").Result()
		}
		for _, m := range pageMistakes() {
			if !slices.Contains(m.models, d.Model) {
				continue
			}
			if m.program == "file_on_disk" && !onBlockDevice(h.Dir) {
				b.expect(strictly(m.program, "wrong"), 0, "ok")
				continue
			}
			b.expect(strictly(m.program, "wrong"), exitStrict, "ok", m.finding, "--strict found 1 mistake")
			b.expect(strictly(m.program, "right"), 0, "ok")
		}
		b.expect(b.Run("pages", d.Name, "stale_source", "wrong").Result(), 0, "ok")
		b.expect(strictly("page_shared_across_fork", "wrong"), 0, "ok", "the region N..N shares a page with other data")
		b.expect(strictly("page_shared_across_fork", "right"), 0, "ok")
	}
}
