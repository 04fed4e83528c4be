package network_test

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func runPrograms(a, b machine, f family) {
	for _, program := range []string{"ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong"} {
		pair(a, b, program, "-g", f.gid(), "-n", "20", "-c", "-e").Check()
	}
	// Each perftest program spends a while on timing the processor, so the families share them out.
	for _, program := range [][]string{ipv4: {"ib_write_bw", "ib_send_lat"}, ipv6: {"ib_read_bw"}}[f] {
		pair(a, b, program, "-x", f.gid(), "-n", "50", "-F").Check()
	}
	verifier(a, b, f, "--rounds", "4", "--events").Check()
	rping(a, b, f).Check()
}

// startMulticast returns a function that waits for the end, because mckey pauses for three seconds.
func startMulticast(receiver, sender machine, f family, group string) (finish func()) {
	mckey := func(m machine) harness.Command {
		return m.Run("stdbuf", "-oL", "mckey", "-m", group, "-b", m.rdma[f])
	}
	r := mckey(receiver).Start()
	r.AwaitOutput("joined")
	s := mckey(sender).Args("-s").Start()
	return func() {
		s.Wait().MustSucceed().MustBeQuiet()
		r.Wait().MustSucceed().MustBeQuiet().MustContain("data transfers complete")
	}
}

func TestStockPrograms(t *testing.T) {
	for _, link := range []string{"udp", "tap"} {
		for mtu, pathMTU := range map[int]string{1500: "1024", 9000: "4096"} {
			t.Run(fmt.Sprintf("%s/mtu=%d", link, mtu), func(t *testing.T) {
				a, b := twoMachines(t, link, link, mtu)
				a.Run("ibv_devinfo").Check().MustMatch(`PORT_ACTIVE`, `active_mtu:\s+`+pathMTU)
				defer startMulticast(a, b, ipv4, "239.1.2.3")()
				defer startMulticast(b, a, ipv6, "ff0e::1:2:3")()
				runPrograms(a, b, ipv4)
				runPrograms(b, a, ipv6)
				a.MustHaveCarried(a.device, 1000)
			})
		}
	}
}

func TestTwoDaemonsOnLoopbackAddresses(t *testing.T) {
	a, b := onLoopback(t), onLoopback(t)
	defer startMulticast(a, b, ipv4, "239.1.2.3")()
	runPrograms(a, b, ipv4)
	a.MustHaveCarried(a.device, 1000)
}

// The TAP end sees the real IPv4 ID, and so checks all of the ICRC that the UDP end computed.
func TestUDPAgainstTAP(t *testing.T) {
	a, b := twoMachines(t, "udp", "tap", 1500)
	for _, f := range []family{ipv4, ipv6} {
		verifier(a, b, f, "--rounds", "4", "--events").Check()
	}
	for _, m := range []machine{a, b} {
		if n := m.Counter(m.device, "dropped_icrc"); n != 0 {
			t.Errorf("%s dropped %d packets for their ICRC", m.tcp, n)
		}
	}
}

var kernelLacks = regexp.MustCompile(`not supported|No such file or directory`)

func TestRCSurvivesLoss(t *testing.T) {
	for _, link := range []string{"udp", "tap"} {
		t.Run(link, func(t *testing.T) {
			a, b := twoMachines(t, link, link, 1500)
			for _, m := range []machine{a, b} {
				r := m.Command("nft", "-f", "-").Privileged().Stdin(`table netdev lossy {
					chain in {
						type filter hook ingress device eth0 priority 0
						udp dport 4791 numgen random mod 100 < 5 drop
					}
				}` + "\n").Result()
				if r.ExitCode != 0 && kernelLacks.MatchString(r.Stderr) {
					t.Skip("the kernel's nftables cannot drop packets at random")
				}
				r.MustSucceed()
			}
			for _, f := range []family{ipv4, ipv6} {
				verifier(a, b, f, "--rounds", "4", "--max-size", "30000", "--ack-timeout", "12", "--events").Succeed()
			}
			if a.Counter(a.device, "packets_retransmitted") == 0 {
				t.Error("nothing was lost")
			}
		})
	}
}

// Together the senders have far more to send than the receiver's socket holds.
func TestManySendersShareADefaultSocketBuffer(t *testing.T) {
	const linuxDefault = "buffer=212992"
	receiver := onLoopback(t, linuxDefault)
	var senders []machine
	var running []*harness.Process
	for range 3 {
		sender := onLoopback(t, linuxDefault, "gso=off")
		server, client := pair(receiver, sender, "ibv_rc_pingpong", "-g", "1", "-m", "4096", "-s", "4000000",
			"-n", "5", "-e").Start()
		senders, running = append(senders, sender), append(running, server, client)
	}
	for _, p := range running {
		p.Wait().MustSucceed().MustBeQuiet()
	}
	for _, m := range senders {
		again, sent := m.Counter(m.device, "packets_retransmitted"), m.Counter(m.device, "packets_sent")
		if again > sent/2 {
			t.Errorf("%d of %d packets were retransmissions", again, sent)
		}
	}
}
