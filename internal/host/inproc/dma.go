package inproc

import "sync/atomic"

// fence orders the accesses before it against those after it.
func fence() {
	var word atomic.Uint32
	word.Add(1)
	word.Load()
}

func load(into, client []byte) {
	fence()
	dma(into, client)
}

func store(client, from []byte, last bool) {
	if last {
		fence()
	}
	dma(client, from)
}
