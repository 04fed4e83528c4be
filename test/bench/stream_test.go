//go:build bench

package bench

import (
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// BenchmarkStream runs one Go program, as two processes, over package rdmanet and over loopback TCP.
func BenchmarkStream(b *testing.B) {
	h, _, all := serve(b)
	program := h.BuildGo("test/bench/programs/stream")
	rate := func(command harness.Command) float64 {
		address := "127.0.0.1:" + harness.FreePort(b).String()
		server := command.Args("serve", address).Start()
		server.AwaitOutput("listening")
		defer func() { server.Wait().MustExit(0) }()
		return numbers(b, command.Args("send", address).Check().Stdout)[0]
	}
	tcp, stream := all.of("GB/s", "Go's TCP"), compare("`rdmanet`, 64 KiB calls", "GB/s")
	for range *rounds {
		tcp.add(rate(h.Command(program, "tcp")))
		for _, s := range settings(devices, byDefault) {
			stream.add(s, rate(h.Run(program, "rdma").With(s.flags()...)))
		}
	}
	stream.report(tcp)
}
