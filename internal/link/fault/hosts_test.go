package fault

import (
	"testing"
	"time"
)

// The world's packets go from host1 to host2.
func TestRulesChooseHosts(t *testing.T) {
	for rule, passes := range map[string]bool{
		"partition=host1-host2": false, "partition=host2-host3+host1": false, "partition=host1-host3": true,
		"partition=host1-host2,from=host1": false, "partition=host1-host2,from=host2": true,
		"isolate=host1": false, "isolate=host2": false, "isolate=host3": true, "crash=host2": false,
		"drop,host=host1": false, "drop,host=host2": false, "drop,host=host3": true,
		"drop,from=host1": false, "drop,from=host2": true, "drop,to=host2": false, "drop,to=host1": true,
	} {
		w := newWorld(t)
		installed := w.add(1, nil, rule)[0]
		w.send(1)
		if arrived := len(w.arrived) == 1; arrived != passes {
			t.Errorf("%s: the packet arrived: %v", rule, arrived)
		}
		from, to := w.qps[sender].Port, w.qps[receiver].Port
		if installed.CutsHosts() && to.Hears(from) != passes {
			t.Errorf("%s: a multicast arrives: %v", rule, !passes)
		}
		w.Remove(installed)
		w.arrived = nil
		w.send(1)
		w.mustHave(rule+", once removed", 1)
		if !to.Hears(from) {
			t.Errorf("%s: multicasts do not heal", rule)
		}
	}
}

func TestSingleEventsWaitForAPacketBetweenTheirHosts(t *testing.T) {
	for rule, happens := range map[string]bool{
		"port-down,from=host1": true, "port-down,to=host2": true,
		"port-down,from=host2": false, "port-down,to=host1": false,
	} {
		w := newWorld(t)
		w.add(1, nil, rule)
		port := w.qps[sender].Port
		if !port.Up() {
			t.Errorf("%s happened before any packet", rule)
		}
		w.send(1)
		w.pass(time.Second)
		if port.Up() == happens {
			t.Errorf("%s: after a packet, the port is up: %v", rule, port.Up())
		}
	}
}

func TestOutagesFollowTheRules(t *testing.T) {
	w := newWorld(t)
	w.add(1, nil, "crash=host2,after=1s,for=1s", "drop=5%")
	if len(w.outages) != 0 {
		t.Fatal("the outage came early")
	}
	w.pass(3 * time.Second)
	if len(w.outages) != 2 {
		t.Fatalf("the system heard of %d changes, want 2", len(w.outages))
	}
	during, after := w.outages[0], w.outages[1]
	if !during.Crashes("host2") || during.Crashes("host1") || during.Isolates("host2") ||
		!during.Cuts("host3", "host2") {
		t.Error("the first outage is not the crash of host2")
	}
	if after.Crashes("host2") || after.Cuts("host3", "host2") {
		t.Error("the crash outlasts for=")
	}
}
