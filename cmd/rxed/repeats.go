package main

import (
	"regexp"
	"strings"

	"github.com/rxed-project/rxed/emulator/report"
)

// repeatKey is equal for the findings of one cause at one line of the program. The daemon
// tells them apart by their whole stacks, since a suppression may name any frame.
type repeatKey struct {
	pid             int
	wording, places string
}

var numberInText = regexp.MustCompile(`\b(0x[0-9a-f]+|\d+)\b`)

// repeatKeyOf returns false for a finding without sites, which has no repeats.
func repeatKeyOf(f *report.Finding) (repeatKey, bool) {
	wording := f.ID + numberInText.ReplaceAllString(f.Message, "")
	return repeatKey{f.PID, wording, strings.Join(f.Lines()[1:], "\n")}, len(f.Sites) > 0
}

// mergeRepeats counts each repeat with the first of its kind, unless only one of them is suppressed.
func mergeRepeats(findings []reportedFinding) (merged []reportedFinding) {
	type kind struct {
		repeatKey
		suppressed bool
	}
	first := map[kind]int{}
	for _, f := range findings {
		key, repeatable := repeatKeyOf(&f.Finding)
		if i, seen := first[kind{key, f.Suppressed}]; seen && repeatable {
			merged[i].Count += f.Count
			continue
		}
		first[kind{key, f.Suppressed}] = len(merged)
		merged = append(merged, f)
	}
	return merged
}
