package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const module = "github.com/rxed-project/rxed/"

// testID names a test, or with an empty Test a whole package.
type testID struct{ Package, Test string }

func (id testID) String() string {
	return strings.TrimSpace(strings.TrimPrefix(id.Package, module) + " " + id.Test)
}

// event is a line of "go test -json".
type event struct {
	testID
	Action, Output string
}

// report prints what "go test" would, and remembers each test's outcome.
type report struct {
	out     io.Writer
	verbose bool
	// pending holds the output of the tests that are running.
	pending map[testID][]string
	passed  int
	failed  []testID
	skipped map[string][]testID // by reason
}

func newReport(out io.Writer, verbose bool) *report {
	return &report{out: out, verbose: verbose, pending: map[testID][]string{}, skipped: map[string][]testID{}}
}

func (r *report) read(events io.Reader) error {
	lines := bufio.NewScanner(events)
	lines.Buffer(nil, 1<<24)
	for lines.Scan() {
		var e event
		if json.Unmarshal(lines.Bytes(), &e) != nil {
			fmt.Fprintln(r.out, lines.Text())
			continue
		}
		r.add(e)
	}
	return lines.Err()
}

func (r *report) add(e event) {
	switch e.Action {
	case "build-output":
		fmt.Fprint(r.out, e.Output)
	case "output":
		if r.verbose {
			fmt.Fprint(r.out, e.Output)
		}
		if !strings.HasPrefix(e.Output, "=== ") {
			r.pending[e.testID] = append(r.pending[e.testID], e.Output)
		}
	case "pass", "fail", "skip":
		if e.Test == "" {
			r.endPackage(e)
		} else {
			r.endTest(e)
		}
		delete(r.pending, e.testID)
	}
}

func (r *report) endTest(e event) {
	switch e.Action {
	case "pass":
		r.passed++
	case "fail":
		r.fail(e.testID)
	case "skip":
		reason := skipReason(r.pending[e.testID])
		r.skipped[reason] = append(r.skipped[reason], e.testID)
	}
}

func (r *report) endPackage(e event) {
	output := r.pending[e.testID]
	switch e.Action {
	case "pass":
		r.show(output[max(0, len(output)-1):])
	case "fail":
		// A crash or a time-out leaves tests without an end.
		for id := range r.pending {
			if id.Package == e.Package && id.Test != "" {
				r.fail(id)
			}
		}
		r.fail(e.testID)
	}
}

func (r *report) fail(id testID) {
	r.show(r.pending[id])
	delete(r.pending, id)
	r.failed = append(r.failed, id)
}

func (r *report) show(output []string) {
	if !r.verbose {
		fmt.Fprint(r.out, strings.Join(output, ""))
	}
}

var logLine = regexp.MustCompile(`^\s+\w+\.go:\d+: (.+)`)

// skipReason returns the last thing that a test logged.
func skipReason(output []string) string {
	for _, line := range slices.Backward(output) {
		if match := logLine.FindStringSubmatch(line); match != nil {
			return match[1]
		}
	}
	return "no reason was given"
}

func (r *report) sumUp() {
	skipped := 0
	for _, reason := range slices.Sorted(maps.Keys(r.skipped)) {
		fmt.Fprintf(r.out, "\nLeft out, because %s:\n", reason)
		r.list(r.skipped[reason])
		skipped += len(r.skipped[reason])
	}
	if len(r.failed) > 0 {
		fmt.Fprintln(r.out, "\nFailed:")
		r.list(r.failed)
	}
	fmt.Fprintf(r.out, "\n%d passed, %d failed, %d left out\n", r.passed, len(r.failed), skipped)
}

// list gives a line to each test. Several subtests of one test share a line.
func (r *report) list(ids []testID) {
	byTest := map[string][]testID{}
	for _, id := range ids {
		top, _, _ := strings.Cut(id.Test, "/")
		name := testID{id.Package, top}.String()
		byTest[name] = append(byTest[name], id)
	}
	for _, name := range slices.Sorted(maps.Keys(byTest)) {
		if group := byTest[name]; len(group) == 1 {
			fmt.Fprintf(r.out, "    %v\n", group[0])
		} else {
			fmt.Fprintf(r.out, "    %s (%d cases)\n", name, len(group))
		}
	}
}
