//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const idleQPs = 10000

func holdIdleQPs(h *harness.Host, queues, device string) *harness.Process {
	holder := h.Run(queues, "idle", fmt.Sprint(idleQPs)).With("--only", device).Start()
	holder.AwaitOutput("ready")
	return holder
}

// processorSeconds returns how long the daemon's threads have run.
func processorSeconds(b *testing.B, d *harness.Daemon) (total float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", d.Pid()))
	if len(threads) == 0 {
		b.Fatal("this kernel keeps no schedstat")
	}
	for _, thread := range threads {
		if times, err := os.ReadFile(thread); err == nil { // unless the thread has ended
			total += numbers(b, string(times))[0] / 1e9
		}
	}
	return total
}

func BenchmarkIdleCost(b *testing.B) {
	const window = time.Second
	h, d, all := serve(b)
	queues := h.CompileC("programs/queues.c")
	for _, device := range devices {
		f := all.of("% of a core", "10,000 idle QPs", device)
		holder := holdIdleQPs(h, queues, device)
		for range *rounds {
			before := processorSeconds(b, d)
			time.Sleep(window)
			f.add(100 * (processorSeconds(b, d) - before) / window.Seconds())
		}
		holder.Kill()
		d.AwaitNoClients()
		report(f)
	}
}

func BenchmarkBusyQPs(b *testing.B) {
	h, _, all := serve(b)
	queues := h.CompileC("programs/queues.c")
	one, many := all.of("GB/s", "one QP"), all.of("GB/s", "`ib_write_bw -q 1000`", "64 KiB")
	least := all.of("× the mean", "The least served of 1,000 busy QPs")
	for range *rounds {
		one.add(local(b, h, plainRxe, bulkWrites).gigabytes())
		many.add(local(b, h, plainRxe, "ib_write_bw -s 65536 -q 1000 -t 32 -n 40 -N").gigabytes())
		least.add(numbers(b, h.Run(queues, "busy", "1000").With("--only", "rxe0").Check().Stdout)[0])
	}
	reportRatio(many, one)
	report(least)
}

func BenchmarkBesideBulk(b *testing.B) {
	h, d, all := serve(b)
	f := all.of("µs", "`ib_send_lat` beside `ib_write_bw`", "median")
	for range *rounds {
		before := d.Counter("rxe0", "packets_sent")
		server, client := h.Pair(words("ib_write_bw -s 65536 -D 120")...).With("--only", "rxe0").Start()
		client.Await("the bulk transfer", func() bool { return d.Counter("rxe0", "packets_sent") > before })
		f.add(local(b, h, plainRxe, "ib_send_lat -s 2 -n 5000").median())
		client.Kill()
		server.Kill()
		d.AwaitNoClients()
	}
	report(f)
}

// heapBytes leaves out the rings, which are shared memory.
func heapBytes(b *testing.B, d *harness.Daemon) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.Pid()))
	if err != nil {
		b.Fatal(err)
	}
	return find(b, string(status), `RssAnon:\s+(\d+)`) * 1024
}

func single(name, unit string, value float64) *figure { return &figure{name, unit, []float64{value}} }

func BenchmarkMemory(b *testing.B) {
	h, d, _ := serve(b)
	report(single("Memory, idle", "MB", float64(d.ResidentBytes())/1e6))

	local(b, h, plainRxe, bulkWrites)
	before := float64(d.ResidentBytes())
	local(b, h, plainRxe, "ib_write_bw -s 1048576 -n 19000 -N")
	reportRatio(single("Memory after 20 GB", "MB", float64(d.ResidentBytes())/1e6),
		single("before", "MB", before/1e6))

	queues := h.CompileC("programs/queues.c")
	for _, w := range bothWays {
		took := numbers(b, h.Run(queues, "register", "16").With(setting{"rxe0", w}.flags()...).Check().Stdout)
		report(single(fmt.Sprintf("Registering 16 GiB, %v (%v pages touched)", w, took[1]), "µs", took[0]))
	}

	for _, device := range devices {
		h, d, _ := serve(b)
		before := heapBytes(b, d)
		holder := holdIdleQPs(h, h.Install(queues), device)
		report(single("Memory for a QP beyond its rings, "+device, "KB", (heapBytes(b, d)-before)/idleQPs/1e3))
		holder.Kill()
	}
}
