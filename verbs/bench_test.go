package verbs_test

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

func benchmarkEachDevice(b *testing.B, f func(b *testing.B, from, to *verbstest.Peer)) {
	host := defaultHost(b)
	for _, name := range must(host.Devices())(b) {
		b.Run(name, func(b *testing.B) {
			from, to := verbstest.Attach(b, host).Pair(name, verbs.RC)
			f(b, from, to)
		})
	}
}

// BenchmarkWrite1MiB keeps a few writes between shared buffers in flight. It then
// copies the same buffers as often, and reports its own speed as a share of that.
func BenchmarkWrite1MiB(b *testing.B) {
	const size, inFlight = 1 << 20, 8
	benchmarkEachDevice(b, func(b *testing.B, from, to *verbstest.Peer) {
		source, target := from.MR.Bytes()[:size], to.MR.Bytes()[:size]
		copy(source, pattern(1, size))
		write := verbs.SendWR{Op: verbs.OpWrite, Local: from.MR.SGE(0, size), Remote: to.MR.Remote(0, size)}
		b.SetBytes(size)
		b.ResetTimer()
		for i := range b.N + inFlight {
			if i >= inFlight {
				must(from.CQ.Next(b.Context()))(b)
			}
			if i < b.N {
				check(b, from.QP.PostSend(write))
			}
		}
		b.StopTimer()
		sameBytes(b, target, source)

		start := time.Now()
		for range b.N {
			copy(target, source)
		}
		copying := time.Since(start)
		b.ReportMetric(float64(b.N)*size/1e6/copying.Seconds(), "memcpy-MB/s")
		b.ReportMetric(100*copying.Seconds()/b.Elapsed().Seconds(), "%-of-memcpy")
	})
}

// BenchmarkRead8 is the time from posting a small read to its completion.
func BenchmarkRead8(b *testing.B) {
	for _, way := range []string{"Poll", "Wait"} {
		b.Run(way, func(b *testing.B) {
			benchmarkEachDevice(b, func(b *testing.B, from, to *verbstest.Peer) {
				var c [1]verbs.Completion
				for b.Loop() {
					check(b, from.QP.PostSend(verbs.SendWR{Op: verbs.OpRead, Local: from.MR.SGE(0, 8), Remote: to.MR.Remote(0, 8)}))
					if way == "Wait" {
						must(from.CQ.Wait(b.Context(), c[:]))(b)
					}
					for way == "Poll" && must(from.CQ.Poll(c[:]))(b) == 0 {
						continue
					}
					check(b, c[0].Err())
				}
			})
		})
	}
}
