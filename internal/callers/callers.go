// Package callers names the calls that are under way in a goroutine, for the findings of a strict run.
package callers

import (
	"os"
	"runtime"
	"sync"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
)

// maxStacks bounds a table. Later stacks are not named.
const maxStacks = 1 << 14

// Stack is a goroutine's calls, and the same as a request carries them. The zero value is an unknown stack.
type Stack struct {
	Calls   *ib.Stack
	Encoded string
}

// Table holds each stack once. Its zero value is ready, and it is safe for concurrent use.
type Table struct {
	mu    sync.Mutex
	known map[counters]Stack
}

type counters [proto.MaxFrames]uintptr

// Here returns the stack of its caller's caller.
func (t *Table) Here() Stack {
	const skipped = 3 // Callers, Here and its caller
	var here counters
	n := runtime.Callers(skipped, here[:])
	t.mu.Lock()
	defer t.mu.Unlock()
	stack, known := t.known[here]
	if known || len(t.known) >= maxStacks {
		return stack
	}
	if t.known == nil {
		t.known = map[counters]Stack{}
	}
	t.known[here] = describe(here, n)
	return t.known[here]
}

func describe(here counters, n int) Stack {
	var frames []report.Frame
	calls := runtime.CallersFrames(here[:n])
	for more := n > 0; more; {
		var call runtime.Frame
		call, more = calls.Next()
		frames = append(frames, report.Frame{Module: os.Args[0], Function: call.Function, File: call.File, Line: call.Line})
	}
	return Stack{&ib.Stack{Frames: frames}, proto.EncodeStack(frames)}
}
