package ib

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestTheManualListsEveryFindingIDAndNoOther(t *testing.T) {
	manual, err := os.ReadFile("../../docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	var listed []string
	for _, row := range regexp.MustCompile("(?m)^\\| `\\[([a-z0-9-]+)\\]` \\|").FindAllSubmatch(manual, -1) {
		listed = append(listed, string(row[1]))
	}
	ids := FindingIDs()
	for i, id := range ids {
		if !slices.Contains(listed, id) || slices.Index(ids, id) != i {
			t.Errorf("the id %q is not in the manual, or names two kinds", id)
		}
	}
	for _, id := range listed {
		if !slices.Contains(ids, id) {
			t.Errorf("the manual lists %q, which no finding has", id)
		}
	}
}
