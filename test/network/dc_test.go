package network_test

import "testing"

// The TAP end checks all of the ICRC that the UDP end computed, and the other way round.
func TestDCBetweenDaemons(t *testing.T) {
	const ipv4RoCEv2 = "3"
	a, b := twoMachinesWith(t, "mlx5", "udp", "tap", 1500)
	options := []string{"-c", "DC", "-x", ipv4RoCEv2, "-n", "50", "-s", "3000", "-F"}
	pair(a, b, append([]string{"ib_read_bw"}, options...)...).Check()

	a.Rxed("fault", "add", "drop,opcode=dc_connect,nth=1").Check()
	b.Rxed("fault", "add", "drop,opcode=dc_accept,nth=1").Check()
	pair(b, a, append([]string{"ib_send_bw"}, options...)...).Check()
	for _, m := range []machine{a, b} {
		connects, lost := m.Counter(m.device, "dc_connects"), m.Counter(m.device, "dropped_fault")
		if connects == 0 || lost != 1 {
			t.Errorf("%s accepted %d connections, and lost %d packets", m.tcp, connects, lost)
		}
	}
}
