package verbstest

import (
	"io"
	"slices"
	"strings"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/observe/symbols"
)

// Findings returns the mistakes and notes about the test so far: each cause once, with a count.
func (f *Fabric) Findings() []report.Finding {
	f.tb.Helper()
	f.needEmulator("findings")
	f.check(f.emulator.Settle())
	// The peers' own buffers count against RLIMIT_MEMLOCK, and a test must not depend on its machine.
	memlock := func(found report.Finding) bool { return found.ID == ib.IDMemlock.String() }
	var findings []report.Finding
	for _, run := range f.state.runs {
		findings = append(findings, run.Findings.Findings()...)
	}
	return symbols.Resolve(slices.DeleteFunc(findings, memlock))
}

// ExpectFinding says that the test makes a mistake on purpose. At its end, the Message (not the ID)
// of some finding must contain the given words, and those that do are no failure.
func (f *Fabric) ExpectFinding(words string) {
	f.tb.Helper()
	f.needEmulator("findings")
	f.state.expected = append(f.state.expected, words)
}

// judge holds the findings against the test, and explains a failure.
func (f *Fabric) judge() {
	f.tb.Helper()
	findings := f.Findings()
	for _, words := range f.state.expected {
		says := func(found report.Finding) bool { return strings.Contains(found.Message, words) }
		if !slices.ContainsFunc(findings, says) {
			f.tb.Errorf("verbstest: no finding says %q", words)
		}
	}
	findings = slices.DeleteFunc(findings, func(found report.Finding) bool {
		claims := func(words string) bool { return strings.Contains(found.Message, words) }
		fails := found.Severity == report.SeverityStrict && !slices.ContainsFunc(f.state.expected, claims)
		if fails {
			f.tb.Errorf("rxed: %s", strings.Join(found.Lines(), "\n"))
		}
		return fails
	})
	if !f.tb.Failed() {
		return
	}
	for _, found := range findings {
		f.tb.Logf("rxed: %s", strings.Join(found.Lines(), "\n"))
	}
	f.tb.Logf("verbstest: the fabric's seed was %s=%d", envSeed, f.seed)
}

// Capture writes every packet to w as pcapng, from another goroutine, until stop is called or the test ends.
func (f *Fabric) Capture(w io.Writer) (stop func() report.CaptureTotals) {
	f.tb.Helper()
	f.needEmulator("captures")
	end, err := core.CaptureTo(f.emulator, w)
	f.check(err)
	stop = func() report.CaptureTotals {
		f.tb.Helper()
		totals, err := end()
		f.check(err)
		return totals
	}
	f.tb.Cleanup(func() { stop() })
	return stop
}

func (f *Fabric) needEmulator(what string) {
	if f.emulator == nil {
		f.tb.Helper()
		f.tb.Fatalf("verbstest: %s need a fabric from NewFabric", what)
	}
}
