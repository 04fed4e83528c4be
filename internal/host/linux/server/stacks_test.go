package server

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/control/proto"
)

func TestAProcessHasEachStackOnceAndOnlySoMany(t *testing.T) {
	const size = 4000
	stack := func(line int) []byte {
		return []byte(proto.EncodeStack([]report.Frame{{Function: strings.Repeat("f", size), Line: line}}))
	}
	var table stackTable
	first := table.intern(stack(0))
	for line := range maxStackBytes / size {
		table.intern(stack(line))
	}
	if first == nil || table.intern(stack(0)) != first || table.intern(stack(1)) == first {
		t.Error("stacks are not one pointer each")
	}
	if table.intern(stack(maxStackBytes)) != nil {
		t.Errorf("the table holds %d bytes, and takes more", table.bytes)
	}
}
