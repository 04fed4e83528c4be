package proto

import (
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/ib"
)

var someFrames = []report.Frame{
	{Module: "a", Function: "f", File: "f.go", Line: 7}, {Module: "a", Offset: 9}, {Module: "b", Function: "g"},
}

func TestAStackTravelsWithARequest(t *testing.T) {
	request, payload, stack := CutStack(WithStack(Request{Op: OpWrite}, []byte("data"), EncodeStack(someFrames)))
	if frames := DecodeStack(stack); request.Op != OpWrite || string(payload) != "data" || !slices.Equal(frames, someFrames) {
		t.Errorf("got %+v, %q and %v", request, payload, frames)
	}
	full := make([]byte, MaxMessage-20)
	if request, payload := WithStack(Request{Op: OpWrite}, full, "stack"); request.Op != OpWrite || len(payload) != len(full) {
		t.Error("a stack was added beyond the size of a message")
	}
	if request, _, stack := CutStack(Request{Op: 5<<StackShift | OpWrite}, []byte("data")); request.Op == OpWrite || stack != nil {
		t.Error("a stack that is longer than its request was accepted")
	}
}

func TestStacksAreBounded(t *testing.T) {
	whole := EncodeStack(someFrames)
	for n := range len(whole) {
		frames := DecodeStack([]byte(whole[:n]))
		if len(frames) == len(someFrames) || !slices.Equal(frames, someFrames[:len(frames)]) {
			t.Errorf("the first %d bytes gave %v", n, frames)
		}
	}
	if n := len(DecodeStack(make([]byte, MaxStack))); n != MaxFrames {
		t.Errorf("got %d frames", n)
	}
	long := slices.Repeat([]report.Frame{{Function: strings.Repeat("f", MaxStack/3)}}, 3)
	if n := len(DecodeStack([]byte(EncodeStack(long)))); n != 2 {
		t.Errorf("%d long frames fitted", n)
	}
}

func TestMalformedEscapesAreRefused(t *testing.T) {
	_, escape, ok := DecodeEscape(Request{File: uint64(EscapeSudo)}, []byte("token/"+strings.Repeat("x", 1000)))
	_, _, unknown := DecodeEscape(Request{File: 99}, []byte("token/name"))
	_, _, nameless := DecodeEscape(Request{}, []byte("token"))
	if !ok || unknown || nameless || escape.Cause != ib.EscapeSudo || len(escape.Command) != maxCommand {
		t.Errorf("got %v, %v, %v and %+v", ok, unknown, nameless, escape)
	}
}
