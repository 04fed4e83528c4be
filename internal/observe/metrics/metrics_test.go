package metrics

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
)

func scrape(t *testing.T, status report.Status, failure error) (code int, body string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	stop := Serve(listener, func() (report.Status, error) { return status, failure })
	response, err := http.Get("http://" + listener.Addr().String() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err := errors.Join(err, stop()); err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func TestCountersBecomeSeries(t *testing.T) {
	_, body := scrape(t, report.Status{
		Clients: make([]report.Client, 2),
		Devices: []report.Device{{
			Name: "rxe0", Model: "rxe", Link: "udp", Up: true, Objects: map[string]int{"qp": 3},
			Counters: map[string]uint64{
				report.PacketsSent: 4, report.NaksReceivedPrefix + "rnr": 5, report.NaksReceivedPrefix + "sequence": 6,
				report.SendsPrefix + "success": 7, report.DroppedPrefix + "icrc": 8, "unheard_of": 9,
			},
		}, {
			Name: "mlx4_0", Counters: map[string]uint64{report.PacketsSent: 3},
			Ports: []report.Port{
				{Number: 1}, {Number: 2, Up: true, Counters: map[string]uint64{report.PacketsSent: 3}},
			},
		}},
	}, nil)
	for _, want := range []string{
		`rxed_clients 2`,
		`rxed_port_up{device="mlx4_0",port="1"} 0`,
		`rxed_port_up{device="mlx4_0",port="2"} 1`,
		`rxed_packets_total{device="mlx4_0",direction="sent",port="2"} 3`,
		`rxed_device_info{device="rxe0",link="udp",model="rxe"} 1`,
		`rxed_port_up{device="rxe0"} 1`,
		`rxed_objects{device="rxe0",kind="qp"} 3`,
		`rxed_packets_total{device="rxe0",direction="sent"} 4`,
		`rxed_naks_total{device="rxe0",direction="received",kind="rnr"} 5`,
		`rxed_naks_total{device="rxe0",direction="received",kind="sequence"} 6`,
		`rxed_completions_total{device="rxe0",queue="send",status="success"} 7`,
		`rxed_dropped_packets_total{cause="icrc",device="rxe0"} 8`,
	} {
		if !strings.Contains(body, "\n"+want+"\n") {
			t.Errorf("%s is not in:\n%s", want, body)
		}
	}
}

func TestScrapeFailsWithTheStatus(t *testing.T) {
	code, body := scrape(t, report.Status{}, errors.New("the daemon has gone"))
	if code != http.StatusInternalServerError || !strings.Contains(body, "the daemon has gone") {
		t.Errorf("got %d: %s", code, body)
	}
}

func TestAddressDefaultsToLoopback(t *testing.T) {
	for text, want := range map[string]string{
		"9100": "127.0.0.1:9100", ":0": "127.0.0.1:0", "[::1]:80": "[::1]:80", "65536": "", "host": "", "": "",
	} {
		if got, err := Address(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
}
