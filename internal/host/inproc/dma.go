package inproc

import "sync/atomic"

// A device's accesses race with the program's by design: that is how rings are
// polled. As on Linux, the race detector does not see them.

// fence orders the accesses before it against those after it.
func fence() {
	var word atomic.Uint32
	word.Add(1)
	word.Load()
}

//go:norace
func load(into, client []byte) {
	fence()
	copy(into, client)
}

//go:norace
func store(client, from []byte, last bool) {
	if last {
		fence()
	}
	copy(client, from)
}
