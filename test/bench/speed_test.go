//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const (
	bulk        = " -s 65536 -n 30000 -N"
	bulkWrites  = "ib_write_bw" + bulk
	smallWrites = "ib_write_bw -s 8 -n 1000000 -N"
)

// deviceFlags asks for one device of each model. Without rdma_cm, ib_send_bw cannot run on an iWARP device.
func deviceFlags(keys string) (flags []string) {
	for _, model := range []string{"rxe", "mlx4", "erdma,mode=roce", "mlx5"} {
		flags = append(flags, "--device", model+keys)
	}
	return flags
}

func serve(b *testing.B) (*harness.Host, *harness.Daemon, figures) {
	h := harness.New(b)
	return h, h.Serve(deviceFlags("")...), figures{}
}

func BenchmarkBandwidth(b *testing.B) {
	h, _, all := serve(b)
	ceilings := h.CompileC("programs/ceilings.c")
	tcp, ceiling := all.of("GB/s", "TCP"), all.of("GB/s", "The two system calls of a copy, 64 KiB")
	programs := []string{"ib_write_bw", "ib_read_bw", "ib_send_bw"}
	var compared []*comparison
	for _, program := range programs {
		compared = append(compared, compare("`"+program+"`, 64 KiB", "GB/s"))
	}
	for range *rounds {
		ceiling.add(numbers(b, h.Command(ceilings, "65536").Check().Stdout)[0] * 65536 / 1e9)
		for i, program := range programs {
			tcp.add(tcpBandwidth(b, h, h, "127.0.0.1"))
			for _, s := range settings(devices, bothWays...) {
				compared[i].add(s, local(b, h, s, program+bulk).gigabytes())
			}
		}
	}
	for _, c := range compared {
		c.report(tcp)
	}
	reportRatio(ceiling, tcp)
}

func BenchmarkMessageRate(b *testing.B) {
	h, _, all := serve(b)
	ceilings := h.CompileC("programs/ceilings.c")
	copies, writes := all.of("M/s", "unbatched copies"), compare("`ib_write_bw`, 8 B", "M/s")
	earlier := func(device string) *figure { return all.of("M/s", device) }
	for range *rounds {
		copies.add(numbers(b, h.Command(ceilings, "8").Check().Stdout)[0] / 1e6)
		for _, s := range settings(devices, bothWays...) {
			writes.add(s, local(b, h, s, smallWrites).messageRate())
		}
		if *before != "" {
			measureEarlier(b, h, earlier)
		}
	}
	writes.report(copies)
	if *before != "" {
		writes.reportEach("the earlier build, by default", earlier)
	}
}

// measureEarlier adds the message rate of the build that -before names, on the default devices that it has.
func measureEarlier(b *testing.B, h *harness.Host, rate func(device string) *figure) {
	binary, socket := h.Path("bin/earlier"), h.Path("run/earlier.sock")
	h.Command("install", *before, binary).Privileged().Check()
	rxed := h.Command(binary).Env("RXED_SOCKET=" + socket)
	daemon := rxed.Args("serve", "--socket", socket).Start()
	defer daemon.Wait()
	defer rxed.Args("stop").Result()
	daemon.Await("the daemon's socket", func() bool {
		_, err := os.Stat(socket)
		return err == nil
	})
	status := rxed.Args("status").Check().Stdout
	for _, s := range settings(devices, byDefault) {
		if !strings.Contains(status, s.device) {
			continue
		}
		port := harness.FreePort(b)
		end := rxed.Args("run").Args(s.flags()...).Args("--").Args(words(smallWrites)...).Args("-p", port.String())
		ready := func(server *harness.Process) { server.AwaitTCP(port) }
		pair := harness.Pair{Server: end, Client: end.Args("127.0.0.1"), Ready: ready}
		rate(s.device).add(perftest(b, pair).messageRate())
	}
}

func BenchmarkLatency(b *testing.B) {
	h, _, all := serve(b)
	programs := []string{"ib_send_lat", "ib_write_lat", "ib_send_lat -e"}
	tcpMedian, tcpMean := all.of("µs", "TCP"), all.of("µs", "TCP's mean")
	var medians []*comparison
	for _, program := range programs {
		medians = append(medians, compare("`"+program+"`, median", "µs"))
	}
	means := compare("`"+programs[0]+"`, mean", "µs")
	for range *rounds {
		for i, program := range programs {
			median, mean := tcpLatency(b, h)
			tcpMedian.add(median)
			tcpMean.add(mean)
			for _, s := range settings(devices, bothWays...) {
				r := local(b, h, s, program+" -s 2 -n 10000")
				medians[i].add(s, r.median())
				if i == 0 {
					means.add(s, r.mean())
				}
			}
		}
	}
	means.report(tcpMean)
	for _, c := range medians {
		c.report(tcpMedian)
	}
}

