//go:build linux

package verbs_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// BenchmarkFabricsTakingTurns is the time of a small write when one goroutine uses several emulators in turn.
func BenchmarkFabricsTakingTurns(b *testing.B) {
	for _, fabrics := range []int{1, 2, 8} {
		b.Run(fmt.Sprint(fabrics), func(b *testing.B) {
			from, to := make([]*verbstest.Peer, fabrics), make([]*verbstest.Peer, fabrics)
			for i := range fabrics {
				from[i], to[i] = verbstest.Pair(b)
			}
			var took []time.Duration
			for i := 0; b.Loop(); i = (i + 1) % fabrics {
				start := time.Now()
				write := verbs.SendWR{Op: verbs.OpWrite, Local: from[i].MR.SGE(0, 8), Remote: to[i].MR.Remote(0, 8)}
				check(b, from[i].QP.PostSend(write))
				must(from[i].CQ.Next(b.Context()))(b)
				took = append(took, time.Since(start))
			}
			slices.Sort(took)
			b.ReportMetric(float64(took[len(took)/2]), "median-ns")
			b.ReportMetric(float64(took[len(took)*99/100]), "p99-ns")
		})
	}
}
