// Package diagnosis collects the findings of runs, and keeps the daemon's log of them readable.
package diagnosis

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
)

const (
	// maxFindings bounds what one run can make the daemon hold.
	maxFindings = 1000
	// linesPerSecond bounds what all clients can write to the log.
	linesPerSecond = 100
)

// Report holds the findings of one run: each cause once for each process and place in it, with a count.
// It is safe for concurrent use.
type Report struct {
	mu       sync.Mutex
	findings []report.Finding
	index    map[cause]int
	ended    bool
	// changed is closed, and replaced, when a finding is added or the run ends.
	changed chan struct{}
}

type cause struct {
	owner *ib.Owner
	text  string
	sites ib.Sites
}

// NewReport returns an empty report.
func NewReport() *Report { return &Report{index: map[cause]int{}, changed: make(chan struct{})} }

// Add notes a finding.
func (r *Report) Add(f ib.Finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := cause{f.Owner, f.Cause, f.Sites}
	if _, seen := r.index[key]; !seen && len(r.findings) >= maxFindings {
		// The severity still counts, since it decides the exit status.
		f.Reason = ib.Because("further findings of this kind are only counted").WithID(ib.IDTooManyFindings)
		key = cause{text: string(f.Severity)}
	}
	if i, seen := r.index[key]; seen {
		r.findings[i].Count++
		return
	}
	r.index[key] = len(r.findings)
	r.findings = append(r.findings, report.Finding{
		Severity: f.Severity, PID: f.Owner.PID, Command: f.Owner.Command, Device: f.Device, QPN: f.QPN, Message: f.Text,
		Remedy: f.Remedy, Count: 1, ID: cmp.Or(f.ID, ib.IDRequestFailed).String(), Sites: sitesOf(f.Sites),
		Host: f.Owner.Host,
	})
	r.announce()
}

func sitesOf(s ib.Sites) (sites []report.Site) {
	add := func(role report.Role, stack *ib.Stack) {
		if stack != nil {
			sites = append(sites, report.Site{Role: role, Frames: stack.Frames})
		}
	}
	add(report.RoleCall, s.Call)
	add(report.RoleRegistered, s.Registered)
	add(report.RoleLost, s.Lost)
	return sites
}

func (r *Report) announce() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// Findings returns the findings so far.
func (r *Report) Findings() []report.Finding {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.findings)
}

// End returns all findings, and makes Follow return once it has passed them on.
func (r *Report) End() []report.Finding {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	r.announce()
	return slices.Clone(r.findings)
}

// Follow passes on each finding, from the first, until the run ends, stop closes or pass fails.
func (r *Report) Follow(stop <-chan struct{}, pass func(report.Finding) error) {
	for next := 0; ; {
		r.mu.Lock()
		fresh, ended, changed := slices.Clone(r.findings[next:]), r.ended, r.changed
		r.mu.Unlock()
		for _, f := range fresh {
			if pass(f) != nil {
				return
			}
		}
		next += len(fresh)
		if ended {
			return
		}
		select {
		case <-changed:
		case <-stop:
			return
		}
	}
}

// Log writes findings to the daemon's log, at a bounded rate. It runs on the event loop.
type Log struct {
	Logger *slog.Logger
	Clock  *clock.Clock

	since          clock.Time
	lines, dropped int
}

// Add logs a finding.
func (l *Log) Add(f ib.Finding) {
	if now := l.Clock.Now(); now.Sub(l.since) >= time.Second {
		if l.dropped > 0 {
			l.Logger.Warn("findings came too fast to log", "dropped", l.dropped)
		}
		l.since, l.lines, l.dropped = now, 0, 0
	}
	l.lines++
	if l.lines > linesPerSecond {
		l.dropped++
		return
	}
	level := slog.LevelWarn
	if f.Severity == ib.SeverityLog || f.Severity == ib.SeverityNote {
		level = slog.LevelInfo
	}
	attrs := []slog.Attr{slog.Int("pid", f.Owner.PID), slog.String("command", f.Owner.Command)}
	if f.ID != 0 {
		attrs = append(attrs, slog.String("id", f.ID.String()))
	}
	if f.Device != "" {
		attrs = append(attrs, slog.String("device", f.Device))
	}
	if f.QPN != 0 {
		attrs = append(attrs, slog.String("qp", fmt.Sprintf("%#x", f.QPN)))
	}
	l.Logger.LogAttrs(context.Background(), level, f.Text, attrs...)
}
