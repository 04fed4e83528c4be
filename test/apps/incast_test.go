//go:build linux && apps

package apps

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/test/internal/harness"
)

// incast has eight hosts send to host1. Each posts all its messages at once and sleeps, so that its share does not
// depend on the scheduler. The link crawls until all have started, and has no limit once they have been measured.
const incast = `set -e
watch_until() {
	until [ -e $1 ]; do rxed status --json >next; mv next status; sleep 0.1; done
}
crawl=$(rxed fault add rate=10mbit,to=host1)
for n in 2 3 4 5 6 7 8 9; do
	bw="ib_send_bw -F -e -x 1 -s 262144 -n 256 -t 256 -p $((0x5000 + n))"
	$bw >server$n & ends="$ends $!"
	until grep -qs ":500$n " /proc/net/tcp /proc/net/tcp6; do sleep 0.02; done
	rxed on host$n $bw host1 >client$n & ends="$ends $!"
done
watch_until started
limit=$(rxed fault add rate=200mbit,to=host1)
rxed fault remove $crawl
watch_until measured
rxed fault remove $limit
for end in $ends; do wait $end; done
`

func TestEightSendersShareOneSlowReceiver(t *testing.T) {
	const senders, warmUp, measured = 8, 8 << 20, 64 << 20
	harness.NeedNamespaces(t)
	h := harness.New(t)
	harness.ReserveCPUs(t)
	cluster := h.Rxed("cluster", "--hosts", "9", "--device", "rxe", "--", "sh", "-c", incast).Start()

	// await returns the senders' counters, by host, once each has sent something and all together have sent so much.
	await := func(what string, bytes uint64) (counters map[string]map[string]uint64, total uint64) {
		cluster.Await(what, func() bool {
			var status report.Status
			if text, err := os.ReadFile(h.Path("status")); err != nil || json.Unmarshal(text, &status) != nil {
				return false
			}
			counters, total = map[string]map[string]uint64{}, 0
			for _, d := range status.Devices {
				if sent := d.Counters[report.BytesSent]; sent > 0 && d.Host != "host1" {
					counters[d.Host], total = d.Counters, total+sent
				}
			}
			return len(counters) == senders && total >= bytes
		})
		return counters, total
	}
	_, start := await("all senders to start", 0)
	h.WriteFile("started", nil)
	before, start := await("the rates to settle", start+warmUp)
	after, end := await("the traffic to be measured", start+measured)
	h.WriteFile("measured", nil)
	cluster.Wait().MustSucceed()

	for _, host := range slices.Sorted(maps.Keys(after)) {
		since := func(counter string) uint64 { return after[host][counter] - before[host][counter] }
		percent, cnps := 100*senders*since(report.BytesSent)/(end-start), since(report.CNPsHandled)
		t.Logf("%s got %d%% of a fair share, and %d CNPs", host, percent, cnps)
		if percent < 50 || cnps == 0 {
			t.Errorf("%s: want at least 50%%, and CNPs", host)
		}
	}
}
