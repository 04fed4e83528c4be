package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/observe/suppress"
)

// policy says which findings fail a run whose command has succeeded.
type policy struct {
	strict, requireTraffic bool
	failOn                 failOn
	suppressions           suppressions
}

func (p *policy) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&p.strict, "strict", false, "report code that passes by luck, and fail if there is any")
	flags.BoolVar(&p.requireTraffic, "require-traffic", false, "fail if no packet is sent")
	flags.Var(&p.failOn, "fail-on",
		"with the `SEVERITY` error, fail for any mistake, even one that the command ignores")
	flags.Var(&p.suppressions, "suppress", "silence the findings that `FILE` lists; may repeat")
	_ = cmd.RegisterFlagCompletionFunc("fail-on", // It fails only for an unknown flag.
		cobra.FixedCompletions([]string{string(report.SeverityError)}, cobra.ShellCompDirectiveNoFileComp))
}

// failOn is the value of --fail-on.
type failOn report.Severity

func (f *failOn) Set(value string) error {
	if report.Severity(value) != report.SeverityError {
		return fmt.Errorf("the only value is %q", report.SeverityError)
	}
	*f = failOn(value)
	return nil
}

func (f *failOn) String() string { return string(*f) }
func (f *failOn) Type() string   { return "string" }

// suppressions is the value of --suppress. It reads each file as it comes, so that a bad one starts nothing.
type suppressions struct{ suppress.List }

func (s *suppressions) Set(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	list, err := suppress.Read(name, file)
	s.List = append(s.List, list...)
	return err
}

func (s *suppressions) String() string { return "" }
func (s *suppressions) Type() string   { return "stringArray" }

// flagBroken returns the flag under which a finding fails the run, if any.
func (p *policy) flagBroken(f *reportedFinding) string {
	switch {
	case f.Suppressed:
		return ""
	case f.Severity == report.SeverityStrict:
		return "--strict"
	case f.Severity != report.SeverityError:
		return ""
	case f.ID == ib.IDNoTraffic.String():
		return "--require-traffic"
	// What a fault rule has asked for is no mistake of the program.
	case p.failOn != "" && f.ID != ib.IDInjected.String():
		return "--fail-on error"
	}
	return ""
}

// judge returns why the run fails although its command has succeeded, or nil.
func (p *policy) judge(findings []reportedFinding) error {
	counts := map[string]int{}
	var lines []string
	for i := range findings {
		f := &findings[i]
		flag := p.flagBroken(f)
		counts[flag]++
		if flag != "" && f.ID != ib.IDNoTraffic.String() && !slices.Contains(lines, f.Suppression) {
			lines = append(lines, f.Suppression)
		}
	}
	var reasons []string
	for _, flag := range []string{"--strict", "--fail-on error"} {
		if counts[flag] > 0 {
			reasons = append(reasons, fmt.Sprintf("%s found %s", flag, counted(counts[flag], "mistake")))
		}
	}
	if counts["--require-traffic"] > 0 {
		reasons = append(reasons, "--require-traffic saw no packet")
	}
	if reasons == nil {
		return nil
	}
	text := "the command succeeded, but " + strings.Join(reasons, ", and ")
	if lines != nil {
		text += "\nTo accept them, put these lines in a file for --suppress:\n  " + strings.Join(lines, "\n  ")
	}
	return errors.New(text)
}

// verdict keeps a program's own failure, and otherwise lets ours count.
func verdict(exit attach.Exit, judgement, err error) error {
	switch {
	case exit.Code != 0:
		return &exitError{exit, err}
	case err != nil:
		return withExitCode(exitCannotRun, err)
	case judgement != nil:
		return withExitCode(exitFindings, judgement)
	}
	return nil
}
