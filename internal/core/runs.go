package core

import (
	"errors"
	"slices"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/observe/diagnosis"
)

// Run is a group of clients that share options and a report: one "rxed run", or one test.
type Run struct {
	ib.Run
	Findings *diagnosis.Report
	escapes  []ib.Escape
}

func (r *Run) identity() *ib.Run {
	if r == nil {
		return nil
	}
	return &r.Run
}

// BeginRun starts a run, to which the clients that present its token belong.
func (c *Core) BeginRun(options ib.Run) (*Run, error) {
	if err := c.CheckDeviceNames(options.Only); err != nil {
		return nil, err
	}
	options.Only = slices.Clone(options.Only)
	r := &Run{Run: options, Findings: diagnosis.NewReport()}
	c.runs[r.Token] = r
	return r, nil
}

// Run returns the run of a token, or nil for an empty token.
func (c *Core) Run(token string) (*Run, error) {
	r := c.runs[token]
	if r == nil && token != "" {
		return nil, errors.New("the daemon knows no run with this token")
	}
	return r, nil
}

// ForgetRun makes a run's token unknown. Its clients carry on.
func (c *Core) ForgetRun(r *Run) { delete(c.runs, r.Token) }

// Findings returns what has been found about all clients.
func (c *Core) Findings() []report.Finding { return c.findings.Findings() }

// report logs a finding, and adds it to the reports that it belongs in.
func (c *Core) report(f ib.Finding) {
	c.findingLog.Add(f)
	if f.Severity == ib.SeverityLog {
		return
	}
	c.findings.Add(f)
	if f.Owner.Run != nil {
		if r := c.runs[f.Owner.Run.Token]; r != nil {
			r.Findings.Add(f)
		}
	}
}
