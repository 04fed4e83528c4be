package transport

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// SendQueue is a device model's send ring.
type SendQueue interface {
	// NextSend copies the next posted entry into a zeroed r. It returns false if there is none.
	NextSend(r *ib.SendRequest) bool
	// ReleaseSends says that the n oldest entries are finished, before their completions are published.
	ReleaseSends(n uint32)
}

// ReceiveQueue is a device model's receive ring, shared or not.
type ReceiveQueue interface {
	// NextReceive copies the next posted entry into r and takes it off the ring. It returns false if there is none.
	NextReceive(r *ib.ReceiveRequest) bool
}

// CompletionRing is a device model's completion ring.
type CompletionRing interface {
	// Push adds an entry, which need not be visible before Publish. It returns false if the ring is full.
	Push(c *ib.Completion) bool
	// Publish makes the pushed entries visible. It reports whether they call for a completion event.
	Publish() (notify bool)
}

// Follower is a CompletionRing in the client's own memory, where each write may cost a system call.
type Follower interface {
	// PushBehind stores spans of that memory and then makes an entry visible, in one write. Publish must follow.
	// If it returns false it has added no entry, and may have stored some of the spans.
	PushBehind(spans []memory.Span, c *ib.Completion) bool
}

// Substituter is a CompletionRing whose entries cannot express every status.
type Substituter interface {
	// Substitute returns the status that the program will see for a completion.
	Substitute(c *ib.Completion) ib.Status
}

// SharedQueue is a device model's shared receive ring.
type SharedQueue interface {
	ReceiveQueue
	// Waiting returns how many entries are posted and not yet taken.
	Waiting() uint32
}
