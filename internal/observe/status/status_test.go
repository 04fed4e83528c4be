package status

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
)

func sample(seconds float64, sent, timeouts uint64) *report.Status {
	loopback := netip.MustParseAddr("127.0.0.1")
	gids := []report.GID{{Index: 1, Address: loopback}}
	counters := map[string]uint64{report.BytesSent: sent, report.PacketsSent: 4, report.AckTimeouts: timeouts}
	return &report.Status{
		PID: 9, Socket: "/run/rxed.sock", UptimeSeconds: seconds,
		Devices: []report.Device{
			{Name: "rxe0", Model: "rxe", Link: "local", Up: true, MTU: 4096, GIDs: gids, Counters: counters},
			{Name: "mlx4_0", Model: "mlx4", Link: "local", MTU: 1024, GIDs: gids},
		},
		Clients: []report.Client{{
			PID: 12, Command: "evil\x1b[2J", Objects: map[string]int{"qp": 1, "pd": 2, "mw": 0},
			QPs: []report.QP{{
				QPN: 0x11, Device: "rxe0", Type: "RC", State: "RTS", BytesSent: sent, LastError: "too long",
				Peer: &report.Peer{QPN: 0x12, Address: loopback}, SendQueue: &report.Queue{Used: 1, Depth: 8},
			}},
		}},
		Listeners: []report.Listener{{PID: 12, Address: loopback, Port: 7471, Space: "tcp", Backlog: 5}},
		Faults:    []report.Fault{{ID: 1, Rule: "drop=5%", Scope: report.ScopeRun, Seed: new(uint64(3)), Matched: 2}},
	}
}

// wantRows ignores how the columns are padded.
func wantRows(t *testing.T, text string, rows ...string) {
	t.Helper()
	plain := "\n"
	for line := range strings.Lines(text) {
		plain += strings.Join(strings.Fields(line), " ") + "\n"
	}
	for _, row := range rows {
		if !strings.Contains(plain, "\n"+row+"\n") {
			t.Errorf("the row %q is not in:\n%s", row, text)
		}
	}
}

func TestTotals(t *testing.T) {
	wantRows(t, Render(sample(61, 2_500_000, 3), nil),
		"pid 9, up 1m1s, at /run/rxed.sock",
		"rxe0 rxe local active 4096 2.5 MB 4 0 B 0",
		"mlx4_0 mlx4 local down 1024 0 B 0 0 B 0",
		"rxe0, mlx4_0 [1] 127.0.0.1",
		"rxe0 ack_timeouts 3",
		`12 "evil\x1b[2J" pd=2 qp=1`,
		"0x11 12 rxe0 RC RTS 0x12 at 127.0.0.1 1/8 - 2.5 MB 0 B",
		"0x11 too long",
		"127.0.0.1:7471 tcp 12 any 0/5",
		"1 drop=5% run 3 2 never",
	)
}

func TestRates(t *testing.T) {
	wantRows(t, Render(sample(12, 5000, 7), sample(10, 1000, 3)),
		"rxe0 rxe local active 4096 2.0 kB/s 0/s 0 B/s 0/s",
		"rxe0 ack_timeouts 7 (2/s)",
		"0x11 12 rxe0 RC RTS 0x12 at 127.0.0.1 1/8 - 2.0 kB/s 0 B/s",
	)
}

// A device that is deleted and added again counts from 0.
func TestRatesOfAReplacedDeviceDoNotWrap(t *testing.T) {
	wantRows(t, Render(sample(12, 1000, 3), sample(10, 5000, 7)),
		"rxe0 rxe local active 4096 0 B/s 0/s 0 B/s 0/s",
		"rxe0 ack_timeouts 3",
	)
}

func TestEmptyTablesAreLeftOut(t *testing.T) {
	if got, want := Render(&report.Status{Socket: "s"}, nil), "pid 0, up 0s, at s\n\nNo clients.\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestScreenShowsWhatFits(t *testing.T) {
	got := strings.NewReplacer("\x1b[H", "", "\x1b[K", "", "\x1b[J",
		"").Replace(Screen("µµµµµµµµµµµµ\nb\nc\nd\n", 10, 3))
	if want := "µµµµµµµµµ\n... and 3\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
