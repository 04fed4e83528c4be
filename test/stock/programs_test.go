//go:build linux

package stock

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestPingpong(t *testing.T) {
	const iterations = 200
	var cases []harness.Case
	for _, c := range []harness.Case{
		{Line: "ibv_rc_pingpong"},
		{Line: "ibv_uc_pingpong", Needs: harness.UC},
		{Line: "ibv_ud_pingpong", Needs: harness.UD},
		{Line: "ibv_srq_pingpong", Needs: harness.SRQ},
	} {
		for _, options := range []string{" -g 0", " -g 1", " -g 0 -e", " -g 1 -e"} {
			cases = append(cases, harness.Case{Line: c.Line + options, Needs: c.Needs})
		}
	}
	cases = append(cases,
		harness.Case{Line: "ibv_rc_pingpong -g 1 -s 1000001 -m 4096"},
		harness.Case{Line: "ibv_rc_pingpong -g 1 -N", Needs: harness.ExtendedQP},
		harness.Case{Line: "ibv_rc_pingpong -g 1 -o", Needs: harness.OnDemandPaging},
		harness.Case{Line: "ibv_rc_pingpong -g 1 -O", Needs: harness.OnDemandPaging},
		harness.Case{Line: "ibv_rc_pingpong -g 1 -t", Needs: harness.Timestamps},
	)
	harness.ForCases(t, cases, func(t *testing.T, d harness.Device, argv []string) {
		h := harness.New(t)
		daemon := h.Serve()
		server, client := h.Pair(append(argv, "-c", "-n", strconv.Itoa(iterations))...).With("--only", d.Name).Check()
		for _, end := range []harness.Result{server, client} {
			end.MustContain(strconv.Itoa(iterations) + " iters in")
			if strings.Contains(end.Stdout, "invalid data") {
				t.Error(end)
			}
		}
		daemon.MustHaveCarried(d.Name, 4*iterations)
	})
}

func TestPerftest(t *testing.T) {
	const iterations = 20
	var cases []harness.Case
	add := func(needs harness.Feature, options string, programs ...string) {
		for _, program := range programs {
			cases = append(cases, harness.Case{Line: strings.TrimSpace("ib_" + program + " " + options), Needs: needs})
		}
	}
	add(0, "", "send_bw", "write_bw", "read_bw", "atomic_bw", "send_lat", "write_lat", "read_lat", "atomic_lat")
	add(0, "-a", "send_bw", "write_bw", "read_bw", "send_lat", "write_lat", "read_lat")
	add(0, "-b", "send_bw", "write_bw", "read_bw", "atomic_bw")
	add(0, "-q 4", "send_bw", "write_bw", "read_bw", "atomic_bw")
	add(0, "-e", "send_bw", "read_bw", "send_lat", "read_lat")
	add(0, "-A CMP_AND_SWAP", "atomic_bw")
	add(harness.UC, "-c UC", "send_bw", "write_bw", "send_lat", "write_lat")
	add(harness.UD, "-c UD -s 1024", "send_bw", "send_lat")
	add(harness.SRQ, "--use-srq", "send_bw")
	add(harness.XRC, "-c XRC", "send_bw", "write_bw")
	add(harness.OnDemandPaging, "--odp", "write_bw")

	harness.ForCases(t, cases, func(t *testing.T, d harness.Device, argv []string) {
		h := harness.New(t)
		daemon := h.Serve()
		// -F only silences a remark on the processor's frequency.
		_, client := h.Pair(append(argv, "-F", "-n", strconv.Itoa(iterations))...).With("--only", d.Name).Check()
		size := `\d+`
		if slices.Contains(argv, "-a") {
			size = "8388608"
		}
		client.MustMatch(`(?m)^ ` + size + `\s+\d+\s+[\d.]+\s+[\d.]+`)
		daemon.MustHaveCarried(d.Name, 2*iterations)
	})
}
