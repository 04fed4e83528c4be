package emulator

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/observe/diagnosis"
)

// run is a run that has begun and whose lease is still held.
type run struct {
	ib.Run
	findings *diagnosis.Report
}

// run returns the run of a token. It must be called on the event loop.
func (e *Emulator) run(token string) (*run, error) {
	if r := e.runs[token]; r != nil {
		return r, nil
	}
	return nil, errors.New("the daemon knows no run with this token")
}

// device returns the device of a name.
func (e *Emulator) device(name string) (*device.Device, error) {
	var names []string
	for _, d := range e.devices {
		if d.Name == name {
			return d, nil
		}
		names = append(names, d.Name)
	}
	return nil, fmt.Errorf("there is no device %q; the daemon has %s", name, strings.Join(names, ", "))
}

func (e *Emulator) identify(token string) *ib.Run {
	if r := e.runs[token]; r != nil {
		return &r.Run
	}
	return nil
}

// report logs a finding, and adds it to its run's report.
func (e *Emulator) report(f ib.Finding) {
	e.findings.Add(f)
	if f.Severity != ib.SeverityLog && f.Owner.Run != nil {
		if r := e.runs[f.Owner.Run.Token]; r != nil {
			r.findings.Add(f)
		}
	}
}

func (e *Emulator) serveRuns() {
	admin.BeginRun.Handle(e.mux, e.beginRun)
	admin.View.Handle(e.mux, func(_ *admin.Session, only []string) (root string, err error) {
		err = e.do(func() (err error) {
			root, err = e.trees.View(only)
			return err
		})
		return root, err
	})
	admin.Follow.Handle(e.mux, func(s *admin.Session, token string) (admin.Empty, error) {
		return admin.Empty{}, e.withRun(token, func(r *run) {
			s.Stream(func(w io.Writer, gone <-chan struct{}) {
				encoder := json.NewEncoder(w)
				r.findings.Follow(gone, func(f admin.Finding) error { return encoder.Encode(f) })
			})
		})
	})
	admin.EndRun.Handle(e.mux, func(_ *admin.Session, token string) (findings []admin.Finding, err error) {
		err = e.withRun(token, func(r *run) {
			e.server.Sweep()
			findings = r.findings.End()
		})
		return findings, err
	})
	admin.Stop.Handle(e.mux, func(s *admin.Session, _ admin.Empty) (admin.Empty, error) {
		s.Stream(func(_ io.Writer, gone <-chan struct{}) {
			e.loop.Stop()
			<-gone
		})
		return admin.Empty{}, nil
	})
}

// withRun calls f on the event loop.
func (e *Emulator) withRun(token string, f func(*run)) error {
	return e.do(func() error {
		r, err := e.run(token)
		if err == nil {
			f(r)
		}
		return err
	})
}

func (e *Emulator) beginRun(s *admin.Session, options admin.RunOptions) (begun admin.Run, err error) {
	r := &run{ib.Run{Token: rand.Text(), Strict: options.Strict, Only: slices.Clone(options.Only)}, diagnosis.NewReport()}
	for _, name := range r.Only {
		if _, err := e.device(name); err != nil {
			return begun, err
		}
	}
	err = e.do(func() (err error) {
		if options.Sysfs {
			if begun.Sysfs, err = e.trees.View(r.Only); err != nil {
				return err
			}
		}
		e.runs[r.Token], begun.Token = r, r.Token
		return nil
	})
	s.OnClose(func() {
		r.findings.End()
		_ = e.loop.Do(func() { delete(e.runs, r.Token) })
	})
	return begun, err
}
