package cm_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
	"github.com/rxed-project/rxed/verbs/internal/libibverbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
	"github.com/rxed-project/rxed/wire/roce"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// configOn returns a configuration for a new fabric, whose end fails the test if anything is still open.
func configOn(t *testing.T, specs ...string) cm.Config {
	return cm.Config{Host: new(verbstest.NewFabric(t, specs...).Host())}
}

var hostAddress = flag.String("address", "", "use the default host, with this IP `address`, in place of fabrics")

// outside says that the tests use the default host where they can: the kernel, or "rxed run" through libibverbs.
func outside() bool { return *hostAddress != "" || libibverbs.Linked && os.Getenv("RXED_SOCKET") != "" }

// configFor is like configOn, for tests that any device will do for.
func configFor(t *testing.T, spec string) cm.Config {
	if outside() {
		return cm.Config{Host: new(verbs.DefaultHost())}
	}
	return configOn(t, spec)
}

// at returns the address of a port on the device of configFor.
func at(port uint16) string {
	return net.JoinHostPort(cmp.Or(*hostAddress, "127.0.0.1"), strconv.Itoa(int(port)))
}

func saying(config cm.Config, data string, err error) cm.Config {
	config.Prepare = func(*cm.Conn) ([]byte, error) { return []byte(data), err }
	return config
}

func listen(t *testing.T, config cm.Config, address string) *cm.Listener {
	l := must(config.Listen(address))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func connect(t *testing.T, l *cm.Listener, dialler cm.Config, address string) (server, client *cm.Conn) {
	accepted := make(chan *cm.Conn)
	go func() { accepted <- must(l.Accept(t.Context())) }()
	client, server = must(dialler.Dial(t.Context(), address)), <-accepted
	t.Cleanup(func() {
		if err := errors.Join(client.Close(), server.Close()); err != nil {
			t.Error(err)
		}
	})
	return server, client
}

func TestConnection(t *testing.T) {
	specs := []string{"rxe", "mlx4", "mlx4,mode=infiniband", "mlx4,gids=connectx", "mlx5", "erdma"}
	if outside() {
		specs = []string{"default host"}
	}
	for _, spec := range specs {
		t.Run(spec, func(t *testing.T) {
			config := configFor(t, spec)
			question, answer := strings.Repeat("q", cm.MaxDialData), strings.Repeat("a", cm.MaxAcceptData)
			var inbox *verbs.MR
			listening := config
			listening.Prepare = func(c *cm.Conn) ([]byte, error) {
				inbox = must(c.PD().AllocMR(5, verbs.LocalWrite|verbs.RemoteRead))
				receive := verbs.RecvWR{Local: inbox.SGE(0, 5)}
				return []byte(answer), c.QP().PostRecv(receive, receive)
			}
			l := listen(t, listening, ":0")
			server, client := connect(t, l, saying(config, question, nil), at(l.Addr().Port()))
			if string(server.PrivateData()) != question || string(client.PrivateData()) != answer {
				t.Errorf("private data %q and %q", server.PrivateData(), client.PrivateData())
			}
			if server.RemoteAddr() != client.LocalAddr() || server.LocalAddr() != client.RemoteAddr() {
				t.Errorf("%v to %v at the client, %v to %v at the server", client.LocalAddr(), client.RemoteAddr(), server.RemoteAddr(), server.LocalAddr())
			}
			_ = l.Close()

			echo := must(client.PD().AllocMR(5, verbs.LocalWrite))
			for _, wr := range []verbs.SendWR{
				{Op: verbs.OpSend, Inline: []byte("hello")}, {Op: verbs.OpRead, Local: echo.SGE(0, 5), Remote: inbox.Remote(0, 5)},
			} {
				must(0, client.QP().PostSend(wr))
				must(client.CQ().Next(t.Context()))
			}
			if must(server.CQ().Next(t.Context())); string(echo.Bytes()) != "hello" {
				t.Errorf("read back %q", echo.Bytes())
			}

			must(0, client.Close())
			<-server.Done()
			if _, err := server.CQ().Next(t.Context()); !errors.Is(err, verbs.StatusFlushed) {
				t.Errorf("the second receive ended with %v", err)
			}
		})
	}
}

func TestRejection(t *testing.T) {
	config := configFor(t, "rxe")
	listening := config
	listening.Prepare = func(c *cm.Conn) ([]byte, error) {
		if !bytes.HasPrefix(c.PrivateData(), []byte("v2")) {
			return []byte("need v2"), errors.ErrUnsupported
		}
		return nil, nil
	}
	l := listen(t, listening, at(7471))
	accepted := make(chan *cm.Conn)
	go func() { accepted <- must(l.Accept(t.Context())) }()

	for address, want := range map[string]cm.RejectError{
		at(7471): {Reason: roce.RejectConsumer, PrivateData: []byte("need v2")}, at(1): {Reason: roce.RejectNoListener},
	} {
		_, err := config.Dial(t.Context(), address)
		got, ok := errors.AsType[*cm.RejectError](err)
		if !ok || got.Reason != want.Reason || !bytes.HasPrefix(got.PrivateData, want.PrivateData) || !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("%s: %v, %+v", address, err, got)
		}
	}
	address := "localhost:7471"
	if *hostAddress != "" {
		address = at(7471)
	}
	must(0, errors.Join(must(saying(config, "v2", nil).Dial(t.Context(), address)).Close(), (<-accepted).Close()))
}

