// Package memory reaches the memory of client processes, and makes the memory that the daemon shares with them.
package memory

// Span pairs an address in a client with bytes in the daemon.
type Span struct {
	Addr uint64
	Data []byte
	// Last asks that a written span become visible only after all before it.
	Last bool
}

// Space is the address space of one client.
type Space interface {
	// Read fills the spans in order. It returns how many it filled, and why it stopped short.
	Read(spans []Span) (int, error)
	// Write stores the spans in order. It returns how many it stored, and why it stopped short.
	Write(spans []Span) (int, error)
	// View returns the client's bytes themselves if the daemon has them mapped,
	// else nil. They are valid until the client's next request.
	View(addr uint64, length int) []byte
}
