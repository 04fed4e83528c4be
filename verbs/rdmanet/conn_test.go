package rdmanet_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"

	"github.com/rxed-project/rxed/verbs/rdmanet"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

const (
	serverAddress = "192.0.2.1:7471"
	smallBuffer   = 4 << 10
	timeout       = 15 * time.Second
)

var models = []string{"rxe", "mlx4", "mlx5", "erdma"}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantError(t *testing.T, err, target error, words string) {
	t.Helper()
	if !errors.Is(err, target) || !strings.Contains(fmt.Sprint(err), words) {
		t.Errorf("got %v, want %v with %q", err, target, words)
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// world is a server's host and a client's, on a strict fabric.
type world struct {
	*verbstest.Fabric
	t              *testing.T
	hosts          []*verbstest.Host
	server, client rdmanet.Config
}

func newWorld(t *testing.T, model string) *world {
	f, hosts := verbstest.Config{Devices: []string{model}, Strict: true}.NewHosts(t, 2)
	return &world{f, t, hosts, rdmanet.Config{Host: &hosts[0].Host}, rdmanet.Config{Host: &hosts[1].Host}}
}

func inBubble(t *testing.T, model string, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, model)) })
}

func onEachModel(t *testing.T, test func(*testing.T, *world)) {
	for _, model := range append(models, "mlx4,mode=infiniband") {
		t.Run(model, func(t *testing.T) { inBubble(t, model, test) })
	}
}

func (w *world) listen() net.Listener {
	l := must(w.server.Listen(serverAddress))
	w.t.Cleanup(func() { l.Close() })
	return l
}

func (w *world) keep(conn net.Conn, err error) *rdmanet.Conn {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { conn.Close() })
	return conn.(*rdmanet.Conn)
}

func (w *world) dial() (net.Conn, error) { return w.client.Dial(w.t.Context(), serverAddress) }

func (w *world) connect() (client, server *rdmanet.Conn) {
	l := w.listen()
	defer l.Close()
	client = w.keep(w.dial())
	return client, w.keep(l.Accept())
}

// testConn runs the conformance suite of package net between two configurations.
func testConn(t *testing.T, listening, dialling rdmanet.Config, address string) {
	l := must(listening.Listen(address))
	defer l.Close()
	nettest.TestConn(t, func() (client, server net.Conn, stop func(), err error) {
		if client, err = dialling.Dial(t.Context(), l.Addr().String()); err != nil {
			return nil, nil, nil, err
		}
		server, err = l.Accept()
		return client, server, func() { _, _ = client.Close(), server.Close() }, err
	})
}

func TestConn(t *testing.T) {
	for _, model := range models {
		for name, rules := range map[string][]string{"clean": nil, "lossy": {"drop=5%", "timescale=20"}} {
			t.Run(model+"/"+name, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, model)
				for _, rule := range rules {
					w.Inject(rule)
				}
				testConn(t, w.server, w.client, serverAddress)
			})
		}
	}
}

var hostAddress = flag.String("address", "",
	"run TestConnOnOneHost on the default host, at this IP `address`, and not on a fabric")

func TestConnOnOneHost(t *testing.T) {
	address := *hostAddress
	var config rdmanet.Config
	if address == "" {
		address, config.Host = "127.0.0.1", new(verbstest.Config{InProcess: true}.NewFabric(t).Host())
	}
	testConn(t, config, config, net.JoinHostPort(address, "0"))
}

// The buffers' sizes differ and are odd, so that each wraps on its own.
func TestStreamsSurviveABadNetwork(t *testing.T) {
	for _, rule := range []string{"drop=5%", "duplicate=5%", "reorder=5%", "delay=1ms", "unlucky"} {
		t.Run(rule, func(t *testing.T) {
			onEachModel(t, func(t *testing.T, w *world) {
				w.Inject(rule)
				w.client.BufferSize, w.server.BufferSize = 5001, 12347
				client, server := w.connect()
				sent := noise(100_000)
				var both sync.WaitGroup
				defer both.Wait()
				both.Go(func() {
					_, err := io.Copy(server, server)
					wantError(t, errors.Join(err, server.Close()), nil, "")
				})
				both.Go(func() {
					sizes := rand.New(rand.NewPCG(1, 2))
					for rest := sent; len(rest) > 0; {
						n, err := client.Write(rest[:min(len(rest), 1+sizes.IntN(1<<sizes.IntN(14)))])
						if err != nil {
							t.Error(err)
							break
						}
						rest = rest[n:]
					}
					wantError(t, client.CloseWrite(), nil, "")
				})
				if echo, err := io.ReadAll(client); err != nil || !bytes.Equal(echo, sent) {
					t.Errorf("%d bytes came back, or other ones: %v", len(echo), err)
				}
			})
		})
	}
}

func TestAWriterRunsOneBufferAhead(t *testing.T) {
	onEachModel(t, func(t *testing.T, w *world) {
		w.server.BufferSize = smallBuffer
		client, server := w.connect()
		must(0, client.SetWriteDeadline(time.Now().Add(10*timeout)))
		// Single bytes need many more messages than there are credits.
		sent, written := noise(2*smallBuffer), 0
		for ; written < smallBuffer/2; written++ {
			must(client.Write(sent[written:][:1]))
		}
		n, err := client.Write(sent[written:])
		if wantError(t, err, os.ErrDeadlineExceeded, "write rdma 192.0.2.2:"); written+n != smallBuffer {
			t.Errorf("wrote %d bytes", written+n)
		}

		// Close needs no reader, and what it delivered outlives the connection.
		wantError(t, client.Close(), nil, "")
		time.Sleep(10 * timeout)
		if got, err := io.ReadAll(server); err != nil || !bytes.Equal(got, sent[:smallBuffer]) {
			t.Errorf("read %d bytes, or other ones: %v", len(got), err)
		}
		_, err = server.Write(sent)
		wantError(t, err, syscall.EPIPE, "")
		wantError(t, server.Close(), nil, "")
	})
}

