package network_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// dissect returns tshark's view of each frame: its opcode, its IPv4 source, and any complaint.
func dissect(h *harness.Host, file string) (frames [][]string) {
	tshark := h.Command("tshark", "-n", "-r", file, "-T", "fields", "-e", "infiniband.bth.opcode", "-e", "ip.src",
		"-e", "_ws.malformed")
	// It guesses which protocol a payload belongs to, and ours are random bytes.
	for line := range strings.Lines(h.Command("tshark", "-G", "heuristic-decodes").Check().Stdout) {
		if f := strings.Fields(line); f[0] == "infiniband.payload" {
			tshark = tshark.Args("--disable-protocol", f[1])
		}
	}
	for line := range strings.Lines(tshark.Check().Stdout) {
		frames = append(frames, strings.Split(strings.TrimSuffix(line, "\n"), "\t"))
	}
	return frames
}

// judge has tshark and scapy check a capture, and returns how often each opcode occurs.
func judge(t *testing.T, h *harness.Host, file string) map[string]int {
	t.Helper()
	script, err := os.ReadFile("testdata/icrc.py")
	if err != nil {
		t.Fatal(err)
	}
	const findScapy = "import importlib.util; assert importlib.util.find_spec('scapy')"
	if exec.Command("/usr/bin/python3", "-c", findScapy).Run() != nil {
		t.Skip(`python3-scapy is not installed; "make packages" installs it`)
	}
	scapy := h.Command("/usr/bin/python3", h.WriteFile("icrc.py", script), file).Start()
	opcodes, overIPv4 := map[string]int{}, 0
	for i, frame := range dissect(h, file) {
		if frame[0] == "" || frame[2] != "" {
			t.Errorf("tshark reads frame %d as %q", i+1, frame)
		}
		opcodes[frame[0]]++
		if frame[1] != "" {
			overIPv4++
		}
	}
	scapy.Wait().MustSucceed().MustMatch(fmt.Sprintf(`(?m)^%d checked, 0 wrong`, max(overIPv4, 1)))
	return opcodes
}

func startCapture(h *harness.Host, file string) *harness.Process {
	p := h.Rxed("capture", file).Start()
	p.AwaitOutput("capturing")
	return p
}

func TestCaptureOfTheLocalLink(t *testing.T) {
	h := harness.New(t)
	d := h.Serve("--device", "rxe,mtu=256")
	capture := startCapture(h, "all.pcapng")
	for _, transport := range []string{"rc", "uc", "ud"} {
		h.Verifier("--type", transport, "--rounds", "3", "--max-size", "900", "--events").Check()
	}
	h.Pair("ibv_rc_pingpong", "-g", "0", "-n", "2", "-m", "256", "-e").Check()
	m := machine{Host: h, Daemon: d, rdma: [2]string{ipv4: "127.0.0.1"}}
	rping(m, m, ipv4).Check()
	sent := d.Counter("rxe0", "packets_sent")
	capture.Signal(syscall.SIGINT)
	capture.Wait().MustSucceed().MustContain(fmt.Sprintf("captured %d packets", sent))

	opcodes := judge(t, h, "all.pcapng")
	for _, opcode := range []string{"0", "6", "12", "13", "17", "18", "19", "20", "32", "100"} {
		if opcodes[opcode] == 0 {
			t.Errorf("tshark found no opcode %s among %v", opcode, opcodes)
		}
	}
}

func TestCaptureOfOneRunOnANetwork(t *testing.T) {
	a, b := onLoopback(t), onLoopback(t)
	// This run lasts while another's packets pass.
	p := pair(a, b, "ibv_rc_pingpong", "-g", "1", "-n", "5", "-s", "100", "-e")
	server := p.Server.With("--pcap", "run.pcapng").Start()
	p.Ready(server)
	pair(a, b, "ibv_ud_pingpong", "-g", "1", "-n", "5", "-e").Check()
	p.Client.Check()
	server.Wait().MustSucceed().MustBeQuiet()
	if opcodes := judge(t, a.Host, "run.pcapng"); len(opcodes) != 2 || opcodes["4"] < 10 || opcodes["17"] == 0 {
		t.Errorf("want ten RC sends and their ACKs, got the opcodes %v", opcodes)
	}
}

func TestAStoppedReaderStallsNothing(t *testing.T) {
	h := harness.New(t)
	h.Serve("--device", "rxe")
	capture := startCapture(h, "/dev/null")
	capture.Signal(syscall.SIGSTOP)
	h.Pair("ibv_rc_pingpong", "-g", "1", "-n", "50", "-s", "1000000", "-m", "4096", "-e").Check()
	capture.Signal(syscall.SIGCONT)
	capture.Signal(syscall.SIGINT)
	capture.Wait().MustSucceed().MustMatch(`[1-9]\d* more were left out`)
}

func TestCaptureEndsWithItsDaemon(t *testing.T) {
	h := harness.New(t)
	d := h.Serve("--device", "rxe")
	capture := startCapture(h, "-")
	h.Pair("ibv_ud_pingpong", "-g", "1", "-n", "5", "-e").Check()
	d.Stop()
	if frames := dissect(h, h.WriteFile("out.pcapng", []byte(capture.Wait().MustSucceed().Stdout))); len(frames) != 10 {
		t.Errorf("standard output holds %d frames, want 10", len(frames))
	}
}

func TestCaptureMistakes(t *testing.T) {
	h := harness.New(t)
	kept := h.WriteFile("kept.pcapng", []byte("earlier"))
	h.Rxed("capture", kept).Result().MustFail().MustContain("no daemon")
	if got := string(h.ReadFile("kept.pcapng")); got != "earlier" {
		t.Errorf("a capture that could not start left %q", got)
	}
	h.Serve("--device", "rxe")
	h.Run("true").With("--pcap", "absent/x.pcapng").Result().MustFail().MustContain("absent/x.pcapng")
	h.Run("true").With("--pcap", "-").Result().MustFail().MustContain("rxed capture -")
	h.Rxed("capture", "/dev/full").Result().MustFail().MustContain("no space left")
}
