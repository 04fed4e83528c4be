//go:build linux

package conformance

import (
	"path"
	"slices"
	"strings"
	"testing"
)

type outcome string

const (
	pass outcome = "pass"
	skip outcome = "skip"
	fail outcome = "fail"
)

// list holds the exceptions to "every test passes". In its files, a line such as
// "skip: REASON" or "pass or skip: REASON" governs the indented patterns below it.
// The last pattern that matches a test decides.
type list []*entry

type entry struct {
	pattern  string
	outcomes []outcome
	used     bool
}

func readList(t *testing.T, paths ...string) (l list) {
	t.Helper()
	for _, file := range paths {
		var outcomes []outcome
		for line := range strings.Lines(string(testdata(t, file))) {
			switch text := strings.TrimSpace(line); {
			case text == "" || text[0] == '#':
			case line[0] == '\t' && outcomes != nil:
				l = append(l, &entry{pattern: text, outcomes: outcomes})
			default:
				words, reason, _ := strings.Cut(text, ": ")
				outcomes = nil
				for word := range strings.SplitSeq(words, " or ") {
					if reason == "" || !slices.Contains([]outcome{pass, skip, fail}, outcome(word)) {
						t.Fatalf("%s: %q is not \"OUTCOME: REASON\"", file, text)
					}
					outcomes = append(outcomes, outcome(word))
				}
			}
		}
	}
	return l
}

func (l list) expect(test string) []outcome {
	want := []outcome{pass}
	for _, e := range l {
		if matched, _ := path.Match(e.pattern, test); matched {
			want, e.used = e.outcomes, true
		}
	}
	return want
}

func (l list) unused() (patterns []string) {
	for _, e := range l {
		if !e.used {
			patterns = append(patterns, e.pattern)
		}
	}
	return patterns
}
