package verbstest

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/rxed-project/rxed/emulator"
	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/internal/channel"
)

// emulation is a test's emulator, with the run that the test's devices belong to.
type emulation struct {
	admin *admin.Conn
	token string
}

func emulate(tb testing.TB, specs []string) (*emulation, verbs.Host, error) {
	tb.Helper()
	host := verbs.Host{Socket: filepath.Join(tb.TempDir(), "rxed.sock")}
	daemon, err := emulator.Start(emulator.Config{Socket: host.Socket, Devices: specs, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, host, err
	}
	tb.Cleanup(func() { _ = daemon.Close() })

	conn, err := admin.Dial(host.Socket)
	if err != nil {
		return nil, host, err
	}
	tb.Cleanup(func() { _ = conn.Close() })
	run, err := admin.BeginRun.Call(conn, admin.RunOptions{})
	if err != nil {
		return nil, host, err
	}
	host.Token = run.Token
	e := &emulation{admin: conn, token: run.Token}
	tb.Cleanup(func() {
		tb.Helper()
		e.explainFailure(tb)
		for _, name := range channel.Host(host).OpenFiles() {
			tb.Errorf("verbstest: leak: %s was opened and never closed", name)
		}
	})
	return e, host, nil
}

func (e *emulation) explainFailure(tb testing.TB) {
	tb.Helper()
	if !tb.Failed() {
		return
	}
	findings, err := admin.EndRun.Call(e.admin, e.token)
	if err != nil {
		tb.Logf("verbstest: ask the emulator what went wrong: %v", err)
	}
	for _, finding := range findings {
		tb.Logf("rxed: %s", finding)
	}
}

func (e *emulation) addFault(rule string, seed uint64) (id int, err error) {
	added, err := admin.AddFaults.Call(e.admin, admin.NewFaults{Rules: []string{rule}, Seed: seed})
	if err != nil {
		return 0, err
	}
	return added[0].ID, nil
}

func (e *emulation) tallyFault(id int) (tally, error) {
	rules, err := admin.ListFaults.Call(e.admin, admin.Empty{})
	return tallyOf(id, rules, err)
}

func (e *emulation) removeFault(id int) (tally, error) {
	rules, err := admin.RemoveFaults.Call(e.admin, []int{id})
	return tallyOf(id, rules, err)
}

func tallyOf(id int, rules []report.Fault, err error) (tally, error) {
	for _, r := range rules {
		if r.ID == id {
			return tally{matched: r.Matched, fired: r.Fired, random: r.Seed != nil, summary: r.String()}, nil
		}
	}
	return tally{}, cmp.Or(err, fmt.Errorf("fault rule %d was removed from outside the test", id))
}
