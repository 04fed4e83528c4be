// Package metrics serves a daemon's status to Prometheus. Every label takes its
// values from the device list or from a fixed set, so clients cannot add series.
package metrics

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/rxed-project/rxed/emulator/report"
)

const (
	// A scrape takes a turn on the event loop, so few may wait for one.
	maxScrapes  = 4
	httpTimeout = 10 * time.Second
	// maxConnections keeps scrapers from using up the descriptors that clients need.
	maxConnections = 32
)

// source says which of a device's counters make which series.
type source struct {
	// counter is a whole name, or a family's prefix; the rest of the name is then the last label.
	counter string
	family  family
	labels  []string
}

// family is a metric, with the labels that it has besides those that say which device and port it is of.
type family struct {
	name, help string
	labels     []string
}

func describe(name, help string, labels ...string) family {
	return family{"rxed_" + name, help, labels}
}

var (
	packets = describe("packets_total", "Packets that the device has sent or received.", "direction")
	payload = describe("payload_bytes_total", "Payload of the packets that the device has sent or received.",
		"direction")
	naks        = describe("naks_total", "Negative acknowledgements.", "direction", "kind")
	completions = describe("completions_total", "Finished work requests, signalled or not.", "queue", "status")

	sources = []source{
		{report.PacketsSent, packets, []string{"sent"}},
		{report.PacketsReceived, packets, []string{"received"}},
		{report.BytesSent, payload, []string{"sent"}},
		{report.BytesReceived, payload, []string{"received"}},
		{report.NaksSentPrefix, naks, []string{"sent"}},
		{report.NaksReceivedPrefix, naks, []string{"received"}},
		{report.SendsPrefix, completions, []string{"send"}},
		{report.ReceivesPrefix, completions, []string{"receive"}},
		{report.DroppedPrefix, describe("dropped_packets_total", "Packets that were discarded.", "cause"), nil},
		{report.FaultsPrefix, describe("fault_hits_total", "Times that fault rules have fired.", "action"), nil},
		{report.PacketsRetransmitted, describe("retransmitted_packets_total", "Packets that were sent again."), nil},
		{report.AckTimeouts, describe("ack_timeouts_total", "Waits for an acknowledgement that ran out."), nil},
		{report.DuplicateRequests, describe("duplicate_requests_total", "Request packets that arrived again."), nil},
		{
			report.OutOfSequenceRequests,
			describe("out_of_sequence_requests_total", "Request packets that arrived after a gap."), nil,
		},
		{report.CQOverruns, describe("cq_overruns_total", "Completions that were lost to a full CQ."), nil},
		{report.DCConnects, describe("dc_connects_total", "Connections that DC targets have accepted."), nil},
		{report.LinkDowns, describe("link_downs_total", "Times that the port has gone down."), nil},
		{report.MarkedPackets, describe("np_ecn_marked_roce_packets_total", "Packets that arrived marked."), nil},
		{report.CNPsSent, describe("np_cnp_sent_total", "Congestion notifications that were sent."), nil},
		{report.CNPsHandled, describe("rp_cnp_handled_total", "Congestion notifications from a QP's peer."), nil},
		{report.CNPsIgnored, describe("rp_cnp_ignored_total", "Other congestion notifications that arrived."), nil},
	}

	info    = describe("device_info", "Always 1.", "model", "link")
	portUp  = describe("port_up", "Whether the port is active.")
	objects = describe("objects", "Verbs objects that exist.", "kind")
	clients = describe("clients", "Connected processes.")
)

// collector asks for the status at each scrape, so that the data path does nothing for metrics.
type collector func() (report.Status, error)

// Describe sends nothing, because only the series of a device with several ports have the label port.
func (collector) Describe(chan<- *prometheus.Desc) {}

// emitter sends the series of one device or port.
type emitter struct {
	out   chan<- prometheus.Metric
	place prometheus.Labels
}

func (e emitter) emit(f family, kind prometheus.ValueType, value float64, labels ...string) {
	desc := prometheus.NewDesc(f.name, f.help, f.labels, e.place)
	metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	e.out <- metric
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	status, err := c()
	if err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	emitter{out: out}.emit(clients, prometheus.GaugeValue, float64(len(status.Clients)))
	for _, d := range status.Devices {
		whole := emitter{out, prometheus.Labels{"device": d.Name}}
		whole.emit(info, prometheus.GaugeValue, 1, d.Model, d.Link)
		for kind, n := range d.Objects {
			whole.emit(objects, prometheus.GaugeValue, float64(n), kind)
		}
		if d.Ports == nil {
			whole.emitPort(d.Up, d.Counters)
		}
		for _, p := range d.Ports {
			place := prometheus.Labels{"device": d.Name, "port": strconv.Itoa(int(p.Number))}
			emitter{out, place}.emitPort(p.Up, p.Counters)
		}
	}
}

func (e emitter) emitPort(up bool, counters map[string]uint64) {
	active := 0.0
	if up {
		active = 1
	}
	e.emit(portUp, prometheus.GaugeValue, active)
	for name, n := range counters {
		if f, labels := series(name); f != nil {
			e.emit(*f, prometheus.CounterValue, float64(n), labels...)
		}
	}
}

func series(counter string) (*family, []string) {
	for _, s := range sources {
		if counter == s.counter {
			return &s.family, s.labels
		}
		if member, ok := strings.CutPrefix(counter, s.counter); ok {
			return &s.family, append(s.labels[:len(s.labels):len(s.labels)], member)
		}
	}
	return nil, nil
}

// Address turns PORT, :PORT or HOST:PORT into HOST:PORT. Without a host, it is loopback.
func Address(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = "", text
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", errors.New("give a port up to 65535, or HOST:PORT")
	}
	if host == "" {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port), nil
}

// Serve answers GET /metrics on the listener until stop is called.
func Serve(listener net.Listener, status func() (report.Status, error)) (stop func() error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(status), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	server := &http.Server{
		Handler: mux, ReadTimeout: httpTimeout, WriteTimeout: httpTimeout, IdleTimeout: 10 * httpTimeout,
	}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(netutil.LimitListener(listener, maxConnections)) }()
	return func() error {
		_ = server.Close() // Serve says what went wrong.
		if err := <-ended; !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serve metrics: %w", err)
		}
		return nil
	}
}
