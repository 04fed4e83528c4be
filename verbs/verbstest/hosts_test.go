package verbstest_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// between connects two hosts, and returns the ends.
func between(t *testing.T, from, to *verbstest.Host) (client, server *cm.Conn) {
	t.Helper()
	l, err := cm.Config{Host: &to.Host}.Listen(":7471")
	wantError(t, err, nil, "")
	defer l.Close()
	accepted := make(chan error)
	go func() {
		var err error
		server, err = l.Accept(t.Context())
		accepted <- err
	}()
	client, err = cm.Config{Host: &from.Host}.Dial(t.Context(), fmt.Sprint(to.Addr, ":7471"))
	wantError(t, err, nil, "")
	wantError(t, <-accepted, nil, "")
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

// touch returns the outcome of an empty write.
func touch(t *testing.T, c *cm.Conn) error {
	t.Helper()
	wantError(t, c.QP().PostSend(verbs.SendWR{Op: verbs.OpWrite}), nil, "")
	_, err := c.CQ().Next(t.Context())
	return err
}

func TestHostsHaveTheirOwnDevicesAndPorts(t *testing.T) {
	f, hosts := verbstest.Config{Devices: []string{"rxe", "mlx4"}}.NewHosts(t, 3)
	for i, want := range []string{"rxe0", "mlx4_0", "rxe1"} {
		if seen, err := hosts[i].Devices(); hosts[i].Device != want || !slices.Equal(seen, []string{want}) {
			t.Errorf("host %d has %s, and sees %v, %v", i, hosts[i].Device, seen, err)
		}
	}
	l, err := cm.Config{Host: &hosts[2].Host}.Listen(":7471")
	wantError(t, err, nil, "")
	defer l.Close()
	client, server := between(t, hosts[0], hosts[1])
	if got := server.RemoteAddr().Addr(); got != hosts[0].Addr {
		t.Errorf("the dial came from %v", got)
	}
	wantError(t, touch(t, client), nil, "")
	devices := f.Status().Devices
	if devices[0].Counters["bytes_sent"] == 0 || devices[2].Counters["bytes_sent"] != 0 {
		t.Errorf("the client counts %v, and the idle host %v", devices[0].Counters, devices[2].Counters)
	}
}

func TestACutPartsTwoHostsUntilItIsHealed(t *testing.T) {
	test := func(t *testing.T, model string) {
		f, hosts := verbstest.Config{Devices: []string{model}}.NewHosts(t, 3)
		across, _ := between(t, hosts[0], hosts[1])
		beside, _ := between(t, hosts[0], hosts[2])
		f.Cut(hosts[0], hosts[1])
		f.Cut(hosts[1], hosts[0])
		wantError(t, touch(t, across), verbs.StatusRetryExceeded, "")
		wantError(t, touch(t, beside), nil, "")

		f.Heal(hosts[1], hosts[0])
		across, _ = between(t, hosts[0], hosts[1])
		wantError(t, touch(t, across), nil, "")
	}
	inBubbles(t, test)
	synctest.Test(t, func(t *testing.T) { test(t, "mlx4,mode=infiniband") })
}

func TestMistakesOnHostsFailTheTest(t *testing.T) {
	failure(t, func(tb testing.TB) { verbstest.NewHosts(tb, 0) }, "1 to 32 hosts, not 0")
	failure(t, func(tb testing.TB) {
		f, hosts := verbstest.NewHosts(tb, 2)
		f.Heal(hosts[0], hosts[1])
	}, "between 192.0.2.1 and 192.0.2.2 is not cut")
	synctest.Test(t, func(t *testing.T) {
		failure(t, func(tb testing.TB) {
			f, hosts := verbstest.NewHosts(tb, 2)
			f.Cut(hosts[0], hosts[1])
			device, _ := hosts[1].Open("")
			t.Cleanup(func() { _ = device.Close() })
		}, "partition=192.0.2.1-192.0.2.2", "leak: rxe1")
	})
}

func TestAStrictFabricWatchesItsHosts(t *testing.T) {
	f, hosts := verbstest.Config{Strict: true}.NewHosts(t, 2)
	deregisterEarly(t, verbstest.Attach(t, hosts[1].Host))
	f.ExpectFinding("deregistered")
}
