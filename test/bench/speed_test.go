//go:build bench

package bench

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const (
	bulk       = " -s 65536 -n 60000 -N"
	bulkWrites = "ib_write_bw" + bulk
	pingPong   = " -s 2 -n 50000"
)

func serve(b *testing.B) (*harness.Host, *harness.Daemon, figures) {
	h := harness.New(b)
	// Without rdma_cm, ib_send_bw cannot run on an iWARP device.
	return h, h.Serve("--device", "rxe", "--device", "mlx4", "--device", "erdma,mode=roce"), figures{}
}

func BenchmarkBandwidth(b *testing.B) {
	h, _, all := serve(b)
	ceilings := h.CompileC("programs/ceilings.c")
	tcp, ceiling := all.of("GB/s", "TCP"), all.of("GB/s", "two copies")
	var subjects []*figure
	for round := range *rounds {
		tcp.add(tcpBandwidth(b, h, h, "127.0.0.1"))
		ceiling.add(numbers(b, h.Command(ceilings, "65536").Check().Stdout)[0] * 65536 / 1e9)
		for _, device := range devices {
			for _, program := range []string{"ib_write_bw", "ib_read_bw", "ib_send_bw"} {
				f := all.of("GB/s", "`"+program+"`", "64 KiB", device)
				if f.add(local(b, h, device, program+bulk).gigabytes()); round == 0 {
					subjects = append(subjects, f)
				}
			}
		}
	}
	for _, f := range subjects {
		reportRatio(f, tcp, atLeast(1.5))
		reportRatio(f, ceiling, atLeast(0.85))
	}
}

func BenchmarkLatency(b *testing.B) {
	h, _, all := serve(b)
	programs := []string{"ib_send_lat", "ib_write_lat"}
	of := func(program, device, statistic string) *figure {
		return all.of("µs", "`"+program+"`", device, statistic)
	}
	tcpMedian, tcpMean := all.of("µs", "TCP median"), all.of("µs", "TCP mean")
	for range *rounds {
		median, mean := tcpLatency(b, h)
		tcpMedian.add(median)
		tcpMean.add(mean)
		for _, device := range devices {
			for _, program := range programs {
				r := local(b, h, device, program+pingPong)
				of(program, device, "median").add(r.median())
				of(program, device, "mean").add(r.mean())
			}
		}
	}
	for _, program := range programs {
		reportRatio(of(program, "rxe0", "median"), tcpMedian, atMost(1))
		reportRatio(of(program, "rxe0", "mean"), tcpMean, atMost(2))
		for _, device := range devices[1:] {
			reportRatio(of(program, device, "median"), tcpMedian, atMost(2))
		}
	}
}

func BenchmarkOneCore(b *testing.B) {
	h, d, all := serve(b)
	h.Command("taskset", "-a", "-c", "-p", "0", fmt.Sprint(d.Pid())).Check()
	f := all.of("µs", "`ib_send_lat`", "rxe0", "all on one core", "mean")
	for range *rounds {
		f.add(local(b, h, "rxe0", "taskset -c 0 ib_send_lat -s 2 -n 5000").mean())
	}
	report(f, goal{})
}

func BenchmarkMessageRate(b *testing.B) {
	h, _, all := serve(b)
	ceilings := h.CompileC("programs/ceilings.c")
	copies, writes := all.of("M/s", "unbatched copies"), all.of("M/s", "`ib_write_bw`", "8 B", "rxe0")
	for range *rounds {
		copies.add(numbers(b, h.Command(ceilings, "8").Check().Stdout)[0] / 1e6)
		writes.add(local(b, h, "rxe0", "ib_write_bw -s 8 -n 3000000 -N").messageRate())
	}
	reportRatio(writes, copies, atLeast(1.2))
}

func BenchmarkUDP(b *testing.B) {
	harness.NeedPrivilege(b)
	hosts, all := []*harness.Host{harness.NewIsolated(b), harness.NewIsolated(b)}, figures{}
	harness.Join(hosts[0], hosts[1], "eth0", 9000)
	for i, h := range hosts {
		address := fmt.Sprint("10.9.0.", i+1)
		h.AddAddresses("eth0", address+"/24")
		h.Serve("--device", "rxe,link=udp,addr="+address)
	}
	tcp := all.of("GB/s", "TCP on the same veth")
	udp := all.of("GB/s", "`ib_write_bw`", "64 KiB", "two daemons over UDP")
	for range *rounds {
		tcp.add(tcpBandwidth(b, hosts[0], hosts[1], "10.9.0.1"))
		udp.add(perftest(b, harness.PairBetween(hosts[0], hosts[1], "10.9.0.1", words(bulkWrites)...)).gigabytes())
	}
	reportRatio(udp, tcp, atLeast(0.5))
}

