//go:build linux && apps

package apps

import (
	"strings"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/test/internal/harness"
)

const fourHosts = "host1,host2,host3,host4"

func TestJobsAcrossFourHosts(t *testing.T) {
	for name, job := range map[string]func(*harness.Host) []string{
		// The settings choose a transport: Debian's configuration leaves UCX out.
		"OpenMPI": func(h *harness.Host) []string {
			return []string{"mpirun", "-H", fourHosts, "--mca", "pml", "ucx", "--mca", "osc", "ucx", buildJob(h)}
		},
		"MPICH": func(h *harness.Host) []string {
			flags := h.Command("mpicc.mpich", "-show").Check().Stdout
			job := h.CompileC("testdata/mpi.c", strings.Fields(flags)[1:]...)
			return []string{"mpiexec.mpich", "-hosts", fourHosts, "-n", "4", job}
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.NeedNamespaces(t)
			h := harness.New(t)
			h.Setenv("SHELL=/bin/sh") // or mpirun looks at nobody's
			argv := job(h)
			harness.ReserveCPUs(t)
			// Ranks that leave MPI_Finalize first may leave a peer's last message unanswered, which is a finding.
			h.Rxed("cluster", "--hosts", "4", "--report", "report", "--").Args(argv...).Result().MustSucceed().
				MustContain("4 ranks checked their results")
			var outcome struct{ Traffic []report.Traffic }
			h.ReadJSON("report", &outcome)
			sent, received := map[string]uint64{}, map[string]uint64{}
			for _, traffic := range outcome.Traffic {
				sent[traffic.Host] += traffic.BytesSent
				received[traffic.Host] += traffic.BytesReceived
			}
			// Each rank passes on a message of this size, which a read may fetch.
			const largest = 797161
			for host := range strings.SplitSeq(fourHosts, ",") {
				if min(sent[host], received[host]) < largest {
					t.Errorf("%s sent %d bytes and received %d", host, sent[host], received[host])
				}
			}
		})
	}
}

// failOver cuts off each server in turn. The client stays with one until that fails.
const failOver = `set -e
for host in host2 host3; do
	rxed on $host failover serve $host:7471 2>$host.log &
	until grep -qs listening $host.log; do sleep 0.02; done
done
mkfifo questions answers
failover ask host2:7471 host3:7471 <questions >answers &
exec 3>questions 4<answers
ask() { echo $1 >&3; read answer <&4; echo "$answer"; }

ask first
cut=$(rxed fault add isolate=host2)
ask without
rxed fault remove $cut
rxed fault add isolate=host3
ask healed
`

func TestClientFailsOverAndReturns(t *testing.T) {
	harness.NeedNamespaces(t)
	h := harness.New(t)
	h.BuildGo("examples/failover")
	harness.ReserveCPUs(t)
	h.Rxed("cluster", "--hosts", "3", "--require-traffic", "--", "sh", "-c", failOver).Result().MustSucceed().
		MustContain("10.47.91.2:7471: FIRST", "10.47.91.3:7471: WITHOUT", "10.47.91.2:7471: HEALED")
}
