//go:build linux

package stock

import (
	"strconv"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const erdmaSysfs = "/sys/class/infiniband/erdma_0/"

func TestErdmaHabits(t *testing.T) {
	h := harness.New(t)
	h.Serve("--device", "erdma", "--device", "erdma,name=roce_0,mode=roce")
	program := h.CompileC("testdata/erdma.c")
	for _, c := range []struct{ device, habit, want, explanation string }{
		{"erdma_0", "syndromes", `
			0: local access error, 0x30
			0: remote access error, 0x2
			1: local access error, 0x31
			1: remote access error, 0x3
			2: local access error, 0x32
			2: remote access error, 0x4
			3: local access error, 0x33
			3: remote access error, 0x5
			4: local access error, 0x34
			4: remote access error, 0x6
			5: general error, 0x21`, "(this device reports it as REM_ACCESS_ERR)"},
		{"erdma_0", "limits", `
			largest: Success
			UD: Operation not supported
			sends: Invalid argument
			no receives: Invalid argument
			receive SGEs: Invalid argument
			inline: Invalid argument`, "erdma takes no empty queue"},
		{"erdma_0", "overfull", `
			five blocks: Success
			1: local QP operation error, 0x20`, "Keep at most max_send_wr sends outstanding"},
		{"erdma_0", "failed", `
			1: local access error, 0x31
			2: Work Request Flushed Error, 0
			ERR
			after the query: Input/output error`, "(this device reports it as LOC_ACCESS_ERR)"},
		{"erdma_0", "drain", "ERR\n1 flushed", ""},
		{"roce_0", "drain", "SQD\n0 flushed", ""},
		{"erdma_0", "reset", "a second receive: Cannot allocate memory\n2: success, 0", ""},
		{"erdma_0", "solicited", "only solicited messages raised events", ""},
	} {
		got := h.Run(program, c.habit).With("--only", c.device).Result().MustSucceed()
		if strings.TrimSpace(got.Stdout) != strings.TrimSpace(strings.ReplaceAll(c.want, "\t", "")) || !strings.Contains(got.Stderr, c.explanation) {
			t.Errorf("want %s\nand the explanation %q:\n%v", c.want, c.explanation, got)
		}
	}
}

func TestErdmaIdentity(t *testing.T) {
	for mode, want := range map[string][]string{"iwarp": {"4: RNIC", `transport:\s+iWARP`}, "roce": {"1: CA", `transport:\s+InfiniBand`}} {
		h := harness.New(t)
		h.Serve("--device", "erdma,mode="+mode)
		h.Run("cat", erdmaSysfs+"node_type", erdmaSysfs+"device/modalias").Check().MustContain(want[0], "pci:v00001DEDd0000107Fsv")
		h.Run("ibv_devinfo", "-v").Check().MustMatch(want[1], `vendor_part_id:\s+4223`, `fw_ver:\s+0\.2\.0`, `max_sge:\s+1\n`, `max_srq:\s+0\n`)
	}
}

func TestErdmaCountersInSysfs(t *testing.T) {
	h := harness.New(t)
	daemon := h.Serve("--device", "erdma")
	h.Pair("ibv_rc_pingpong", "-g", "1", "-e", "-n", "10", "-s", "1000").Check()
	read := func(name string) int {
		value, _ := strconv.Atoi(strings.TrimSpace(h.Run("cat", erdmaSysfs+"ports/1/hw_counters/"+name).Check().Stdout))
		return value
	}
	daemon.Await("20 requests in sysfs", func() bool { return read("tx_reqs_cnt") == 20 })
	for name, least := range map[string]int{"tx_packets_cnt": 40, "rx_packets_cnt": 40, "tx_bytes_cnt": 20000, "rx_bytes_cnt": 20000} {
		if got := read(name); got < least {
			t.Errorf("%s is %d, want at least %d", name, got, least)
		}
	}
}

func TestErdmaOptions(t *testing.T) {
	for _, options := range []string{"doorbell=page", "doorbell=entry", "doorbell=shared,mode=roce"} {
		t.Run(options, func(t *testing.T) {
			h := harness.New(t)
			daemon := h.Serve("--device", "erdma,"+options)
			h.Verifier("--events", "--rounds", "5").Check()
			// More QPs than a page has doorbells.
			h.Pair("ib_write_bw", "-F", "-q", "40", "-s", "64", "-n", "50").Check()
			daemon.MustHaveCarried("erdma_0", 40*50)
		})
	}
}

func TestLostDoorbellsLoseNoWork(t *testing.T) {
	h := harness.New(t)
	daemon := h.Serve("--device", "erdma")
	traffic := h.Verifier("--events", "--max-size", "20000").Endless()
	for range 3 {
		before := daemon.Counter("erdma_0", "packets_sent")
		daemon.Await("traffic", func() bool { return daemon.Counter("erdma_0", "packets_sent") > before })
		h.Rxed("fault", "add", "lose-doorbells").Result().MustSucceed()
		daemon.Await("the traffic to stall", func() bool {
			last := daemon.Counter("erdma_0", "packets_sent")
			return daemon.Counter("erdma_0", "packets_sent") == last
		})
		h.Rxed("fault", "remove", "--all").Result().MustSucceed()
	}
	traffic.Finish()
}