func TestErrorsNameTheirCause(t *testing.T) {
	config := configOn(t, "rxe,addr=192.0.2.1", "rxe,addr=192.0.2.2")
	listen(t, config, "192.0.2.1:1")
	listening := func(address string) error { _, err := config.Listen(address); return err }
	dialling := func(c cm.Config, address string) error { _, err := c.Dial(t.Context(), address); return err }
	device := must(config.Host.Open("rxe1"))
	defer device.Close()
	pd, first := must(device.AllocPD()), netip.MustParseAddr("192.0.2.1")
	for want, err := range map[string]error{
		"listen on 192.0.2.1:1: rdma_bind_addr: port 1 is taken": listening("192.0.2.1:1"),
		"no device of this run has the address 192.0.2.9":        listening("192.0.2.9:1"),
		`"http" is not a port number`:                            listening(":http"),
		"dial 192.0.2.9:1: no RDMA device has a way to that":     dialling(config, "192.0.2.9:1"),
		"rejected: nothing listens on that port (reason 8)":      dialling(config, "192.0.2.1:2"),
		"300 bytes of private data are more than the 56":         dialling(saying(config, strings.Repeat("x", 300), nil), "192.0.2.1:1"),
		"dial 192.0.2.1:1: not today":                            dialling(saying(config, "", errors.New("not today")), "192.0.2.1:1"),
		"192.0.2.1 belongs to another device than rxe1":          dialling(cm.Config{PD: pd, LocalAddr: first}, "192.0.2.1:1"),
		"names the device rxe0, and its PD is on rxe1":           dialling(cm.Config{PD: pd, Device: "rxe0"}, "192.0.2.1:1"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWaitsCanBeEnded(t *testing.T) {
	config := configFor(t, "rxe")
	l := listen(t, config, at(7471))
	ctx, cancel := context.WithCancel(t.Context())
	impatient := config
	impatient.Prepare = func(*cm.Conn) ([]byte, error) { cancel(); return nil, nil }
	if _, err := impatient.Dial(ctx, at(7471)); !errors.Is(err, context.Canceled) {
		t.Errorf("Dial: %v", err)
	}
	// The abandoned request comes first, and is passed over.
	connect(t, l, config, at(7471))
	if _, err := l.Accept(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Accept: %v", err)
	}
	go func() { _ = l.Close() }()
	if _, err := l.Accept(t.Context()); !errors.Is(err, verbs.ErrClosed) {
		t.Errorf("Accept after Close: %v", err)
	}
}

func TestConnectionsShareResources(t *testing.T) {
	const clients = 20
	config := configFor(t, "rxe")
	device := must(config.Host.Open(""))
	defer device.Close()
	if outside() && device.Info().MaxSRQDepth == 0 {
		t.Skip("the device has no SRQs")
	}
	pd, cq := must(device.AllocPD()), must(device.CreateCQ(clients))
	srq, inbox := must(pd.CreateSRQ(verbs.SRQConfig{})), must(pd.AllocMR(clients, verbs.LocalWrite))
	for i := range clients {
		must(0, srq.PostRecv(verbs.RecvWR{Local: inbox.SGE(i, 1)}))
	}
	before := len(device.Resources())
	l := listen(t, cm.Config{PD: pd, QP: verbs.QPConfig{SendCQ: cq, SRQ: srq}}, at(7471))

	var all sync.WaitGroup
	for i := range byte(clients) {
		all.Go(func() {
			conn := must(config.Dial(t.Context(), at(7471)))
			must(0, conn.QP().PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte{'a' + i}}))
			must(conn.CQ().Next(t.Context()))
			must(0, conn.Close())
		})
		all.Go(func() {
			conn := must(l.Accept(t.Context()))
			<-conn.Done()
			must(0, conn.Close())
		})
	}
	all.Wait()
	for i := range byte(clients) {
		if !bytes.Contains(inbox.Bytes(), []byte{'a' + i}) {
			t.Errorf("%q lacks the message of client %d", inbox.Bytes(), i)
		}
	}
	if left := device.Resources(); len(left) != before {
		t.Errorf("the device holds %v", left)
	}
}