func TestHalfClose(t *testing.T) {
	onEachModel(t, func(t *testing.T, w *world) {
		client, server := w.connect()
		must(server.Write([]byte("the listener may speak first")))
		must(0, server.CloseWrite())
		_, err := server.Write([]byte("more"))
		wantError(t, err, syscall.EPIPE, "")
		heard := must(io.ReadAll(client))

		time.Sleep(10 * timeout)
		must(client.Write(heard))
		must(0, client.Close())
		if got := string(must(io.ReadAll(server))); got != "the listener may speak first" {
			t.Errorf("got %q", got)
		}
		_, err = client.Read(heard)
		for _, err := range []error{err, client.Close(), client.CloseWrite(), client.SetDeadline(time.Time{})} {
			wantError(t, err, net.ErrClosed, "")
		}
	})
}

func TestABrokenConnectionGivesErrors(t *testing.T) {
	for name, breakIt := range map[string]func(*world){
		"cut":       func(w *world) { w.Cut(w.hosts[0], w.hosts[1]) },
		"port down": func(w *world) { w.Inject("port-down,device=" + w.hosts[0].Device) },
		"fatal":     func(w *world) { w.Inject("fatal,device=" + w.hosts[0].Device) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachModel(t, func(t *testing.T, w *world) {
				client, server := w.connect()
				must(server.Write([]byte("last words")))
				time.Sleep(time.Second)
				breakIt(w)
				start := time.Now()
				got, err := io.ReadAll(client)
				broken := errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.ECONNRESET)
				if string(got) != "last words" || !broken {
					t.Errorf("an idle reader got %q, %v", got, err)
				}
				if _, err := io.Copy(server, rand.NewChaCha8([32]byte{})); err == nil {
					t.Error("a writer got no error")
				}
				if took := time.Since(start); took > timeout {
					t.Errorf("the errors took %v", took)
				}
			})
		})
	}
}

func TestCloseWaitsForDelivery(t *testing.T) {
	w := newWorld(t, "rxe")
	if w.Host().InProcess != nil {
		t.Skip("Close waits only with a daemon")
	}
	delay := w.Inject("delay=5ms")
	client, server := w.connect()
	sent := noise(100_000)
	must(client.Write(sent))
	must(0, client.Close())
	w.Cut(w.hosts[0], w.hosts[1])
	if got, err := io.ReadAll(server); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("read %d bytes, or other ones: %v", len(got), err)
	}
	w.Heal(w.hosts[0], w.hosts[1])
	must(0, server.Close())
	delay.Remove()

	w.Inject("timescale=100")
	client, _ = w.connect()
	w.Cut(w.hosts[0], w.hosts[1])
	must(client.Write([]byte("lost")))
	wantError(t, client.Close(), syscall.ETIMEDOUT, "close rdma")
	w.Heal(w.hosts[0], w.hosts[1])
}

func TestAShortCutLosesNothing(t *testing.T) {
	inBubble(t, "rxe", func(t *testing.T, w *world) {
		client, server := w.connect()
		w.Cut(w.hosts[0], w.hosts[1])
		must(client.Write([]byte("late")))
		time.Sleep(2 * time.Second)
		w.Heal(w.hosts[0], w.hosts[1])
		must(0, client.Close())
		if got := string(must(io.ReadAll(server))); got != "late" {
			t.Errorf("got %q", got)
		}
	})
}

func TestHTTP(t *testing.T) {
	onEachModel(t, func(t *testing.T, w *world) {
		server := http.Server{Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Peer", r.RemoteAddr)
			_, _ = rw.Write(must(io.ReadAll(r.Body)))
		})}
		l := w.listen()
		go func() { wantError(t, server.Serve(l), http.ErrServerClosed, "") }()
		client := http.Client{Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
				return w.client.Dial(ctx, address)
			},
		}}
		peers := map[string]bool{}
		for _, body := range [][]byte{nil, noise(100), noise(3 << 20)} {
			response, err := client.Post("http://"+serverAddress, "", bytes.NewReader(body))
			if err != nil {
				t.Fatal(err)
			}
			if !bytes.Equal(must(io.ReadAll(response.Body)), body) {
				t.Errorf("a body of %d bytes came back changed", len(body))
			}
			must(0, response.Body.Close())
			peers[response.Header.Get("Peer")] = true
		}
		if len(peers) != 1 {
			t.Errorf("the connection was not kept: %v", peers)
		}

		w.Cut(w.hosts[0], w.hosts[1])
		client.Timeout = time.Second
		_, err := client.Post("http://"+serverAddress, "", nil) //nolint:bodyclose // It must fail.
		wantError(t, err, context.DeadlineExceeded, "")
		must(0, server.Shutdown(t.Context()))
	})
}

// That is more than a backlog holds, and more than a process can have open devices.
func TestManyDialsAtOnce(t *testing.T) {
	const connections = 300
	inBubble(t, "rxe", func(t *testing.T, w *world) {
		w.server.BufferSize, w.client.BufferSize = smallBuffer, smallBuffer
		l := w.listen()
		var all sync.WaitGroup
		defer all.Wait()
		for i := range connections {
			all.Go(func() {
				conn := w.keep(w.dial())
				must(fmt.Fprint(conn, i))
				must(0, conn.CloseWrite())
			})
		}
		seen := map[string]bool{}
		for range connections {
			seen[string(must(io.ReadAll(w.keep(l.Accept()))))] = true
		}
		if len(seen) != connections {
			t.Errorf("%d connections had different contents", len(seen))
		}
	})
}
