//go:build linux

package mistakes

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/test/internal/harness"
)

type runReport struct {
	Findings []struct {
		ID, Suppression string
		Suppressed      bool
	}
	Traffic []report.Traffic
}

func (b *bench) report() (r runReport) {
	b.t.Helper()
	b.ReadJSON("report.json", &r)
	return r
}

func TestRequireTraffic(t *testing.T) {
	onEachModel(t, func(b *bench) {
		moves := b.right("unknown_rkey").With("--require-traffic", "--report", "report.json")
		for range 2 { // A run is not credited with another's traffic.
			moves.Check()
			traffic := b.report().Traffic
			if len(traffic) != 1 || traffic[0].Device != b.device || traffic[0].PacketsSent != 2 || traffic[0].PacketsReceived != 2 ||
				traffic[0].BytesSent == 0 || traffic[0].BytesReceived != traffic[0].BytesSent {
				b.t.Errorf("a write and its ACK are reported as %+v", traffic)
			}
		}
		b.right("no_listener").With("--require-traffic").Check()

		for script, cause := range map[string]string{
			"true":                     "no process opened a device",
			"ibv_devinfo":              "a process opened a device, and did not use it",
			"ibv_devinfo; ibv_devinfo": "choose shared memory",
		} {
			idle := b.Run("sh", "-c", script)
			idle.With("--require-traffic").Result().MustExit(exitStrict).MustContain(cause, "[no-traffic]", "--require-traffic saw no packet")
			idle.With("--strict").Result().MustSucceed().MustContain(cause)
			idle.Check()
		}
		b.Run("false").With("--require-traffic").Result().MustExit(1)
	})
}

func TestFailOnErrorFailsAMistakeThatWasIgnored(t *testing.T) {
	t.Parallel()
	b := newBench(t, "rxe")
	b.wrong("pd_in_use").With("--fail-on", "error").Result().MustExit(exitStrict).MustContain("[in-use]", "--fail-on error found 1 mistake")
	b.right("pd_in_use").With("--fail-on", "error").Check()
	b.Run("true").With("--fail-on", "warning").Result().MustExit(2).MustContain(`the only value is "error"`)
	b.Run("sh", "-c", "! ibv_devinfo").With("--fail-on", "error", "--fault", "fail=open_device").Result().MustSucceed().MustContain("[injected]")
}

func TestSuppressionsSilenceWhatTheyName(t *testing.T) {
	t.Parallel()
	b := newBench(t, "rxe")
	run := b.wrong("never_signalled").With("--strict", "--report", "report.json")
	_, pasted, _ := strings.Cut(run.Result().MustExit(exitStrict).Stderr, "for --suppress:\n")
	b.WriteFile("known", []byte(pasted))
	run.With("--suppress", "known").Check()
	if found := b.report().Findings; len(found) != 1 || !found[0].Suppressed || found[0].Suppression != strings.TrimSpace(pasted) {
		t.Errorf("the report has %+v for the line %q", found, pasted)
	}

	b.WriteFile("other", []byte("# not ours\n"+regexp.MustCompile(`command=\S+`).ReplaceAllString(pasted, "command=other*")))
	run.With("--suppress", "other").Result().MustExit(exitStrict).MustMatch(`other:2: the suppression ".*" matched nothing`)
	b.WriteFile("typo", []byte("\nin_use\n"))
	run.With("--suppress", "typo").Result().MustExit(2).MustContain(`typo:2: no finding has the id "in_use"; the nearest are in-use`)
	run.With("--suppress", "absent").Result().MustExit(2).MustContain("absent: no such file")
}

func TestAPrivateRunNamesTheClientsThatItLeaves(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	const script = `ibv_asyncwatch >events 2>&1 & echo $! >pid; until grep -q "async event FD" events; do sleep 0.01; done`
	result := h.Run("sh", "-c", "stdbuf -oL "+script).With("--private").Result().MustSucceed()
	result.MustContain("pid " + strings.TrimSpace(string(h.ReadFile("pid"))) + ": ibv_asyncwatch is still attached")
}
