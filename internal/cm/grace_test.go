package cm

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
)

func TestServerWithANewChannelGetsTimeToListenAgain(t *testing.T) {
	w, server, client := remote(t)
	listener := server.listen(serverAddr)
	client.dial(serverAddr)
	handshake(server, client)
	server.destroy(listener)
	server.open()

	client.dial(serverAddr)
	w.run(grace + time.Millisecond)
	client.expect(abi.CMRejected, 8)

	client.destroy(client.dial(serverAddr))
	client.dial(serverAddr)
	w.run(grace - time.Millisecond)
	server.listen(serverAddr)
	handshake(server, client)
	server.expectNothing()
}

func TestBoundServerGetsTimeToListen(t *testing.T) {
	w, server, client := local(t)
	id := server.create()
	w.must(server.bind(id, serverAddr))
	client.dial(serverAddr)
	w.run(grace - time.Millisecond)
	client.expectNothing()
	w.must(try(server, abi.CMCmdListen, abi.CMOrder{ID: id}))
	handshake(server, client)
	server.expectNothing()
	client.exit()
	w.wantFinding()
}

func TestBoundServerThatNeverListensIsNamed(t *testing.T) {
	w, server, client := local(t)
	w.must(server.bind(server.create(), serverAddr))
	client.dial(serverAddr)
	w.run(grace + time.Millisecond)
	client.expect(abi.CMRejected, 8)
	w.wantSent("REQ REQ REJ") // repeated once while it waits
	w.wantFinding()
	client.exit()
	w.wantFinding("the connection to 192.0.2.1:7471 was rejected", "has not called rdma_listen")
}

func TestClosedListenerRejectsAtOnce(t *testing.T) {
	_, server, client := local(t)
	listener := server.listen(serverAddr)
	client.dial(serverAddr)
	handshake(server, client)
	server.destroy(listener)
	client.dial(serverAddr)
	client.expect(abi.CMRejected, 8)
}

func TestGraceEndsBeforeAFastClientGivesUp(t *testing.T) {
	for name, c := range map[string]struct {
		start func(testing.TB) (*world, *program, *program)
		wait  time.Duration
	}{
		"in one daemon":     {local, grace / 100},
		"in another daemon": {remote, maxRetries / 2 * responseTimeout.Duration() / 100},
	} {
		t.Run(name, func(t *testing.T) {
			w, server, client := c.start(t)
			w.daemons[len(w.daemons)-1].timescale = 100
			w.must(server.bind(server.create(), serverAddr))
			client.dial(serverAddr)
			w.run(c.wait - time.Millisecond)
			client.expectNothing()
			w.run(2 * time.Millisecond)
			client.expect(abi.CMRejected, 8)
		})
	}
}

func TestAccommodationsCanBeSwitchedOff(t *testing.T) {
	w, server, client := local(t)
	server.m.Accommodations = ib.Accommodations{}
	w.must(server.bind(server.create(), "192.0.2.1:1"))
	other := w.daemons[0].start()
	other.dial("192.0.2.1:1")
	other.expect(abi.CMRejected, 8)

	server.listen(serverAddr)
	client.dial(serverAddr)
	handshake(server, client)
	client.listen("192.0.2.1:2")
	server.dial("192.0.2.1:2")
	w.must(client.reject(client.expect(abi.CMConnectRequest, 0).ID, ""))
	server.expect(abi.CMRejected, 28)
	server.exit()
	w.wantFinding("192.0.2.1:2 was rejected")
}
