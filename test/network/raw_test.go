package network_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/test/internal/harness"
)

// ethernetCase returns the command for a case of testdata/ethernet.c.
func ethernetCase(h *harness.Host, name string) harness.Command {
	return h.Run(h.CompileC("testdata/ethernet.c", "-lmlx4"), name)
}

func twice(device string) []string { return []string{"--device", device, "--device", device} }

// fieldsOf returns the different lines that tshark prints for some fields of a capture's frames, sorted.
func fieldsOf(h *harness.Host, file, filter string, fields ...string) []string {
	tshark := h.Command("tshark", "-n", "-r", file, "-Y", filter, "-T", "fields", "-E", "separator=,")
	for _, protocol := range []string{"ip", "udp", "tcp"} {
		tshark = tshark.Args("-o", protocol+".check_checksum:TRUE")
	}
	for _, field := range fields {
		tshark = tshark.Args("-e", field)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(tshark.Check().Stdout)))
}

func TestRawQPs(t *testing.T) {
	h := harness.New(t)
	daemon := h.Serve(twice("mlx4")...)
	for name, findings := range map[string][]string{
		"raw_checksums": nil,
		"frames":        {"[needs-privilege]", "[ignored-filter]"},
		"filters":       {"the QP is still in use by 1 flow"},
		"catch_alls":    {"[beyond-linux]", "still in use by 1 multicast group"},
		"mistakes": {
			"priority is 4096, above the limit of 4095", "has no port 2", "can filter by the multicast bit",
			"cannot be matched", "not allowed for raw packet", "[small-receive]", "the frame has 13 bytes",
		},
	} {
		t.Run(name, func(t *testing.T) {
			daemon, h := daemon.Visit(t)
			if findings == nil {
				ethernetCase(h, name).Check()
			} else {
				// The mistakes that a case makes on purpose fail its run.
				ethernetCase(h, name).With("--strict").Result().MustContain(findings...).MustContain("case passed")
			}
			daemon.AwaitNoClients()
		})
	}
}

func TestAttachmentsCountAsFlows(t *testing.T) {
	ethernetCase(harness.New(t), "crowds").With("--device", "mlx4,ports=2").Result().
		MustContain("256 may have one filter", "case passed")
}

func TestChecksumOffloadOnInfiniBand(t *testing.T) {
	ethernetCase(harness.New(t), "ud_checksums").With(twice("mlx4,mode=infiniband")...).Check()
}

func TestFramesUnderFaults(t *testing.T) {
	h := harness.New(t)
	h.Serve(twice("mlx4")...)
	for rule, want := range map[string]string{
		"drop,nth=2":                           "1345",
		"drop,device=mlx4_1,nth=1-3":           "45",
		"duplicate,nth=3":                      "123345",
		"corrupt,nth=1-4":                      "5",
		"delay=1ms":                            "12345",
		"partition=10.9.0.50-10.9.0.1,nth=2-3": "145",
	} {
		if got := ethernetCase(h, "numbered").With("--fault", rule).Result().MustSucceed().Stdout; !strings.HasPrefix(got, want+"\n") {
			t.Errorf("under %s, the frames %q arrived; want %s", rule, got, want)
		}
	}
}

func TestFramesStayOffTheUDPLink(t *testing.T) {
	h := harness.NewIsolated(t)
	ethernetCase(h, "numbered").With(twice("mlx4,link=udp,addr=127.0.0.2")...).Result().MustSucceed().
		MustContain("12345", "carries no Ethernet frames")
}

func TestRawEthernetBandwidth(t *testing.T) {
	// The server has a receive for each frame, because nothing slows the client.
	const frames, serverMAC, clientMAC = 400, "02:00:00:00:00:01", "02:00:00:00:00:02"
	h := harness.New(t)
	daemon := h.Serve(twice("mlx4")...)
	perftest := h.Run("raw_ethernet_bw", "-F", "-n", "400", "-J", "10.0.0.1", "-j", "10.0.0.2", "-K", "99", "-k", "98")
	server, _ := harness.Pair{
		Server: perftest.Args("--server", "-d", "mlx4_0", "-B", serverMAC),
		Client: perftest.Args("--client", "-d", "mlx4_1", "-B", clientMAC, "-E", serverMAC),
		Ready: func(p *harness.Process) {
			p.Await("its receives", func() bool {
				var c report.Client
				clients := daemon.Status().Clients
				return len(clients) == 1 && json.Unmarshal(clients[0], &c) == nil && c.Objects["flow"] == 1 &&
					c.QPs[0].Type == "raw packet" && c.QPs[0].ReceiveQueue.Used >= frames
			})
		},
	}.Check()
	server.MustMatch(`(?m)^ 1518 +400 `)
	sent, received := daemon.Counter("mlx4_1", "packets_sent"), daemon.Counter("mlx4_0", "bytes_received")
	if sent != frames || received != frames*1514 {
		t.Errorf("%d frames were counted as sent, and %d bytes as received", sent, received)
	}
}

func TestARawQPTalksToTheKernel(t *testing.T) {
	h := harness.NewIsolated(t)
	addBridge(h, 1)
	addTAP(h, "tap0", 1500)
	m := serve(h, "mlx4", "tap", 1)
	host := ethernetCase(h, "host").With("--pcap", "host.pcapng").Start()
	host.AwaitOutput("ready")
	// A default flow takes no ARP request from the device's own station.
	for _, address := range []string{m.rdma[ipv4], "10.9.0.50"} {
		h.Command("ping", "-c", "1", "-w", "30", address).Privileged().Check()
	}
	host.Wait().MustSucceed()
	got := fieldsOf(h, "host.pcapng", "ip.src#1 == 10.9.0.50", "ip.proto", "ip.checksum.status", "icmp.checksum.status",
		"udp.checksum.status", "tcp.checksum.status")
	if want := []string{"1,1,1,,", "17,1,,1,", "6,1,,,1"}; !slices.Equal(got, want) {
		t.Errorf("tshark gives the protocols and their checksums as %q, want %q, where 1 is good", got, want)
	}
}
