package server

import (
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
)

const (
	// maxStackBytes bounds the stacks that the daemon keeps for one process. Later ones are not named in findings.
	maxStackBytes = 16 << 20
	// frameBytes is about what a decoded frame takes besides its text.
	frameBytes = 128
)

// stackTable holds each of a process's stacks once, so that equal stacks are one pointer.
type stackTable struct {
	known map[string]*ib.Stack
	bytes int
}

// intern returns nil for a stack that is empty, malformed, or new when the table is full.
func (t *stackTable) intern(encoded []byte) *ib.Stack {
	stack := t.known[string(encoded)]
	if stack != nil || t.bytes >= maxStackBytes {
		return stack
	}
	frames := proto.DecodeStack(encoded)
	if len(frames) == 0 {
		return nil
	}
	if t.known == nil {
		t.known = map[string]*ib.Stack{}
	}
	stack = &ib.Stack{Frames: frames}
	t.known[string(encoded)] = stack
	t.bytes += 2*len(encoded) + frameBytes*len(frames)
	return stack
}

// handleCall is [conn.handle], with the stack of a strict process as its owner's call.
func (c *conn) handleCall(q *request, r *response) error {
	var stack []byte
	q.Request, q.payload, stack = proto.CutStack(q.Request, q.payload)
	owner := c.process.client.Owner()
	if !owner.Strict() {
		return c.handle(q, r)
	}
	owner.Call = c.process.stacks.intern(stack)
	defer func() { owner.Call = nil }()
	return c.handle(q, r)
}
