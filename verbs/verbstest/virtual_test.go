package verbstest_test

import (
	"bytes"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

func inBubbles(t *testing.T, test func(t *testing.T, model string)) {
	for _, model := range []string{"rxe", "mlx4", "mlx5", "erdma"} {
		t.Run(model, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, model) }) })
	}
}

// cutOff returns a pair whose requests fail after eight time-outs of 4.3 s.
func cutOff(t *testing.T, model string) (a, b *verbstest.Peer) {
	f := verbstest.NewFabric(t, model)
	a, b = f.NewPeer("", verbs.QPConfig{}), f.NewPeer("", verbs.QPConfig{})
	f.Connect(a, b, func(attr *verbs.QPAttr) { attr.Timeout, attr.Retries = 4*time.Second, 7 })
	f.Inject("drop")
	return a, b
}

func wantHalfAMinute(t *testing.T, start time.Time) {
	t.Helper()
	if took := time.Since(start); took < 34*time.Second || took > 35*time.Second {
		t.Errorf("the retries took %v of the bubble's time", took)
	}
}

func TestRetriesPassOnVirtualTime(t *testing.T) {
	inBubbles(t, func(t *testing.T, model string) {
		a, b := cutOff(t, model)
		defer wantHalfAMinute(t, time.Now())
		wantError(t, write(t, a, b, 1), verbs.StatusRetryExceeded, "")
	})
}

func TestAPollingLoopLetsVirtualTimePass(t *testing.T) {
	inBubbles(t, func(t *testing.T, model string) {
		a, _ := cutOff(t, model)
		defer wantHalfAMinute(t, time.Now())
		wantError(t, a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite}), nil, "")
		var c [1]verbs.Completion
		for n := 0; n == 0; {
			var err error
			n, err = a.CQ.Poll(c[:])
			wantError(t, err, nil, "")
		}
		wantError(t, c[0].Err(), verbs.StatusRetryExceeded, "")
	})
}

// converse connects by rdma_cm and moves data under faults, and returns the capture.
func converse(t *testing.T, model string, seed uint64) []byte {
	var packets bytes.Buffer
	synctest.Test(t, func(t *testing.T) {
		f := verbstest.Config{Devices: []string{model}, Seed: seed}.NewFabric(t)
		f.Capture(&packets)
		f.Inject("drop=10%")
		f.Inject("delay=1ms,jitter=1ms")

		config := cm.Config{Host: new(f.Host())}
		client, server := connect(t, config, ":0", "127.0.0.1")

		const size = 100_000
		source, err := client.PD().RegisterMR(bytes.Repeat([]byte("seed"), size/4), 0)
		wantError(t, err, nil, "")
		defer source.Close()
		target, err := server.PD().AllocMR(size, verbs.FullAccess)
		wantError(t, err, nil, "")
		defer target.Close()
		wantError(t, client.QP().PostSend(verbs.SendWR{Op: verbs.OpWrite, Local: source.SGE(0, size), Remote: target.Remote(0, size)}), nil, "")
		_, err = client.CQ().Next(t.Context())
		wantError(t, err, nil, "")
	})
	return packets.Bytes()
}

func TestOneSeedGivesTheSamePackets(t *testing.T) {
	for _, model := range []string{"rxe", "mlx4", "mlx5", "erdma"} {
		t.Run(model, func(t *testing.T) {
			first := converse(t, model, 7)
			if !bytes.Contains(first, []byte("seedseed")) {
				t.Fatal("the capture lacks the data")
			}
			for range 10 {
				if !bytes.Equal(converse(t, model, 7), first) {
					t.Fatal("the same seed gave other packets")
				}
			}
			if bytes.Equal(converse(t, model, 8), first) {
				t.Error("another seed gave the same packets")
			}
		})
	}
}

// Go places objects of less than a word at any address, which must not show in a packet.
func TestThePlaceOfATinyBufferChangesNoPacket(t *testing.T) {
	const size = 5
	memory := make([]byte, 64)
	capture := func(offset int) []byte {
		var packets bytes.Buffer
		synctest.Test(t, func(t *testing.T) {
			f := verbstest.Config{Seed: 1}.NewFabric(t)
			f.Capture(&packets)
			a, b := f.Pair("", verbs.RC)
			target, err := b.PD.RegisterMR(memory[offset:][:size], verbs.FullAccess)
			wantError(t, err, nil, "")
			defer target.Close()
			request := verbs.SendWR{Op: verbs.OpWrite, Local: a.MR.SGE(0, size), Remote: target.Remote(0, size)}
			wantError(t, a.QP.PostSend(request), nil, "")
			_, err = a.CQ.Next(t.Context())
			wantError(t, err, nil, "")
		})
		return packets.Bytes()
	}
	if !bytes.Equal(capture(0), capture(3)) {
		t.Error("the same seed gave other packets")
	}
}

// connect listens at an address and dials its port on a host. The test's end closes all three.
func connect(t *testing.T, config cm.Config, address, host string) (client, server *cm.Conn) {
	t.Helper()
	listener, err := config.Listen(address)
	wantError(t, err, nil, "")
	t.Cleanup(func() { _ = listener.Close() })
	accepted := make(chan *cm.Conn)
	go func() {
		conn, _ := listener.Accept(t.Context())
		accepted <- conn
	}()
	client, err = config.Dial(t.Context(), fmt.Sprint(host, ":", listener.Addr().Port()))
	wantError(t, err, nil, "")
	t.Cleanup(func() { _ = client.Close() })
	server = <-accepted
	t.Cleanup(func() { _ = server.Close() })
	return client, server
}
