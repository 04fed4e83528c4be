//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// BenchmarkCluster reports the time from the start to the end of a cluster that runs nothing, and its memory:
// the share of rxed's two processes, and the files of its folder.
func BenchmarkCluster(b *testing.B) {
	harness.NeedNamespaces(b)
	h := harness.New(b)
	for _, hosts := range []int{16, 64} {
		name := fmt.Sprintf("A cluster of %d hosts", hosts)
		start := &figure{name: name + ", start and end", unit: "ms"}
		memory := &figure{name: name + ", memory", unit: "MB"}
		cluster := h.Rxed("cluster", "--hosts", fmt.Sprint(hosts), "--")
		for range *rounds {
			began := time.Now()
			cluster.Args("true").Check()
			start.add(time.Since(began).Seconds() * 1e3)

			idle := cluster.Args("sh", "-c", `df -k --output=used "$RXED_CLUSTER"; echo ready; exec sleep 600`).Start()
			idle.AwaitOutput("ready")
			kibibytes := find(b, idle.Output(), `(\d+)`) + proportionalSize(b, idle.Pid())
			memory.add(kibibytes * 1024 / 1e6)
			idle.Kill()
		}
		report(start)
		report(memory)
	}
}

// proportionalSize returns the KiB of a process and its descendants, in which a shared page counts once.
func proportionalSize(b *testing.B, pid int) float64 {
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	if err != nil {
		b.Fatal(err)
	}
	size := find(b, string(rollup), `Pss: +(\d+)`)
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses {
		status, _ := os.ReadFile(path) // The process may have ended.
		if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", pid)) {
			size += proportionalSize(b, int(find(b, path, `(\d+)`)))
		}
	}
	return size
}
