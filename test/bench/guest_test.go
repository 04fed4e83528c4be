//go:build bench

package bench

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// guestSetUp starts a daemon, and defines pair. That runs a perftest pair, again if the program could not calibrate
// the emulated processor's clock.
const guestSetUp = `export RXED_SOCKET=/tmp/bench.sock
/mnt/rxed serve --socket $RXED_SOCKET %s 2>/dev/null &
until [[ -S $RXED_SOCKET ]]; do sleep 0.1; done
pair() {
	for try in 1 2 3 4 5 6 7 8; do
		"$@" -F >/dev/null 2>&1 &
		until grep -qi ':4853 0*:0000 0A' /proc/net/tcp*; do sleep 0.2; done
		output=$("$@" -F 127.0.0.1 2>&1)
		wait $!
		[[ $output == *"Correlation coefficient"* ]] || break
	done
	echo "$output"
}
`

// BenchmarkKernel alternates the kernel's device with ours inside one guest.
func BenchmarkKernel(b *testing.B) {
	h, all := harness.New(b), figures{}
	cases := []struct {
		*comparison
		command string
		pick    func(result) float64
	}{
		{compare("In a guest: `ib_write_bw`, 64 KiB", "MB/s"), "ib_write_bw -s 65536 -n 1000 -N",
			func(r result) float64 { return r.gigabytes() * 1e3 }},
		{compare("In a guest: `ib_send_lat`, mean", "µs"), "ib_send_lat -s 2 -n 1000", result.mean},
	}
	script := fmt.Sprintf(guestSetUp, strings.Join(deviceFlags(""), " "))
	var takers []func(result)
	for _, c := range cases {
		// The guest is slow, so it gets a third of the rounds.
		for range (*rounds + 2) / 3 {
			for i, s := range settings(devices, bothWays...) {
				if i%3 == 0 {
					script += fmt.Sprintf("pair %s -x 1\n", c.command)
					takers = append(takers, func(r result) { all.of(c.unit, "Soft-RoCE").add(c.pick(r)) })
				}
				script += fmt.Sprintf("pair /mnt/rxed run %s -- %s -x %s\n",
					strings.Join(s.flags(), " "), c.command, s.gid())
				takers = append(takers, func(r result) { c.add(s, c.pick(r)) })
			}
		}
	}
	h.WriteFile("bench.sh", []byte(script+"/mnt/rxed stop\n"))
	h.Command("cp", h.Binary(), h.Path("rxed")).Check()
	output, err := exec.Command(harness.Root(b)+"/scripts/kernel-rxe-vm", "--mtu", "9000", "--timeout", "1200",
		"--share", h.Dir, "bash /mnt/bench.sh").CombinedOutput()
	measured := results(b, strings.ReplaceAll(string(output), "\r", ""))
	if err != nil || len(measured) != len(takers) {
		b.Fatalf("%v: %s", err, output)
	}
	for i, take := range takers {
		take(measured[i])
	}
	for _, c := range cases {
		c.report(all.of(c.unit, "Soft-RoCE"))
	}
}
