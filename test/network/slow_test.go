//go:build linux

package network_test

import "testing"

// The transport's own tests do the same on simulated time, with up to 1,000 QPs.
func TestRateAndDelayAtEitherEndOnlySlowTrafficDown(t *testing.T) {
	for _, link := range []string{"udp", "tap"} {
		t.Run(link, func(t *testing.T) {
			receiver, sender := twoMachines(t, link, link, 1500)
			for _, ruled := range []machine{sender, receiver} {
				ruled.Rxed("fault", "add", "--seed", "1", "rate=100mbit", "delay=2ms,jitter=1ms").Check()
				pair(receiver, sender, "ib_write_bw", "-F", "-x", "1", "-q", "40", "-s", "32768", "-n", "5").Succeed()
				ruled.Rxed("fault", "remove", "--all").Check()
			}
			// A busy machine may cause a few probes.
			again := sender.Counter(sender.device, "packets_retransmitted")
			if sent := sender.Counter(sender.device, "packets_sent"); again > sent/2 {
				t.Errorf("%d of %d packets were retransmissions", again, sent)
			}
		})
	}
}
