package logqueue

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/slogtest"
	"testing/synctest"
	"time"
)

// gate is a log whose writes wait until it is opened.
type gate struct {
	open chan struct{}
	text strings.Builder
}

func (g *gate) Write(p []byte) (int, error) {
	<-g.open
	return g.text.Write(p)
}

func blockedLog() (g *gate, log *slog.Logger, end func()) {
	g = &gate{open: make(chan struct{})}
	log, end = Wrap(slog.New(slog.NewTextHandler(g, nil)))
	log.Info("first")
	synctest.Wait()
	return g, log, end
}

func TestHandlerKeepsSlogsRules(t *testing.T) {
	var (
		out bytes.Buffer
		end func()
	)
	slogtest.Run(t, func(*testing.T) slog.Handler {
		out.Reset()
		var log *slog.Logger
		log, end = Wrap(slog.New(slog.NewJSONHandler(&out, nil)))
		return log.Handler()
	}, func(t *testing.T) (fields map[string]any) {
		end()
		if err := json.Unmarshal(out.Bytes(), &fields); err != nil {
			t.Fatal(err)
		}
		return fields
	})
}

func TestDroppedRecordsAreCountedInTheirPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, log, end := blockedLog()
		for i := range Capacity + 7 {
			log.Info("burst", "i", i)
		}
		close(g.open)
		synctest.Wait()
		log.Info("last")
		end()
		lines := strings.Split(strings.TrimSpace(g.text.String()), "\n")
		if len(lines) != Capacity+3 {
			t.Fatalf("the log has %d lines, want %d", len(lines), Capacity+3)
		}
		for i, want := range []string{fmt.Sprint("i=", Capacity-1), "dropped=7", "msg=last"} {
			if line := lines[Capacity+i]; !strings.HasSuffix(line, want) {
				t.Errorf("got %q, want it to end in %s", line, want)
			}
		}
	})
}

func TestEndGivesUpOnAStuckReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, log, end := blockedLog()
		log.Info("second")
		began := time.Now()
		end()
		if waited := time.Since(began); waited != closeLimit {
			t.Errorf("the end took %v, want %v", waited, closeLimit)
		}
		log.Info("third")
		close(g.open)
		synctest.Wait()
		if text := g.text.String(); strings.Count(text, "\n") != 1 {
			t.Errorf("more than the write under way arrived after the end:\n%s", text)
		}
	})
}

func TestFlushIsBounded(t *testing.T) {
	for name, c := range map[string]struct{ eachWrite, first, second time.Duration }{
		"quick": {time.Millisecond, 10 * time.Millisecond, 0},
		"slow":  {300 * time.Millisecond, time.Second, time.Second},
		"stuck": {time.Hour, time.Second, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			q := NewQueue(time.Sleep, nil)
			for range 10 {
				q.Put(c.eachWrite)
			}
			for _, want := range []time.Duration{c.first, c.second} {
				began := time.Now()
				q.Flush(time.Second)
				if waited := time.Since(began); waited != want {
					t.Errorf("a %s writer was waited for for %v, want %v", name, waited, want)
				}
			}
			time.Sleep(10 * c.eachWrite)
		})
	}
}

func TestALogIsQueuedOnlyOnce(t *testing.T) {
	var out bytes.Buffer
	outer, endOuter := Wrap(slog.New(slog.NewTextHandler(&out, nil)))
	_, endInner := Wrap(outer)
	endInner()
	outer.Info("still open")
	endOuter()
	if !strings.Contains(out.String(), "still open") {
		t.Error("ending the inner log ended the outer")
	}
}
