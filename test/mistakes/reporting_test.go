//go:build linux

package mistakes

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestObjectsLeftAtExitAreListedButNoFailure(t *testing.T) {
	t.Parallel()
	b := newBench(t, "rxe")
	b.expect(b.wrong("objects_left").With("--strict").
		Result(), 0, "WR_FLUSH_ERR", "left at exit: 2 CQs, 2 MRs, 2 PDs, 2 QPs")
	b.expect(b.wrong("objects_left").Result(), 0, "WR_FLUSH_ERR")
	b.expect(b.right("objects_left").With("--strict").Result(), 0, "WR_FLUSH_ERR")
}

func TestRepeatsAreCountedAndQuietLeavesTheReport(t *testing.T) {
	t.Parallel()
	b := newBench(t, "rxe")
	run := b.wrong("missing_grh_thrice")
	b.expect(run.Result(), 0, "EINVAL EINVAL EINVAL", "has no GRH", "met this 3 times in all")
	b.expect(run.With("--quiet", "--report", "report.json").Result(), 0, "EINVAL EINVAL EINVAL")

	var report struct {
		Findings []struct {
			Severity, Command, Device, Message, Remedy string
			PID, Count                                 int
		}
	}
	if err := json.Unmarshal(b.ReadFile("report.json"), &report); err != nil || len(report.Findings) != 1 {
		t.Fatalf("the report is %s: %v", b.ReadFile("report.json"), err)
	}
	if f := report.Findings[0]; f.Severity != "error" || f.Command != "mistake" || f.Device != "rxe0" || f.PID == 0 ||
		f.Count != 3 ||
		!strings.Contains(f.Message, "no GRH") || !strings.Contains(f.Remedy, "is_global") {
		t.Errorf("the finding is %+v", f)
	}
}

func TestAPeerUnderAnotherDaemonIsNamed(t *testing.T) {
	t.Parallel()
	server, client := harness.New(t).Pair("ibv_rc_pingpong", "-g", "1").
		With("--private", "--fault", "timescale=100").Start()
	client.Wait().MustFail().MustContain("transport retry counter exceeded", "If the peer runs under another daemon")
	server.Kill()
}

func TestCorrectProgramsAreQuietUnderStrict(t *testing.T) {
	onEachModel(t, func(b *bench) {
		pingpongs := []string{"ibv_rc_pingpong"}
		if b.model != "erdma" {
			pingpongs = append(pingpongs, "ibv_uc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong")
		}
		for _, program := range pingpongs {
			b.Pair(program, "-g", "1", "-n", "50").With("--strict").Check()
		}
		b.Verifier("--rounds", "5").With("--strict").Check()

		port := harness.FreePort(b.t)
		rping := b.Run("rping", "-a", "127.0.0.1", "-p", port.String(), "-C", "20", "-V").With("--strict")
		harness.Pair{Server: rping.Args("-s"), Client: rping.Args("-c"), Ready: b.daemon.Listening(port)}.Check()
	})
}
