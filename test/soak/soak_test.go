//go:build linux && soak

// Package soak keeps one daemon under checked traffic, churn and faults, and watches its memory.
package soak

import (
	"flag"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

var duration = flag.Duration("duration", 10*time.Minute, "how long to go on")

// Faults that RC must hide from the program.
var faults = []string{
	"--fault", "drop=0.5%", "--fault", "duplicate=1%", "--fault", "reorder=1%", "--fault", "corrupt=0.2%",
}

func TestSoak(t *testing.T) {
	h := harness.New(t)
	daemon := h.Serve(harness.EveryModel...)
	before := daemon.Holdings()
	lasting := startLastingTraffic(h)

	var resident []int
	const fewestRounds = 8
	for end := time.Now().Add(*duration); time.Now().Before(end) || len(resident) < fewestRounds; {
		round := len(resident)
		// A subtest lets go of its processes and their output.
		if !t.Run(strconv.Itoa(round), func(t *testing.T) { churn(t, daemon, round) }) {
			return
		}
		resident = append(resident, daemon.ResidentBytes())
	}

	var requests, bytes uint64
	for _, traffic := range lasting {
		server, client := traffic.Finish()
		for _, end := range []harness.Result{server, client} {
			requests, bytes = requests+end.Verified()["requests"], bytes+end.Verified()["bytes"]
		}
	}
	var resent uint64
	for _, d := range harness.Models {
		resent += daemon.Counter(d.Name, "packets_retransmitted")
	}
	t.Logf("%d rounds of churn; the lasting pairs checked %d requests and %d MiB; %d retransmissions", len(resident),
		requests, bytes>>20, resent)
	if resent == 0 {
		t.Error("the faults never struck")
	}
	checkFlat(t, resident)
	daemon.AwaitHoldings(before)
}

// startLastingTraffic connects each device to the next over a faulty link, beside UC and UD on a sound one.
func startLastingTraffic(h *harness.Host) (lasting []harness.Traffic) {
	for i, d := range harness.Models {
		next := harness.Models[(i+1)%len(harness.Models)]
		lasting = append(lasting, h.Verifier("--events", "--ack-timeout", "12", "--seed", strconv.Itoa(i)).
			Devices(d.Name, next.Name).With(faults...).Endless())
	}
	return append(lasting, h.Verifier("--events", "--type", "uc").Endless(),
		h.Verifier("--events", "--type", "ud", "--srq").Endless())
}

// churn runs clients that come and go in every way.
func churn(t *testing.T, daemon *harness.Daemon, round int) {
	daemon, h := daemon.Visit(t)
	only := []string{"--only", harness.Models[round%len(harness.Models)].Name}
	pick := func(choices ...string) string { return choices[round/len(harness.Models)%len(choices)] }

	h.Verifier("--events", "--rounds", "10", "--seed", strconv.Itoa(round), "--mtu", pick("256", "1024", "4096")).
		With(only...).Check()
	h.Run(h.CompileC("../abuse/testdata/departures.c"), pick("kill", "exit", "exec"), "20").With(only...).Result().
		MustSucceed()
	h.Run(h.CompileC("../abuse/testdata/vandal.c"), pick("scribble", "truncate")).With(only...).Result().MustSucceed()

	port := harness.FreePort(t)
	rping := h.Run("rping", "-a", "127.0.0.1", "-p", port.String(), "-V", "-C", "50").With(only...)
	harness.Pair{Server: rping.Args("-s"), Client: rping.Args("-c"), Ready: daemon.Listening(port)}.Succeed()
}

// checkFlat compares the last quarter of the samples with the second; in the first, buffers grow to their working size.
func checkFlat(t *testing.T, resident []int) {
	t.Helper()
	const slack = 8 << 20
	quarter := len(resident) / 4
	median := func(samples []int) int { return slices.Sorted(slices.Values(samples))[len(samples)/2] }
	early, late := median(resident[quarter:2*quarter]), median(resident[len(resident)-quarter:])
	t.Logf("resident memory: %d KiB in the second quarter, %d KiB in the last, %d KiB at most", early>>10, late>>10,
		slices.Max(resident)>>10)
	if late > early+slack {
		t.Errorf("the daemon's memory grew by more than %d MiB", slack>>20)
	}
}