func BenchmarkLoss(b *testing.B) {
	h, _, all := serve(b)
	clean, lossy := all.of("GB/s", "no loss"), all.of("GB/s", "`ib_write_bw -u 8`", "64 KiB", "1% loss")
	pair := h.Pair(words(bulkWrites+" -u 8")...).With("--only", "rxe0")
	for round := range *rounds {
		clean.add(perftest(b, pair).gigabytes())
		dropping := pair
		dropping.Client = pair.Client.With("--fault", "drop=1%", "--seed", fmt.Sprint(round+1))
		lossy.add(perftest(b, dropping).gigabytes())
	}
	reportRatio(lossy, clean, atLeast(0.3))
}

func BenchmarkGoLibrary(b *testing.B) {
	all := figures{}
	writes, copies := all.of("GB/s", "Go library", "1 MiB writes", "shared buffers"), all.of("GB/s", "memcpy")
	for range *rounds {
		output, err := exec.Command("go", "test", "-run", "^$", "-bench", "Write1MiB/rxe0", harness.Root(b)+"/verbs").
			CombinedOutput()
		if err != nil {
			b.Fatalf("%v: %s", err, output)
		}
		writes.add(find(b, string(output), `([\d.]+) MB/s`) / 1e3)
		copies.add(find(b, string(output), `([\d.]+) memcpy-MB/s`) / 1e3)
	}
	reportRatio(writes, copies, atLeast(0.6))
}

func BenchmarkStart(b *testing.B) {
	h, f := harness.New(b), figures{}.of("ms", "`rxed run --private -- true`")
	for range 4 * *rounds {
		start := time.Now()
		h.Run("true").With("--private").Check()
		f.add(time.Since(start).Seconds() * 1e3)
	}
	report(f, atMost(100))
}

// guestPair runs a perftest pair, again if the program could not calibrate the emulated processor's clock.
const guestPair = `pair() {
	for try in 1 2 3 4 5 6 7 8; do
		"$@" -F -x 1 -d rxe0 >/dev/null 2>&1 &
		until ss -ltn | grep -q :18515; do sleep 0.2; done
		output=$("$@" -F -x 1 -d rxe0 127.0.0.1 2>&1)
		wait
		[[ $output == *"Correlation coefficient"* ]] || break
	done
	echo "$output"
}
`

// BenchmarkKernel alternates the kernel's device with ours inside one guest.
func BenchmarkKernel(b *testing.B) {
	h, all := harness.New(b), figures{}
	cases := []struct {
		name, unit, command string
		pick                func(result) float64
		goal                goal
	}{
		{"`ib_write_bw`, 64 KiB", "MB/s", "ib_write_bw -s 65536 -n 2000 -N",
			func(r result) float64 { return r.gigabytes() * 1e3 }, atLeast(1.5)},
		{"`ib_write_bw`, 8 B", "k/s", "ib_write_bw -s 8 -n 40000 -N",
			func(r result) float64 { return r.messageRate() * 1e3 }, atLeast(1.5)},
		{"`ib_send_lat`, mean", "µs", "ib_send_lat -s 2 -n 5000", result.mean, atMost(1)},
	}
	script := guestPair
	for _, c := range cases {
		script += strings.Repeat(fmt.Sprintf("pair %s\npair /mnt/rxed run -- %[1]s\n", c.command), *rounds)
	}
	h.WriteFile("bench.sh", []byte(script))
	h.Command("cp", h.Binary(), h.Path("rxed")).Check()
	output, err := exec.Command(harness.Root(b)+"/scripts/kernel-rxe-vm", "--mtu", "9000", "--timeout", "1200",
		"--share", h.Dir, "bash /mnt/bench.sh").CombinedOutput()
	measured := results(b, strings.ReplaceAll(string(output), "\r", ""))
	if err != nil || len(measured) != 2*len(cases)**rounds {
		b.Fatalf("%v: %s", err, output)
	}
	for _, c := range cases {
		kernel, ours := all.of(c.unit, "kernel Soft-RoCE"), all.of(c.unit, "In a guest: "+c.name)
		for range *rounds {
			kernel.add(c.pick(measured[0]))
			ours.add(c.pick(measured[1]))
			measured = measured[2:]
		}
		reportRatio(ours, kernel, c.goal)
	}
}
