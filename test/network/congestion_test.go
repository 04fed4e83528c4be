//go:build linux

package network_test

import (
	"bytes"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rxed-project/rxed/test/internal/harness"
	"github.com/rxed-project/rxed/wire/roce/rocelayer"
)

func TestMarksAndCNPsCrossANetwork(t *testing.T) {
	for _, links := range [][2]string{{"udp", "tap"}, {"tap", "udp"}} {
		t.Run(links[1]+" to "+links[0], func(t *testing.T) {
			receiver, sender := twoMachines(t, links[0], links[1], 1500)
			sender.Rxed("fault", "add", "--seed", "1", "ecn=20%").Check()
			for _, f := range []family{ipv4, ipv6} {
				before := sender.Counter(sender.device, "rp_cnp_handled")
				verifier(receiver, sender, f, "--rounds", "2", "--max-size", "9000", "--events").Check()
				if sender.Counter(sender.device, "rp_cnp_handled") == before {
					t.Errorf("no CNP came back over %v", f)
				}
			}
			marked := receiver.Counter(receiver.device, "np_ecn_marked_roce_packets")
			if cnps := receiver.Counter(receiver.device, "np_cnp_sent"); cnps == 0 || cnps > marked {
				t.Errorf("%d marks drew %d CNPs", marked, cnps)
			}
		})
	}
}

func TestTsharkAndGopacketAgreeOnCNPs(t *testing.T) {
	h := harness.New(t)
	d := h.Serve("--device", "rxe", "--fault", "ecn")
	capture := startCapture(h, "cnp.pcapng")
	h.Pair("ibv_rc_pingpong", "-g", "1", "-n", "5", "-s", "100", "-e").Check()
	capture.Signal(syscall.SIGINT)
	capture.Wait().MustSucceed()
	if seen := judge(t, h, "cnp.pcapng")["129"]; seen == 0 || uint64(seen) != d.Counter("rxe0", "np_cnp_sent") {
		t.Errorf("tshark found %d CNPs, and the counters are %v", seen, d.Status().Devices)
	}

	reader, err := pcapgo.NewNgReader(bytes.NewReader(h.ReadFile("cnp.pcapng")), pcapgo.DefaultNgReaderOptions)
	if err != nil {
		t.Fatal(err)
	}
	var ours strings.Builder
	for packet := range gopacket.NewPacketSource(reader, layers.LinkTypeEthernet).Packets() {
		ip, isIP := packet.NetworkLayer().(*layers.IPv4)
		layer, isRoCE := packet.Layer(rocelayer.LayerType).(*rocelayer.RoCE)
		if !isIP || !isRoCE {
			t.Fatalf("not decoded: %v", packet)
		}
		p := &layer.Packet
		fmt.Fprintf(&ours, "%d\t%d\t0x%06x\t%d\n", ip.TOS&3, uint8(p.Opcode), uint32(p.DestQP), p.PSN)
	}
	theirs := h.Command("tshark", "-n", "-r", "cnp.pcapng", "-T", "fields", "-e", "ip.dsfield.ecn",
		"-e", "infiniband.bth.opcode", "-e", "infiniband.bth.destqp", "-e", "infiniband.bth.psn").Check().Stdout
	if theirs != ours.String() {
		t.Errorf("tshark reads\n%sand gopacket\n%s", theirs, &ours)
	}
}
