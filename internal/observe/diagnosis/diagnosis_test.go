package diagnosis

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
)

func finding(owner *ib.Owner, severity ib.Severity, cause, text string) ib.Finding {
	return ib.Finding{Severity: severity, Owner: owner, Reason: ib.Reason{Cause: cause, Text: text}}
}

func TestEachCauseIsKeptOnceForEachProcess(t *testing.T) {
	r, a, b := NewReport(), &ib.Owner{PID: 1}, &ib.Owner{PID: 2}
	r.Add(finding(a, ib.SeverityError, "key", "key 7"))
	r.Add(finding(b, ib.SeverityError, "key", "key 8"))
	r.Add(finding(a, ib.SeverityError, "key", "key 9"))
	r.Add(finding(a, ib.SeverityError, "length", "length 0"))
	got := ""
	for _, f := range r.End() {
		got += fmt.Sprintf("%d %s x%d; ", f.PID, f.Message, f.Count)
	}
	if want := "1 key 7 x2; 2 key 8 x1; 1 length 0 x1; "; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFullReportStillCountsEachSeverity(t *testing.T) {
	r, owner := NewReport(), &ib.Owner{}
	for i := range maxFindings + 5 {
		r.Add(finding(owner, ib.SeverityError, fmt.Sprint(i), "wrong"))
	}
	r.Add(finding(owner, ib.SeverityStrict, "luck", "lucky"))
	all := r.End()
	if len(all) != maxFindings+2 {
		t.Fatalf("the report has %d findings", len(all))
	}
	if rest := all[maxFindings:]; rest[0].Count != 5 || string(rest[1].Severity) != string(ib.SeverityStrict) {
		t.Errorf("it ends in %+v", rest)
	}
}

// Were a repeat counted among the further findings, it would escape its suppression.
func TestFullReportKnowsItsRepeats(t *testing.T) {
	r, owner := NewReport(), &ib.Owner{}
	for i := range maxFindings + 1 {
		r.Add(finding(owner, ib.SeverityError, fmt.Sprint(i%maxFindings), "wrong"))
	}
	if all := r.End(); len(all) != maxFindings || all[0].Count != 2 {
		t.Errorf("the report has %d findings, and the first came %d times", len(all), all[0].Count)
	}
}

func TestFollowerGetsEverythingAndHoldsNobodyUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, owner, passed := NewReport(), &ib.Owner{}, make(chan string)
		r.Add(finding(owner, ib.SeverityError, "a", "before "))
		go func() {
			defer close(passed)
			r.Follow(nil, func(f report.Finding) error {
				passed <- f.Message
				return nil
			})
		}()
		synctest.Wait()
		r.Add(finding(owner, ib.SeverityError, "b", "meanwhile"))
		r.End()
		got := ""
		for message := range passed {
			got += message
		}
		if got != "before meanwhile" {
			t.Errorf("the follower got %q", got)
		}
	})
}

func TestFollowingEndsWithTheFollower(t *testing.T) {
	r, stop, calls := NewReport(), make(chan struct{}), 0
	close(stop)
	r.Follow(stop, nil)
	r.Add(finding(&ib.Owner{}, ib.SeverityError, "a", "a"))
	r.Add(finding(&ib.Owner{}, ib.SeverityError, "b", "b"))
	r.Follow(nil, func(report.Finding) error {
		calls++
		return errors.New("gone")
	})
	if calls != 1 {
		t.Errorf("a follower that failed was called %d times", calls)
	}
}

func TestLogIsBoundedAndSaysWhatItDropped(t *testing.T) {
	var out strings.Builder
	now := new(clock.Clock)
	log := Log{Logger: slog.New(slog.NewTextHandler(&out, nil)), Clock: now}
	f := finding(&ib.Owner{PID: 7, Command: "server"}, ib.SeverityError, "key", "wrong")
	f.Device, f.QPN = "rxe0", 0x12
	for range linesPerSecond + 3 {
		log.Add(f)
	}
	now.Advance(clock.Time(time.Second))
	log.Add(finding(f.Owner, ib.SeverityNote, "left", "left"))
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(lines) != linesPerSecond+2 {
		t.Fatalf("the log has %d lines", len(lines))
	}
	for i, want := range []string{
		"level=WARN msg=wrong pid=7 command=server device=rxe0 qp=0x12", "dropped=3",
		"level=INFO msg=left pid=7 command=server",
	} {
		if line := lines[linesPerSecond-1+i]; !strings.HasSuffix(line, want) {
			t.Errorf("got %s, want %s", line, want)
		}
	}
}
