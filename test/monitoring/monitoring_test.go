//go:build linux

// Package monitoring looks at a busy daemon through "rxed status" and Prometheus.
package monitoring

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestStatusShowsWhoIsConnectedToWhom(t *testing.T) {
	h := harness.New(t)
	h.Serve()
	traffic := h.Verifier("--events", "--depth", "64").Devices("rxe0", "erdma_0").Endless()
	server, client := traffic.Server.ProgramPid("verifier"), traffic.Client.ProgramPid("verifier")

	h.Rxed("status").Check().MustMatch(
		`(?m)^mlx4_0 +mlx4 +local +active +4096 +0 B +0 `,
		`\[1\] 127\.0\.0\.1`,
		`(?m)^`+strconv.Itoa(server)+` +verifier +context=1 cq=1 `,
		`(?m)^0x\w+ +`+strconv.Itoa(client)+` +erdma_0 +RC +RTS +`+
			`0x\w+ of pid `+strconv.Itoa(server)+` +\d+/\d+ +\d+/\d+ `)

	type qp struct {
		QPN                 int
		Device, Type, State string
		Peer                struct{ QPN, PID int }
		SendQueue           struct{ Depth int } `json:"send_queue"`
		BytesSent           int                 `json:"bytes_sent"`
	}
	var status struct {
		Clients []struct {
			PID int
			QPs []qp
		}
	}
	output := h.Rxed("status", "--json").Check().Stdout
	if err := json.Unmarshal([]byte(output), &status); err != nil || len(status.Clients) != 2 {
		t.Fatalf("%v: %s", err, output)
	}
	for i, c := range status.Clients {
		other := status.Clients[1-i]
		if q := c.QPs[0]; q.State != "RTS" || q.Type != "RC" || q.Peer.PID != other.PID ||
			q.Peer.QPN != other.QPs[0].QPN || q.SendQueue.Depth < 64 || q.BytesSent == 0 {
			t.Errorf("pid %d has %+v", c.PID, q)
		}
	}

	watcher, rate := h.Rxed("status", "--watch", "--interval",
		"20ms").Start(), regexp.MustCompile(`(?m)^rxe0 .* [kMG]B/s +[1-9]\d*/s`)
	watcher.Await("a rate", func() bool { return rate.MatchString(watcher.Output()) })

	// A stopped program keeps its failed QP.
	victim := status.Clients[0]
	if err := syscall.Kill(victim.PID, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	h.Rxed("fault", "add", "qp-error,qp="+strconv.Itoa(victim.QPs[0].QPN)).Check()
	h.Rxed("status").Check().MustMatch(` RC +ERR `, `LAST ERROR\n(.*\n)?0x\w+ +.*the fault rule "qp-error`)
}

func TestAHostileCommandNameStaysText(t *testing.T) {
	h := harness.New(t)
	daemon := h.Serve()
	const name = "a\x1b[2J\nb"
	h.Command("sh", "-c", `cp "$(command -v ibv_asyncwatch)" "bin/$0"`, name).Check()
	h.Run(name).Start()
	daemon.Await("the client", func() bool { return len(daemon.Status().Clients) == 1 })
	if shown := h.Rxed("status").Check().MustContain(strconv.Quote(name)); strings.Contains(shown.Stdout, "\x1b") {
		t.Error(shown)
	}
}

// scrape returns the value of each of rxed's series.
func scrape(t *testing.T, port harness.Port) map[string]float64 {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://127.0.0.1:" + port.String() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%v, %s: %s", err, response.Status, body)
	}
	series := map[string]float64{}
	for _, match := range regexp.MustCompile(`(?m)^(rxed_\S+) (\S+)$`).FindAllStringSubmatch(string(body), -1) {
		series[match[1]], err = strconv.ParseFloat(match[2], 64)
		if err != nil {
			t.Fatal(err)
		}
	}
	return series
}

func TestMetrics(t *testing.T) {
	h, port := harness.New(t), harness.FreePort(t)
	daemon := h.Serve("--metrics", port.String(), "--fault", "drop,opcode=send_middle,nth=1")
	daemon.AwaitOutput("metrics are at http://127.0.0.1:" + port.String())
	before := scrape(t, port)

	const messages, size = 2 * 10, 4096
	h.Pair("ibv_rc_pingpong", "-g", "1", "-e", "-n", strconv.Itoa(messages/2), "-s", strconv.Itoa(size)).Check()
	daemon.AwaitNoClients()
	h.Run("ibv_asyncwatch").Start()
	daemon.Await("a context", func() bool { return scrape(t, port)[`rxed_objects{device="rxe0",kind="context"}`] == 1 })

	after := scrape(t, port)
	for series, want := range map[string]float64{
		`rxed_clients`: 1,
		`rxed_device_info{device="mlx4_0",link="local",model="mlx4"}`:            1,
		`rxed_port_up{device="rxe0"}`:                                            1,
		`rxed_completions_total{device="rxe0",queue="send",status="success"}`:    messages,
		`rxed_completions_total{device="rxe0",queue="receive",status="success"}`: messages,
		`rxed_fault_hits_total{action="drop",device="rxe0"}`:                     1,
		`rxed_dropped_packets_total{cause="fault",device="rxe0"}`:                1,
		`rxed_naks_total{device="rxe0",direction="sent",kind="sequence"}`:        1,
		`rxed_packets_total{device="mlx4_0",direction="sent"}`:                   0,
	} {
		if got, ok := after[series]; !ok || got != want {
			t.Errorf("%s is %v (present: %t), want %v", series, got, ok, want)
		}
	}
	for series, least := range map[string]float64{
		`rxed_payload_bytes_total{device="rxe0",direction="received"}`: messages * size,
		`rxed_packets_total{device="rxe0",direction="sent"}`:           messages * size / 1024,
		`rxed_retransmitted_packets_total{device="rxe0"}`:              1,
	} {
		if after[series] < least {
			t.Errorf("%s is %v, want at least %v", series, after[series], least)
		}
	}
	if len(after) != len(before) {
		t.Errorf("clients changed the number of series from %d to %d", len(before), len(after))
	}
}

func TestTheManualNamesEveryMetricAndCause(t *testing.T) {
	h, port := harness.New(t), harness.FreePort(t)
	h.Serve("--metrics", port.String()).AwaitOutput("metrics are at")
	manual, err := os.ReadFile(harness.Root(t) + "/docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	names := regexp.MustCompile(`^(\w+)(?:\{cause="(\w+)")?`)
	for series := range scrape(t, port) {
		for _, name := range slices.DeleteFunc(names.FindStringSubmatch(series)[1:],
			func(s string) bool { return s == "" }) {
			if !strings.Contains(string(manual), "`"+name+"`") {
				t.Fatalf("the manual lacks %s", name)
			}
		}
	}
}

func TestBadMetricsAddresses(t *testing.T) {
	h, port := harness.New(t), harness.FreePort(t)
	h.Rxed("serve", "--metrics", "99999").Result().MustExit(2).MustContain("a port up to 65535")
	harness.New(t).Serve("--metrics", port.String()).AwaitOutput("metrics are at")
	h.Rxed("serve", "--metrics", port.String()).Result().MustFail().MustContain("--metrics", "address already in use")
}
