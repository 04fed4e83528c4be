package callers

import (
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/control/proto"
)

func TestEachPlaceHasOneStack(t *testing.T) {
	var table Table
	call := func() Stack { return table.Here() } //nolint:gocritic // Here skips this frame.
	var stacks []Stack
	for len(stacks) < 2 {
		stacks = append(stacks, call())
	}
	if stacks[0] != stacks[1] || stacks[0].Calls == call().Calls {
		t.Error("stacks are not one pointer for each place")
	}
	frames := stacks[0].Calls.Frames
	if !strings.HasSuffix(frames[0].Function, t.Name()) || !slices.Equal(proto.DecodeStack([]byte(stacks[0].Encoded)), frames) {
		t.Errorf("got %v", frames)
	}
}
