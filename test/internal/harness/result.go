//go:build linux

package harness

import (
	"fmt"
	"regexp"
	"strings"
)

const stillRunning = -1

// Result is what a command left behind. Its Must methods end the test when
// they do not hold, and return the result so that they can be chained.
type Result struct {
	Stdout, Stderr string
	// ExitCode is 128 plus the signal's number if a signal ended the command.
	ExitCode int

	process *Process
}

// Output returns standard output followed by standard error.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// rxedLine matches a line of rxed's own, with its indented continuations. It
// may follow a line that the program left unfinished.
var rxedLine = regexp.MustCompile(`\brxed: .*(\n {2,}.*)*`)

// Findings returns the messages that rxed itself wrote to standard error.
func (r Result) Findings() []string { return rxedLine.FindAllString(r.Stderr, -1) }

// MustSucceed requires exit status 0.
func (r Result) MustSucceed() Result {
	r.process.t.Helper()
	return r.MustExit(0)
}

// MustExit requires the given exit status.
func (r Result) MustExit(code int) Result {
	r.process.t.Helper()
	if r.ExitCode != code {
		r.fail(fmt.Sprint("should have exited with ", code))
	}
	return r
}

// MustFail requires any exit status but 0.
func (r Result) MustFail() Result {
	r.process.t.Helper()
	if r.ExitCode == 0 {
		r.fail("should have failed")
	}
	return r
}

// MustBeQuiet requires that there are no [Result.Findings].
func (r Result) MustBeQuiet() Result {
	r.process.t.Helper()
	if len(r.Findings()) > 0 {
		r.fail("should have got no message from rxed")
	}
	return r
}

// MustHaveRightData requires that no stock program has complained of the bytes that it got.
// The pingpongs exit with 0 all the same.
func (r Result) MustHaveRightData() Result {
	r.process.t.Helper()
	if out := r.Output(); strings.Contains(out, "invalid data") || strings.Contains(out, "data mismatch") {
		r.fail("should have got the right data")
	}
	return r
}

// MustPrint requires exactly this standard output.
func (r Result) MustPrint(want string) Result {
	r.process.t.Helper()
	if r.Stdout != want {
		r.fail(fmt.Sprintf("should have printed exactly %q", want))
	}
	return r
}

// MustContain requires each text in the output.
func (r Result) MustContain(texts ...string) Result {
	r.process.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Output(), text) {
			r.fail(fmt.Sprintf("should have printed %q", text))
		}
	}
	return r
}

// MustMatch requires a match of each regular expression in the output.
func (r Result) MustMatch(patterns ...string) Result {
	r.process.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(r.Output()) {
			r.fail(fmt.Sprintf("should have printed a match of %#q", pattern))
		}
	}
	return r
}

func (r Result) fail(why string) {
	r.process.t.Helper()
	r.process.reported = true
	r.process.t.Fatalf("this command %s:\n%v", why, r)
}

// String shows the command, its status and the end of its output.
func (r Result) String() string {
	state := fmt.Sprint("exit status ", r.ExitCode)
	if r.ExitCode == stillRunning {
		state = "still running"
	}
	return fmt.Sprintf("$ %s (%s)%s%s", strings.Join(r.process.cmd.Args, " "), state, tail("stdout", r.Stdout),
		tail("stderr", r.Stderr))
}

func tail(title, text string) string {
	const limit = 6000
	if text == "" {
		return ""
	}
	if len(text) > limit {
		text = "..." + text[len(text)-limit:]
	}
	return "\n[" + title + "]\n" + strings.TrimRight(text, "\n")
}
