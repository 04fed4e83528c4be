//go:build linux

package mistakes

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/test/internal/harness"
)

// site returns how a finding names the line of testdata/sites.c that has a mark.
func site(t *testing.T, function, mark string) string {
	t.Helper()
	source, err := os.ReadFile("testdata/sites.c")
	before, _, found := strings.Cut(string(source), "/* site: "+mark+" */")
	if !found {
		t.Fatalf("no line is marked %q: %v", mark, err)
	}
	return fmt.Sprintf("at %s (sites.c:%d)\n", function, 1+strings.Count(before, "\n"))
}

func withSites(t *testing.T, flags ...string) *harness.Host {
	h := harness.New(t)
	h.CompileC("testdata/sites.c", append([]string{"testdata/mistake.c", "-rdynamic"}, flags...)...)
	return h
}

func strictly(h *harness.Host, device, program string) harness.Command {
	return h.Run("sites", device, program, "wrong").With("--strict")
}

func TestFindingsNameTheLinesOfTheProgram(t *testing.T) {
	t.Parallel()
	h := withSites(t)
	h.Serve()
	sent, early := site(t, "send_block", "send_block"), site(t, "free_early", "free_early")
	for _, device := range []string{"rxe0", "mlx4_0", "erdma_0"} {
		strictly(h, device, "stale").Result().MustExit(exitStrict).MustContain("[stale-key]\n      "+sent,
			"registered "+site(t, "stale", "registered"), "lost "+site(t, "stale", "lost"), "function=send_block")
		strictly(h, device, "backlog").Result().MustContain(sent)
	}
	strictly(h, "rxe0", "false_return").Result().MustSucceed().MustContain(early)

	strictly(h, "rxe0", "in_handler").With("--report", "report.json").Result().MustSucceed().MustContain(early)
	var reported struct{ Findings []report.Finding }
	h.ReadJSON("report.json", &reported)
	interrupted := func(f report.Frame) bool { return f.Function == "in_handler" && f.Line > 0 }
	if frames := reported.Findings[0].Sites[0].Frames; !slices.ContainsFunc(frames, interrupted) {
		t.Errorf("the report lacks the function that the signal interrupted: %v", frames)
	}

	again := site(t, "free_again", "free_again")
	both := strictly(h, "rxe0", "twice").Result().MustContain(early, again, "met this 2 times")
	if strings.Count(both.Stderr, again) != 1 {
		t.Errorf("a line that is reached in two ways should be named once:\n%v", both)
	}
	h.WriteFile("known", []byte("in-use function=free_early\n"))
	rest := strictly(h, "rxe0", "twice").With("--suppress", "known").Result().MustContain(again)
	lax := h.Run("sites", "rxe0", "twice", "wrong").Result().MustContain("[in-use]")
	if strings.Contains(rest.Stderr, early) || strings.Contains(lax.Stderr, "sites.c") {
		t.Errorf("a site that is suppressed, or not under --strict, is named:\n%v\n%v", rest, lax)
	}
}

func TestFindingsNameWhatTheProgramsFileTells(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{
		"-O2 -no-pie": `at send_block \(sites\.c:\d+\)\n`,
		"-O0 -g0":     `at send_block \(sites\+0x[0-9a-f]+\)\n`,
		"-s":          `at sites\+0x[0-9a-f]+\n`,
	} {
		strictly(withSites(t, strings.Fields(flags)...), "rxe0", "stale").Result().MustMatch(`\[stale-key\]\s+` + want)
	}
}
