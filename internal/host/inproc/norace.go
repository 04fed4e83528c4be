//go:build !race

package inproc

func dma(to, from []byte) { copy(to, from) }
