package cm_test

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

func pdOn(t *testing.T, f *verbstest.Fabric, device string) *verbs.PD {
	pd := must(f.Open(device).AllocPD())
	t.Cleanup(func() { must(0, pd.Close()) })
	return pd
}

// checkCarries sends a message from one end of a connection to the other.
func checkCarries(t *testing.T, from, to *cm.Conn) {
	t.Helper()
	must(0, to.QP().PostRecv(verbs.RecvWR{}))
	must(0, from.QP().PostSend(verbs.SendWR{Op: verbs.OpSend}))
	for _, end := range []*cm.Conn{from, to} {
		if _, err := end.CQ().Next(t.Context()); err != nil {
			t.Error(err)
		}
	}
}

func TestDialLeavesFromTheChosenHost(t *testing.T) {
	here := netip.MustParseAddr("192.0.2.2")
	for name, choose := range map[string]func(*testing.T, *verbstest.Fabric) cm.Config{
		"PD":        func(t *testing.T, f *verbstest.Fabric) cm.Config { return cm.Config{PD: pdOn(t, f, "rxe1")} },
		"Device":    func(*testing.T, *verbstest.Fabric) cm.Config { return cm.Config{Device: "rxe1"} },
		"LocalAddr": func(*testing.T, *verbstest.Fabric) cm.Config { return cm.Config{LocalAddr: here} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := verbstest.NewFabric(t, "rxe,addr=192.0.2.1", "rxe,addr=192.0.2.2")
				dialler := choose(t, f)
				dialler.Host = new(f.Host())
				l := listen(t, cm.Config{Host: dialler.Host}, "192.0.2.1:7471")
				server, client := connect(t, l, dialler, "192.0.2.1:7471")
				if device := client.PD().Device().String(); device != "rxe1" || server.RemoteAddr().Addr() != here {
					t.Errorf("the dial left from %v on %s", server.RemoteAddr(), device)
				}
				checkCarries(t, client, server)

				f.Inject("partition=192.0.2.1-192.0.2.2")
				if _, err := dialler.Dial(t.Context(), "192.0.2.1:7471"); !errors.Is(err, syscall.ETIMEDOUT) {
					t.Errorf("a dial across the partition: %v", err)
				}
			})
		})
	}
}

func TestDevicesThatShareAnAddress(t *testing.T) {
	f := verbstest.Config{Strict: true}.NewFabric(t)
	devices := must(f.Host().Devices())
	for i, name := range devices {
		t.Run(name, func(t *testing.T) {
			f, other := verbstest.Attach(t, f.Host()), devices[(i+1)%len(devices)]
			l := listen(t, cm.Config{PD: pdOn(t, f, name)}, "127.0.0.1:0")
			server, client := connect(t, l, cm.Config{Host: new(f.Host()), Device: other}, l.Addr().String())
			if server.PD().Device().String() != name || client.PD().Device().String() != other {
				t.Errorf("the server is on %v, and the client on %v", server.PD().Device(), client.PD().Device())
			}
			checkCarries(t, client, server)
			checkCarries(t, server, client)
		})
	}
}

func TestListenerKeepsToItsDevice(t *testing.T) {
	config := configOn(t, "rxe,addr=192.0.2.1", "rxe,addr=192.0.2.2")
	listening := config
	listening.Device = "rxe1"
	if _, err := listening.Listen("192.0.2.1:7471"); !errors.Is(err, syscall.EXDEV) {
		t.Errorf("listening on the other device's address: %v", err)
	}
	l := listen(t, listening, ":7471")
	accepted := make(chan *cm.Conn)
	go func() { accepted <- must(l.Accept(t.Context())) }()
	if _, err := config.Dial(t.Context(), "192.0.2.1:7471"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("dialling the other device: %v", err)
	}
	must(0, errors.Join(must(config.Dial(t.Context(), "192.0.2.2:7471")).Close(), (<-accepted).Close()))

	config.LocalAddr = netip.MustParseAddr("192.0.2.1")
	if got := listen(t, config, ":7472").Addr().String(); got != "192.0.2.1:7472" {
		t.Errorf("with LocalAddr, the listener is on %s", got)
	}
}

