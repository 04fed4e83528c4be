//go:build linux

package stock

import (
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
		}
		daemon.MustHaveCarried(d.Name, 4*iterations)
	})
}

func TestPerftest(t *testing.T) {
	var cases []harness.Case
	add := func(needs harness.Feature, options string, programs ...string) {
		for _, program := range programs {
			cases = append(cases, harness.Case{Line: strings.TrimSpace("ib_" + program + " " + options), Needs: needs})
		}
	}
	add(0, "", "send_bw", "write_bw", "read_bw", "atomic_bw", "send_lat")
	add(harness.ByDefault, "", "write_lat", "read_lat", "atomic_lat")
	add(harness.ByDefault, "-s 8388608", "send_bw", "write_bw", "read_bw")
	add(harness.ByDefault, "-b", "send_bw", "write_bw", "read_bw", "atomic_bw")
	add(harness.ByDefault, "-q 4", "send_bw", "write_bw", "read_bw", "atomic_bw")
	add(0, "-e", "send_lat")
	add(harness.ByDefault, "-e", "send_bw", "read_bw", "read_lat")
	add(0, "-A CMP_AND_SWAP", "atomic_bw")
	add(harness.UC|harness.ByDefault, "-c UC", "send_bw", "write_bw", "send_lat", "write_lat")
	add(harness.UD, "-c UD -s 1024", "send_bw", "send_lat")
	add(harness.SRQ, "--use-srq", "send_bw")
	add(harness.XRC, "-c XRC", "send_bw", "write_bw")
	add(harness.DC, "-c DC", "send_bw", "write_bw", "read_bw", "atomic_bw")
	add(harness.OnDemandPaging, "--odp", "write_bw")

	harness.ForCasesAtOnce(t, 6, cases, func(t *testing.T, d harness.Device, argv []string) {
		h := harness.New(t)
		daemon := h.Serve(devicesFor(argv[0])...)
		_, client := perftest(h, argv...).With("--only", d.Name).Check()
		client.MustMatch(`(?m)^ \d+\s+\d+\s+\S+\s+\S+`)
		daemon.MustHaveCarried(d.Name, 2*perftestIterations)
	})
}

// devicesFor avoids iWARP for ib_send_bw, which cannot run there without -R: see docs/devices.md.
func devicesFor(program string) []string {
	if program != "ib_send_bw" {
		return nil
	}
	return []string{"--device", "rxe", "--device", "mlx4", "--device", "erdma,mode=roce", "--device", "mlx5"}
}

// With -a, perftest spends most of its time measuring the clock for each size, so these run at once, on one device.
func TestPerftestAtEverySize(t *testing.T) {
	var clients, servers []*harness.Process
	h := harness.New(t)
	h.Serve()
	for _, program := range []string{"ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_send_lat"} {
		server, client := perftest(h, program, "-a").Start()
		servers, clients = append(servers, server), append(clients, client)
	}
	for i := range clients {
		clients[i].Wait().MustSucceed().MustBeQuiet().MustMatch(`(?m)^ 2\s+\d+`, `(?m)^ 8388608\s+\d+`)
		servers[i].Wait().MustSucceed().MustBeQuiet()
	}
}

const perftestIterations = 8

// perftest passes -F, without which the programs give up where the processor's frequency varies.
func perftest(h *harness.Host, argv ...string) harness.Pair {
	return h.Pair(append(argv, "-F", "-n", strconv.Itoa(perftestIterations))...)
}
