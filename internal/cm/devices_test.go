package cm

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

func TestRemovedDeviceEndsItsIDs(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("rxe0 192.0.2.1", "rxe1 192.0.2.2")
	server, client, late := d.start(), d.start("rxe1"), d.start("rxe1")
	server.listen("0.0.0.0:7471")
	client.dial(serverAddr)
	passive, _ := handshake(server, client)
	late.dial(serverAddr)
	w.settle()

	d.RemoveDevice(d.Devices[0])
	if e := server.expect(abi.CMDeviceRemoval, 0); e.ID != passive {
		t.Errorf("the event is for id %d, want %d", e.ID, passive)
	}
	server.expectNothing()
	client.expect(abi.CMDisconnected, 0)
	late.expect(abi.CMRejected, 28)
	w.wantRefusal(server.confirm(passive), syscall.ENXIO, "rxe0 has been removed")
	w.wantRefusal(server.bind(server.create(), "192.0.2.1:1"), syscall.EADDRNOTAVAIL, "no device")
	client.dial("192.0.2.2:7471")
	handshake(server, client)
}

func TestListenerOnLoopbackOutlivesAFailure(t *testing.T) {
	_, server, client := local(t)
	server.listen("127.0.0.1:7471")
	server.listen(serverAddr)
	server.m.FailDevice(server.m.Devices[0])
	server.expect(abi.CMDeviceRemoval, 0)
	client.dial("127.0.0.1:7471")
	handshake(server, client)
}

func TestInfiniBandRouteNeedsBothPorts(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("ib1 ib 192.0.2.1", "ib2 ib 192.0.2.2")
	client := d.start("ib2")
	id := client.create()
	client.resolveTo(id, parse(serverAddr))
	client.expect(abi.CMAddrResolved, 0)
	d.ports[0].Port.SetDown(link.Faulted, true)
	w.must(try(client, abi.CMCmdResolveRoute, abi.CMOrder{ID: id}))
	client.expect(abi.CMRouteError, -110)
	d.ports[0].Port.SetDown(link.Faulted, false)
	w.must(try(client, abi.CMCmdResolveRoute, abi.CMOrder{ID: id}))
	client.expect(abi.CMRouteResolved, 0)
}

func TestMachineAddressWithoutADevice(t *testing.T) {
	w, server, _ := local(t)
	server.m.MachineAddresses = []link.GID{{Addr: netip.MustParseAddr("192.0.2.9")}}
	w.wantRefusal(server.bind(server.create(), "192.0.2.9:7471"), syscall.ENODEV, "no device")
}

func TestIPv6OnlyMachine(t *testing.T) {
	_, server, client := local(t)
	server.m.IPv6Only = true
	server.listenOn(server.createAs(abi.PortSpaceTCP, ib.RC), "[::]:7471", 0)
	client.dial(serverAddr)
	client.expect(abi.CMRejected, 8)
}