func TestInfiniBandPortNeedsItsOwnAddress(t *testing.T) {
	config := configOn(t, "rxe", "mlx4,mode=infiniband")
	config.Device = "mlx4_0"
	_, err := config.Dial(t.Context(), "127.0.0.1:7471")
	if !errors.Is(err, syscall.EXDEV) || !strings.Contains(err.Error(), "an address of its own") {
		t.Errorf("got %v", err)
	}
}

func TestRequestsAreAnsweredInAnyOrder(t *testing.T) {
	config := configOn(t, "rxe")
	l := listen(t, config, "127.0.0.1:7471")
	dialled := make(chan error)
	next := func() *cm.Request {
		go func() {
			conn, err := config.Dial(t.Context(), "127.0.0.1:7471")
			if err == nil {
				<-conn.Done()
				err = conn.Close()
			}
			dialled <- err
		}()
		return must(l.NextRequest(t.Context()))
	}
	first, second := next(), next()
	must(0, must(second.Accept(t.Context(), nil)).Close())
	must(0, <-dialled)

	_, err := first.Accept(t.Context(), func(*cm.Conn) ([]byte, error) { return nil, context.Canceled })
	if peers := <-dialled; !errors.Is(err, context.Canceled) || !errors.Is(peers, syscall.ECONNREFUSED) {
		t.Errorf("the rejection gave %v, and the peer %v", err, peers)
	}
}

func TestAConnectionTakesThePortOfItsAddress(t *testing.T) {
	config := configFor(t, "mlx4,ports=2,gids=connectx")
	device := must(config.Host.Open(""))
	defer device.Close()
	if device.Info().Ports < 2 {
		t.Skip("the device has one port")
	}
	const address = "127.0.0.2:7471"
	server, client := connect(t, listen(t, config, address), cm.Config{PD: must(device.AllocPD())}, address)
	for _, end := range []*cm.Conn{server, client} {
		if port := end.QP().Config().Port; port != 2 {
			t.Errorf("the end at %v is on port %d", end.LocalAddr(), port)
		}
	}
	checkCarries(t, client, server)

	config.QP.Port = 1
	if _, err := config.Dial(t.Context(), address); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("a dial that wants the other port gave %v", err)
	}
}

func TestConnectionsShareADevice(t *testing.T) {
	f := verbstest.Config{Devices: []string{"rxe"}, Strict: true}.NewFabric(t)
	config := cm.Config{Host: new(f.Host()), ShareDevice: true, Prepare: func(c *cm.Conn) ([]byte, error) {
		_, err := c.AllocMR(1, verbs.FullAccess)
		return nil, err
	}}
	l := listen(t, config, "127.0.0.1:7471")
	server, client := connect(t, l, config, "127.0.0.1:7471")
	device := server.PD().Device()
	if client.PD().Device() != device || client.PD() == server.PD() {
		t.Errorf("the ends have %v and %v, and must share only their device", server.PD(), client.PD())
	}
	checkCarries(t, client, server)

	before := len(device.Resources())
	if _, err := config.Dial(t.Context(), "127.0.0.1:1"); err == nil || len(device.Resources()) != before {
		t.Errorf("a dial that ended with %v left %v", err, device.Resources())
	}

	f.Inject("fatal")
	for _, err := device.Port(); !errors.Is(err, verbs.ErrDeviceLost); _, err = device.Port() {
		_, _ = device.NextEvent(t.Context())
	}
	l = listen(t, config, "127.0.0.1:7472")
	again, peer := connect(t, l, config, "127.0.0.1:7472")
	checkCarries(t, peer, again)

	must(0, again.Close())
	if _, err := again.AllocMR(1, 0); !errors.Is(err, verbs.ErrClosed) {
		t.Errorf("AllocMR after Close: %v", err)
	}
}
