// Package memorytest holds the contract test of [memory.Space], which fakes must pass as well as the real thing.
package memorytest

import (
	"bytes"
	"errors"
	"testing"

	"github.com/rxed-project/rxed/internal/memory"
)

// Size is how many bytes a [Client] has mapped.
const Size = 1 << 16

// Client is an address space under test.
type Client struct {
	Space memory.Space
	// Bytes is the client's own view of [Size] zeroed bytes at Addr. The address after them is not mapped.
	Addr  uint64
	Bytes []byte
	// End makes the client go, as by exit or exec.
	End func()
}

// TestSpace checks the contract of [memory.Space]. Each subtest gets a new client.
func TestSpace(t *testing.T, newClient func(*testing.T) Client) {
	for _, test := range []struct {
		name string
		run  func(*testing.T, Client)
	}{
		{"ManySpans", manySpans}, {"LaterSpanWins", laterSpanWins}, {"NoBytes", noBytes},
		{"Fault", fault}, {"View", view}, {"Gone", gone},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, newClient(t)) })
	}
}

type access func([]memory.Span) (int, error)

func mustMove(t *testing.T, move access, spans ...memory.Span) {
	t.Helper()
	n, err := move(spans)
	if n != len(spans) || err != nil {
		t.Fatalf("moved %d of %d spans: %v", n, len(spans), err)
	}
}

func mustStop(t *testing.T, move access, after int, reason error, spans ...memory.Span) {
	t.Helper()
	n, err := move(spans)
	if n != after || !errors.Is(err, reason) {
		t.Errorf("stopped after %d spans with %v, want %d and %q", n, err, after, reason)
	}
}

// manySpans uses more spans than one system call takes. Some are neighbours, and some have gaps between them.
func manySpans(t *testing.T, c Client) {
	const count, length = 3000, 5
	data, want := make([]byte, count*length), make([]byte, Size)
	for i := range data {
		data[i] = byte(i%251 + 1)
	}
	var spans []memory.Span
	for i := range count {
		offset, part := i*length+i/3, data[i*length:][:length]
		spans = append(spans, memory.Span{Addr: c.Addr + uint64(offset), Data: part, Last: i%7 == 6})
		copy(want[offset:], part)
	}
	mustMove(t, c.Space.Write, spans...)
	if !bytes.Equal(c.Bytes, want) {
		t.Error("the wrong bytes were written")
	}
	written := bytes.Clone(data)
	clear(data)
	mustMove(t, c.Space.Read, spans...)
	if !bytes.Equal(data, written) {
		t.Error("the wrong bytes were read")
	}
}

func laterSpanWins(t *testing.T, c Client) {
	first, second := memory.Span{Addr: c.Addr, Data: []byte("abcd")}, memory.Span{Addr: c.Addr + 1, Data: []byte("XY")}
	mustMove(t, c.Space.Write, first, second)
	if got := string(c.Bytes[:4]); got != "aXYd" {
		t.Errorf("overlapping spans left %q", got)
	}
}

func noBytes(t *testing.T, c Client) {
	for _, move := range []access{c.Space.Read, c.Space.Write} {
		mustMove(t, move)
		mustMove(t, move, memory.Span{Addr: c.Addr}, memory.Span{Addr: c.Addr, Data: []byte{0}})
	}
}

func fault(t *testing.T, c Client) {
	for _, bad := range []uint64{c.Addr + Size, c.Addr + Size - 1, 1<<64 - 1} {
		clear(c.Bytes)
		spans := []memory.Span{
			{Addr: c.Addr, Data: []byte{1}}, {Addr: bad, Data: []byte{2, 2}}, {Addr: c.Addr + 1, Data: []byte{3}},
		}
		mustStop(t, c.Space.Write, 1, memory.ErrFault, spans...)
		if c.Bytes[0] != 1 || c.Bytes[1] != 0 {
			t.Errorf("the spans around a fault at %#x left %v, want [1 0]", bad, c.Bytes[:2])
		}
		c.Bytes[0] = 4
		mustStop(t, c.Space.Read, 1, memory.ErrFault, spans...)
		if spans[0].Data[0] != 4 {
			t.Errorf("the span before a fault at %#x was not read", bad)
		}
		mustStop(t, c.Space.Write, 0, memory.ErrFault, spans[1:]...)
		mustMove(t, c.Space.Write, spans[2])
	}
}

func view(t *testing.T, c Client) {
	if c.Space.View(c.Addr+Size-1, 2) != nil {
		t.Error("a view reaches past the mapping")
	}
	seen := c.Space.View(c.Addr+8, 4)
	if seen == nil {
		return // A space need not offer any.
	}
	copy(c.Bytes[8:], "live")
	if string(seen) != "live" {
		t.Errorf("the view shows %q, not the client's bytes", seen)
	}
}

func gone(t *testing.T, c Client) {
	c.End()
	span := memory.Span{Addr: c.Addr, Data: []byte{1}}
	mustStop(t, c.Space.Write, 0, memory.ErrGone, span)
	mustStop(t, c.Space.Read, 0, memory.ErrGone, span)
	if c.Bytes[0] != 0 || c.Space.View(c.Addr, 1) != nil {
		t.Error("the memory of a client that has gone is still in reach")
	}
}
