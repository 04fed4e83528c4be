package daemon

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/ib"
)

func (d *Daemon) serveRuns() {
	admin.BeginRun.Handle(d.mux, d.beginRun)
	admin.View.Handle(d.mux, func(_ *admin.Session, only []string) (string, error) {
		return d.View(only)
	})
	admin.Follow.Handle(d.mux, func(s *admin.Session, token string) (admin.Empty, error) {
		return admin.Empty{}, d.withRun(token, func(r *core.Run) {
			s.Stream(func(w io.Writer, gone <-chan struct{}) {
				encoder := json.NewEncoder(w)
				r.Findings.Follow(gone, func(f report.Finding) error { return encoder.Encode(f) })
			})
		})
	})
	admin.EndRun.Handle(d.mux, func(_ *admin.Session, token string) (findings []report.Finding, err error) {
		err = d.withRun(token, func(r *core.Run) {
			d.server.Sweep()
			findings = r.Findings.End()
		})
		return findings, err
	})
	admin.GetUsage.Handle(d.mux, func(_ *admin.Session, token string) (usage ib.Usage, err error) {
		err = d.withRun(token, func(r *core.Run) { usage = d.core.Usage(r) })
		return usage, err
	})
	admin.Stop.Handle(d.mux, func(s *admin.Session, _ admin.Empty) (admin.Empty, error) {
		s.Stream(func(_ io.Writer, gone <-chan struct{}) {
			d.loop.Stop()
			<-gone
		})
		return admin.Empty{}, nil
	})
}

// withRun calls f on the event loop.
func (d *Daemon) withRun(token string, f func(*core.Run)) error {
	if token == "" {
		return errors.New("the request needs the token of a run")
	}
	return d.Do(func(c *core.Core) error {
		r, err := c.Run(token)
		if err == nil {
			f(r)
		}
		return err
	})
}

func (d *Daemon) beginRun(s *admin.Session, options admin.RunOptions) (begun admin.Run, err error) {
	begun.Token = rand.Text()
	err = d.Do(func(c *core.Core) error {
		r, err := c.BeginRun(ib.Run{
			Token: begun.Token, Strict: options.Strict, Only: options.Only, Private: options.Private,
			Namespace: d.sessions[s],
		})
		if err != nil {
			return err
		}
		if options.Mounted {
			d.refreshCountersDuring(r)
		}
		s.OnClose(func() {
			r.Findings.End()
			_ = d.loop.Do(func() { c.ForgetRun(r) })
		})
		return nil
	})
	if err == nil && options.Sysfs {
		begun.Sysfs, err = d.View(options.Only)
	}
	return begun, err
}

// counterPeriod is how old the counter files may be for a run that reads them without the shim.
const counterPeriod = 250 * time.Millisecond

func (d *Daemon) refreshCountersDuring(r *core.Run) {
	var timer *clock.Timer
	timer = d.loop.Clock.NewTimer(func() {
		if _, err := d.core.Run(r.Token); err == nil {
			d.trees.syncAllCounters(func() { d.loop.Post(func() { timer.Set(counterPeriod) }) })
		}
	})
	timer.Set(0)
}

// View returns the sysfs tree of the named devices, which it writes off the event loop.
func (d *Daemon) View(only []string) (root string, err error) {
	write, err := core.Ask(d, func(c *core.Core) (func() (string, error), error) {
		return d.trees.view(only), c.CheckDeviceNames(only)
	})
	if err != nil {
		return "", err
	}
	return write()
}

// Settle takes note at once of the clients that have gone, so that what they left behind is among the findings.
func (d *Daemon) Settle() error { return d.loop.Do(d.server.Sweep) }

func (d *Daemon) serveFaults() {
	admin.AddFaults.Handle(d.mux, d.addFaults)
	admin.ListFaults.Handle(d.mux, func(*admin.Session, admin.Empty) ([]report.Fault, error) {
		return core.Ask(d, func(c *core.Core) ([]report.Fault, error) { return c.Faults(), nil })
	})
	admin.RemoveFaults.Handle(d.mux, func(_ *admin.Session, ids []int) ([]report.Fault, error) {
		defer d.awaitCluster()
		return core.Ask(d, func(c *core.Core) ([]report.Fault, error) { return c.RemoveFaults(ids...) })
	})
}

func (d *Daemon) addFaults(s *admin.Session, request admin.NewFaults) ([]report.Fault, error) {
	defer d.awaitCluster()
	return core.Ask(d, func(c *core.Core) ([]report.Fault, error) {
		run, err := c.Run(request.Run)
		if err != nil {
			return nil, err
		}
		added, err := c.AddFaults(request.Rules, request.Seed, run)
		if err == nil && run != nil {
			s.OnClose(func() {
				_ = d.loop.Do(func() {
					for _, rule := range added {
						_, _ = c.RemoveFaults(rule.ID) // "rxed fault remove" may have been first
					}
				})
			})
		}
		return added, err
	})
}

func (d *Daemon) serveStatus() {
	admin.GetStatus.Handle(d.mux, func(_ *admin.Session, withQPs bool) (report.Status, error) {
		return d.Status(withQPs)
	})
}

// Status describes the daemon. Listing QPs costs time in proportion.
func (d *Daemon) Status(withQPs bool) (report.Status, error) {
	status, err := core.Status(d, withQPs)
	status.PID, status.Socket = os.Getpid(), d.socket.path
	return status, err
}
