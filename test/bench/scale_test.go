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

func BenchmarkIdleQPs(b *testing.B) {
	h, d, _ := serve(b)
	queues := h.CompileC("programs/queues.c")
	for _, device := range devices {
		all := figures{}
		alone, beside := all.of("GB/s", "alone"), all.of("GB/s", "One QP beside 10,000 idle ones", device)
		for range *rounds {
			alone.add(local(b, h, device, bulkWrites).gigabytes())
			holder := holdIdleQPs(h, queues, device)
			beside.add(local(b, h, device, bulkWrites).gigabytes())
			holder.Kill()
			d.AwaitNoClients()
		}
		reportRatio(beside, alone, atLeast(0.9))
	}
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
	const window = 2 * time.Second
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
		report(f, atMost(2))
	}
}

func BenchmarkBusyQPs(b *testing.B) {
	h, _, all := serve(b)
	queues := h.CompileC("programs/queues.c")
	one, many := all.of("GB/s", "one QP"), all.of("GB/s", "`ib_write_bw -q 1000`", "64 KiB")
	least := all.of("× the mean", "The least served of 1,000 busy QPs")
	for range *rounds {
		one.add(local(b, h, "rxe0", bulkWrites).gigabytes())
		many.add(local(b, h, "rxe0", "ib_write_bw -s 65536 -q 1000 -n 128 -N").gigabytes())
		least.add(numbers(b, h.Run(queues, "busy", "1000").With("--only", "rxe0").Check().Stdout)[0])
	}
	reportRatio(many, one, atLeast(0.7))
	report(least, goal{})
}

func BenchmarkBesideBulk(b *testing.B) {
	h, d, all := serve(b)
	f := all.of("µs", "`ib_send_lat` beside `ib_write_bw`", "median")
	for range *rounds {
		before := d.Counter("rxe0", "packets_sent")
		server, client := h.Pair(words("ib_write_bw -s 65536 -D 120")...).With("--only", "rxe0").Start()
		client.Await("the bulk transfer", func() bool { return d.Counter("rxe0", "packets_sent") > before })
		f.add(local(b, h, "rxe0", "ib_send_lat -s 2 -n 5000").median())
		client.Kill()
		server.Kill()
		d.AwaitNoClients()
	}
	report(f, atMost(200))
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
	report(single("Memory, idle", "MB", float64(d.ResidentBytes())/1e6), atMost(30))

	local(b, h, "rxe0", bulkWrites)
	before := float64(d.ResidentBytes())
	local(b, h, "rxe0", "ib_write_bw -s 1048576 -n 96000 -N")
	reportRatio(single("Memory after 100 GB", "MB", float64(d.ResidentBytes())/1e6),
		single("before", "MB", before/1e6), atMost(1.1))

	queues := h.CompileC("programs/queues.c")
	registration := numbers(b, h.Run(queues, "register", "16").Check().Stdout)
	report(single(fmt.Sprintf("Registering 16 GiB (%v pages touched)", registration[1]),
		"µs", registration[0]), goal{})

	for _, device := range devices {
		h, d, _ := serve(b)
		before := heapBytes(b, d)
		holder := holdIdleQPs(h, h.Install(queues), device)
		report(single("Memory for a QP beyond its rings, "+device, "KB", (heapBytes(b, d)-before)/idleQPs/1e3),
			atMost(16))
		holder.Kill()
	}
}
