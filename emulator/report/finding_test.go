package report_test

import (
	"slices"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
)

func TestLinesNameTheUsersCalls(t *testing.T) {
	library := []report.Frame{
		{Module: "/usr/lib/libmlx4-rdmav34.so", Offset: 0x10},
		{Module: "/usr/lib/libmlx5.so.1", Offset: 0x20},
		{Module: "/opt/app", Function: "github.com/rxed-project/rxed/verbs/rdmanet.Dial"},
		{Module: "/opt/app", Function: "ibv_post_send", File: "/usr/include/infiniband/verbs.h", Line: 3326},
	}
	under := func(user ...report.Frame) []report.Frame { return slices.Concat(library, user) }
	found := report.Finding{
		ID: "stale-key", PID: 7, Device: "mlx4_0", QPN: 0x12, Message: "a key is stale", Remedy: "Register again.",
		Sites: []report.Site{
			{Role: report.RoleCall, Frames: under(report.Frame{Function: "send", File: "/src/cache.c", Line: 123})},
			{Role: report.RoleRegistered, Frames: under(report.Frame{Module: "/opt/app", Offset: 0x2a})},
			{Role: report.RoleLost, Frames: under()},
		},
	}
	want := []string{
		"pid 7 mlx4_0 QP 0x12: a key is stale. Register again. [stale-key]",
		"at send (cache.c:123)",
		"registered at app+0x2a",
	}
	if got := found.Lines(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFindingAboutARunNamesNoProcess(t *testing.T) {
	found := report.Finding{ID: "no-traffic", Message: "the run sent no packet"}
	if got, want := found.String(), "the run sent no packet. [no-traffic]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