func BenchmarkOneCore(b *testing.B) {
	h, d, all := serve(b)
	confine(h, d)
	f := all.of("µs", "`ib_send_lat`", "mean", "with the daemon and both ends on one core")
	for range *rounds {
		f.add(local(b, h, plainRxe, "taskset -c 0 ib_send_lat -s 2 -n 5000").mean())
	}
	report(f)
}

func BenchmarkAllreduce(b *testing.B) {
	h, _, all := serve(b)
	job := h.CompileC("testdata/allreduce.c", strings.Fields(h.Command("mpicc", "--showme").Check().Stdout)[1:]...)
	mpirun := strings.Fields("taskset -c 0,1 mpirun -np 8 --oversubscribe --bind-to none --mca mpi_yield_when_idle 1")
	overTCP := strings.Fields("--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo")
	overRDMA := strings.Fields("--mca pml ucx --mca btl self -x UCX_TLS=rc_verbs,ud_verbs,self")
	took := func(c harness.Command) float64 {
		return find(b, c.Args(job).Result().MustSucceed().Stdout, `allreduce ([\d.]+)`)
	}
	tcp, ours := all.of("µs", "TCP"), compare("`MPI_Allreduce`, 8 ranks on two cores", "µs")
	for range *rounds {
		tcp.add(took(h.Command(mpirun...).Args(overTCP...)))
		// UCX needs an SRQ, which erdma lacks.
		for _, s := range settings([]string{"rxe0", "mlx4_0", "mlx5_0"}, bothWays...) {
			ours.add(s, took(h.Run(mpirun...).With(s.flags()...).Args(overRDMA...)))
		}
	}
	ours.report(tcp)
}

func BenchmarkUDP(b *testing.B) {
	harness.NeedPrivilege(b)
	hosts := []*harness.Host{harness.NewIsolated(b), harness.NewIsolated(b)}
	harness.Join(hosts[0], hosts[1], "eth0", 9000)
	for i, h := range hosts {
		address := fmt.Sprint("10.9.0.", i+1)
		h.AddAddresses("eth0", address+"/24")
		h.Serve(deviceFlags(",link=udp,addr=" + address)...)
	}
	tcp, udp := figures{}.of("GB/s", "TCP there"), compare("`ib_write_bw`, two daemons over UDP on a veth", "GB/s")
	for range *rounds {
		for _, w := range bothWays {
			tcp.add(tcpBandwidth(b, hosts[0], hosts[1], "10.9.0.1"))
			for _, s := range settings(devices, w) {
				pair := harness.PairBetween(hosts[0], hosts[1], "10.9.0.1",
					words("ib_write_bw -s 65536 -n 12000 -N -x "+s.gid())...)
				udp.add(s, perftest(b, pair.With(s.flags()...)).gigabytes())
			}
		}
	}
	udp.report(tcp)
}

func BenchmarkLoss(b *testing.B) {
	h, _, all := serve(b)
	clean, lossy := all.of("GB/s", "no loss"), all.of("GB/s", "`ib_write_bw -u 8` with `--fault drop=1%`")
	pair := h.Pair(words(bulkWrites + " -u 8")...).With(plainRxe.flags()...)
	for round := range *rounds {
		clean.add(perftest(b, pair).gigabytes())
		dropping := pair
		dropping.Client = pair.Client.With("--fault", "drop=1%", "--seed", fmt.Sprint(round+1))
		lossy.add(perftest(b, dropping).gigabytes())
	}
	reportRatio(lossy, clean)
}

func BenchmarkGoLibrary(b *testing.B) {
	all := figures{}
	writes, copies := all.of("GB/s", "Go library", "1 MiB writes between shared buffers"), all.of("GB/s", "memcpy")
	for range *rounds {
		output, err := exec.Command("go", "test", "-trimpath", "-vet=off", "-run", "^$", "-bench", "Write1MiB/rxe0",
			harness.Root(b)+"/verbs").CombinedOutput()
		if err != nil {
			b.Fatalf("%v: %s", err, output)
		}
		writes.add(find(b, string(output), `([\d.]+) MB/s`) / 1e3)
		copies.add(find(b, string(output), `([\d.]+) memcpy-MB/s`) / 1e3)
	}
	reportRatio(writes, copies)
}

func BenchmarkStart(b *testing.B) {
	h, f := harness.New(b), figures{}.of("ms", "`rxed run --private -- true`")
	for range 4 * *rounds {
		start := time.Now()
		h.Run("true").With("--private").Check()
		f.add(time.Since(start).Seconds() * 1e3)
	}
	report(f)
}
