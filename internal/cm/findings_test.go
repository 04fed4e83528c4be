package cm

import (
	"slices"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
)

func TestOnlyTheRejectionOfAPeerThatWasAcceptedIsForgiven(t *testing.T) {
	w, server, client := local(t)
	stranger := w.daemons[0].start()
	server.listen(serverAddr)
	client.dial(serverAddr)
	handshake(server, client)
	for addr, rejecter := range map[string]*program{"192.0.2.1:1": client, "192.0.2.1:2": stranger} {
		rejecter.listen(addr)
		server.dial(addr)
		w.must(rejecter.reject(rejecter.expect(abi.CMConnectRequest, 0).ID, ""))
		server.expect(abi.CMRejected, 28)
	}
	server.exit()
	w.wantFinding("192.0.2.1:2 was rejected")
	w.wantFinding()
}

func TestMessagesAreCountedOnADeviceThatTheRunSees(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("rxe0 192.0.2.1", "rxe1 192.0.2.1")
	server, client := d.start("rxe1"), d.start("rxe1")
	server.listen(serverAddr)
	client.dial(serverAddr)
	handshake(server, client)
	var received []uint64
	for _, device := range d.ports {
		received = append(received, device.Port.Counters.Received.Packets)
	}
	sent := func(run *ib.Run) uint64 { return run.TrafficOn(ib.DeviceName{Name: "rxe1"}).PacketsSent }
	if !slices.Equal(received, []uint64{0, 3}) || sent(client.owner.Run) != 2 || sent(server.owner.Run) != 1 {
		t.Errorf("the devices received %v; the runs sent %d and %d", received, sent(client.owner.Run), sent(server.owner.Run))
	}
}
