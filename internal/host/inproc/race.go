//go:build race

package inproc

// dma copies unseen by the race detector, as the daemon does. A device's accesses race with the program's
// by design: that is how rings are polled. The built-in copy reports itself even here, and bytes would tear words.
//
//go:norace
func dma(to, from []byte) {
	for ; len(from) >= 8; to, from = to[8:], from[8:] {
		*(*[8]byte)(to) = [8]byte(from)
	}
	if len(from) >= 4 {
		*(*[4]byte)(to) = [4]byte(from)
		to, from = to[4:], from[4:]
	}
	for i, b := range from {
		to[i] = b
	}
}
