package cm

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/node"
)

func TestPortConflicts(t *testing.T) {
	for _, c := range []struct {
		first, second string
		want          syscall.Errno
	}{
		{"127.0.0.1:80", "127.0.0.1:80", syscall.EADDRINUSE},
		{"127.0.0.1:80", "192.0.2.1:80", 0},
		{"127.0.0.1:80", "127.0.0.1:81", 0},
		{"0.0.0.0:80", "192.0.2.1:80", syscall.EADDRNOTAVAIL},
		{"127.0.1.1:80", "0.0.0.0:80", syscall.EADDRNOTAVAIL},
		{"0.0.0.0:80", "[::1]:80", 0},
		{"0.0.0.0:80", "[::]:80", syscall.EADDRNOTAVAIL},
		{"[::]:80", "127.0.0.1:80", syscall.EADDRNOTAVAIL},
	} {
		w, a, b := local(t)
		first := a.create()
		w.must(a.bind(first, c.first))
		second := b.create()
		if c.want != 0 {
			w.wantRefusal(b.bind(second, c.second), c.want, "port 80 is taken: pid 100 has bound "+c.first)
			w.must(b.bind(b.createAs(abi.PortSpaceUDP, 0), c.second))
			a.destroy(first)
		}
		w.must(b.bind(second, c.second))
	}
}

func TestBindOptions(t *testing.T) {
	w, p, client := local(t)
	with := func(option uint32) abi.Handle {
		id := p.create()
		w.must(p.setOption(id, abi.CMLevelID, option, 1, 1, 1, 1))
		return id
	}
	a, b := with(abi.CMOptionReuseAddr), with(abi.CMOptionReuseAddr)
	w.must(p.bind(a, serverAddr))
	w.must(p.bind(b, serverAddr))
	w.wantRefusal(try(p, abi.CMCmdListen, abi.CMOrder{ID: a}), syscall.EADDRINUSE, "taken")
	p.destroy(b)
	w.must(try(p, abi.CMCmdListen, abi.CMOrder{ID: a}))
	w.wantRefusal(p.bind(with(abi.CMOptionReuseAddr), serverAddr), syscall.EADDRINUSE, "taken")

	p.listenOn(with(abi.CMOptionAFOnly), "[::]:80", 0)
	client.dial("127.0.0.1:80")
	client.expect(abi.CMRejected, 8)
	p.listen("0.0.0.0:80")

	p.listen("[::]:81")
	client.dial("127.0.0.1:81")
	if got := p.where(p.expect(abi.CMConnectRequest, 0).ID); got != "rxe0 127.0.0.1 127.0.0.1" {
		t.Errorf("an IPv4 request to the IPv6 wildcard is at %s", got)
	}

	w.wantRefusal(p.bind(p.create(), "192.0.2.9:80"), syscall.EADDRNOTAVAIL,
		"no device of this run has the address 192.0.2.9")
	w.wantRefusal(p.bind(p.create(), "[fe80::1]:80"), syscall.EINVAL, "names no interface")
	w.wantRefusal(p.setOption(a, abi.CMLevelID, abi.CMOptionTOS, 1, 1), syscall.EINVAL, "takes 1 bytes")
	w.wantRefusal(p.setOption(a, abi.CMLevelID, 9, 1), syscall.ENOSYS, "no option 9")
	w.wantRefusal(try(p, abi.CMCmdSetOption, abi.CMSetOption{ID: a, OptLen: 1}), syscall.EFAULT, "cannot be read")
}

func TestEmulatedHostsHaveTheirOwnPorts(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("a 192.0.2.1", "b 192.0.2.2")
	a, b := d.start("a"), d.start("b")
	a.listen("0.0.0.0:7471")
	b.listen("0.0.0.0:7471")
	b.dial(serverAddr)
	if passive, active := handshake(a, b); a.where(passive) != "a 192.0.2.1 192.0.2.2" ||
		b.where(active) != "b 192.0.2.2 192.0.2.1" {
		t.Errorf("the ends are at %s and %s", a.where(passive), b.where(active))
	}
}

func TestChoiceOfDeviceAndSource(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("rnic rnic ::1 127.0.0.1", "rxe ::1 127.0.0.1 198.51.100.7", "other 198.51.100.8",
		"tap net fe80::1 203.0.113.1 192.0.2.2")
	for _, c := range []struct {
		only  []string
		space abi.PortSpace
		to    string
		want  string
	}{
		{nil, abi.PortSpaceTCP, "127.0.0.1:1", "rnic 127.0.0.1 127.0.0.1"},
		{nil, abi.PortSpaceUDP, "127.0.0.1:1", "rxe 127.0.0.1 127.0.0.1"},
		{nil, abi.PortSpaceTCP, "127.0.1.1:1", "rnic 127.0.0.1 127.0.1.1"},
		{nil, abi.PortSpaceTCP, "[::]:1", "rnic ::1 ::1"},
		{nil, abi.PortSpaceTCP, "192.0.2.9:1", "tap 192.0.2.2 192.0.2.9"},
		{[]string{"rxe"}, abi.PortSpaceTCP, "198.51.100.8:1", "rxe 198.51.100.7 198.51.100.8"},
		{[]string{"tap"}, abi.PortSpaceTCP, "0.0.0.0:1", "tap 203.0.113.1 203.0.113.1"},
	} {
		p := d.start(c.only...)
		if got := p.where(p.routeTo(p.createAs(c.space, 0), parse(c.to))); got != c.want {
			t.Errorf("%s goes by %s, want %s", c.to, got, c.want)
		}
	}
}

func TestUnresolvableAddresses(t *testing.T) {
	w, p, q := local(t)
	id := p.create()
	p.resolveTo(id, parse("192.0.2.9:1"))
	p.expect(abi.CMAddrError, -abi.LinuxErrno(syscall.EHOSTUNREACH))
	w.wantRefusal(try(p, abi.CMCmdResolveRoute, abi.CMOrder{ID: id}), syscall.EINVAL,
		"rdma_resolve_route: the id is bound")
	p.routeTo(id, parse("127.0.0.1:1"))
	p.exit()
	w.wantFinding("192.0.2.9 cannot be resolved", "link=udp")

	q.m.ports[0].Port.SetDown(link.Faulted, true)
	q.resolveTo(q.create(), parse(serverAddr))
	q.expect(abi.CMAddrError, -abi.LinuxErrno(syscall.ENETDOWN))
	q.exit()
	w.wantFinding("port 1 of rxe0 is down")
}

func TestOldCommandsAgreeWithNewOnes(t *testing.T) {
	w, p, _ := local(t)
	short := func(address string) abi.SockaddrIP { return abi.SockaddrIP(new(parse(address).Encode())[:]) }
	id := p.create()
	w.must(try(p, abi.CMCmdBindIP, abi.CMBindIP{ID: id, Addr: short("127.0.0.1:0")}))
	w.must(p.setOption(id, abi.CMLevelID, abi.CMOptionAckTimeout, 12))
	w.must(try(p, abi.CMCmdResolveIP, abi.CMResolveIP{ID: id, DstAddr: short(serverAddr)}))
	w.must(try(p, abi.CMCmdResolveRoute, abi.CMOrder{ID: id}))

	route := ask[abi.CMQueryRouteResp](p, abi.CMCmdQueryRoute, abi.CMRequest{ID: id})
	addr := ask[abi.CMQueryAddrResp](p, abi.CMCmdQuery, abi.CMRequest{ID: id, Arg: abi.CMQueryAddr})
	gids := ask[abi.CMQueryAddrResp](p, abi.CMCmdQuery, abi.CMRequest{ID: id, Arg: abi.CMQueryGID})
	record := pathOf(p, id)
	src, path := sockaddr.Decode(route.SrcAddr[:]), route.IBRoute[0]
	if src.Port < 32768 || src != sockaddr.Decode(addr.SrcAddr[:]) || route.DstAddr != short(serverAddr) ||
		route.NodeGUID != addr.NodeGUID {
		t.Errorf("addresses: %+v and %+v", route, addr)
	}
	if route.NumPaths != 1 || path.MTU != 5 || path.PacketLifeTime != 11 || record.MTU != 0x85 ||
		record.PacketLifeTime != 0x80|11 ||
		path.DGID != record.DGID || path.DGID != sockaddr.Decode(gids.DstAddr[:]).IP.As16() ||
		ib.GID(path.SGID) != src.IP {
		t.Errorf("paths: %+v and %+v", path, record)
	}
}

func pathOf(p *program, id abi.Handle) abi.PathData {
	type response struct {
		abi.CMQueryPathResp
		record abi.PathData
	}
	return ask[response](p, abi.CMCmdQuery, abi.CMRequest{ID: id, Arg: abi.CMQueryPath}).record
}

func TestProgramMaySetThePath(t *testing.T) {
	w, server, client := local(t)
	server.listen(serverAddr)
	record := pathOf(client, client.routeTo(client.create(), parse(serverAddr)))
	record.MTU, record.TClass = 0x80|uint8(ib.MTU512), 4
	id := client.create()
	client.resolveTo(id, parse(serverAddr))
	client.expect(abi.CMAddrResolved, 0)
	w.must(client.setOption(id, abi.CMLevelID, abi.CMOptionAckTimeout, 9))
	w.must(client.setOption(id, abi.CMLevelIB, abi.CMOptionPath, abi.Bytes(&record)...))
	client.expect(abi.CMRouteResolved, 0)
	w.must(client.connect(id, w.param("")))
	passive, _ := handshake(server, client)
	if attr := server.attr(passive, ib.RTR); ib.MTU(attr.PathMTU) != ib.MTU512 || attr.AHAttr.GRH.TrafficClass != 4 ||
		client.attr(id, ib.RTS).Timeout != 9 {
		t.Errorf("the connection has %+v", attr)
	}
}

func TestMigrationTakesEventsAlong(t *testing.T) {
	w, server, client := local(t)
	listener, other := server.listen(serverAddr), server.create()
	client.dial(serverAddr)
	w.settle()
	server.resolveTo(other, parse(serverAddr))
	server.open()
	w.wantRefusal(try(server, abi.CMCmdListen, abi.CMOrder{ID: listener}), syscall.EINVAL, "another event channel")
	w.wantRefusal(try(server, abi.CMCmdMigrateID, abi.CMRequest{ID: listener, Arg: 9}), syscall.EINVAL,
		"not an event channel")
	w.must(try(server, abi.CMCmdMigrateID, abi.CMRequest{ID: listener, Arg: 1}))
	handshake(server, client)
	server.expectNothing()
	slices.Reverse(server.channels)
	server.expect(abi.CMAddrResolved, 0)
	server.expectNothing()
}

func TestDestroyDiscardsUnreadEvents(t *testing.T) {
	w, p, q := local(t)
	id := p.create()
	p.resolveTo(id, parse(serverAddr))
	w.wantRefusal(try(q, abi.CMCmdDestroyID, abi.CMRequest{ID: id}), syscall.ENOENT, "no id")
	if reported := p.destroy(id); reported != 0 || p.readable() {
		t.Errorf("%d events reported; readable: %v", reported, p.readable())
	}
	call := &node.Call{Data: frame(abi.CMCmdGetEvent, abi.ResponseOnly{Response: 1})}
	if err := p.channels[0].Write(call); !errors.Is(err, node.ErrWait) {
		t.Errorf("an empty channel gave %v", err)
	}
}

func TestUserEvents(t *testing.T) {
	w, p, _ := local(t)
	id := p.create()
	w.wantRefusal(try(p, abi.CMCmdWriteEvent, abi.CMWriteEvent{ID: id, Event: abi.CMConnectRequest}), syscall.EINVAL,
		"RDMA_CM_EVENT_USER")
	w.must(try(p, abi.CMCmdWriteEvent, abi.CMWriteEvent{ID: id, Event: abi.CMUserEvent, Status: 3, Arg: 1 << 40}))
	if e := p.expect(abi.CMUserEvent, 3); abi.Decode[uint64](e.Param[:]) != 1<<40 {
		t.Errorf("the event carries %x", e.Param[:8])
	}
}

func joinCommand(id abi.Handle, group string) abi.CMJoin {
	addr := sockaddr.From(netip.AddrPortFrom(netip.MustParseAddr(group), 0))
	return abi.CMJoin{UID: 77, ID: id, Addr: addr.Encode(), AddrSize: uint16(addr.Family.Size())}
}

func TestMulticast(t *testing.T) {
	for spec, want := range map[string]string{
		"rxe ::1 192.0.2.1": "239.1.2.3", "mlx4 ib ::1 192.0.2.1": "ff12:4001:ffff::f01:203",
	} {
		w := newWorld(t)
		p := w.addDaemon(spec).start()
		id := p.createAs(abi.PortSpaceUDP, 0)
		w.wantRefusal(try(p, abi.CMCmdJoin, joinCommand(id, "239.1.2.3")), syscall.EINVAL, "no address")
		p.resolveTo(id, parse("239.1.2.3:0"))
		p.expect(abi.CMAddrResolved, 0)
		w.wantRefusal(try(p, abi.CMCmdJoin, joinCommand(id, "192.0.2.1")), syscall.EINVAL, "not a multicast address")

		joined := ask[abi.Handle](p, abi.CMCmdJoin, joinCommand(id, "239.1.2.3"))
		e := p.expect(abi.CMMulticastJoin, 0)
		if got := udParam(e); e.UID != 77 || got.QPNum != 0xffffff || got.QKey != 0x01234567 ||
			ib.GID(got.AHAttr.GRH.DGID).String() != want || got.AHAttr.GRH.SGIDIndex != 1 {
			t.Errorf("%s: joined %+v", spec, got)
		}
		unread := ask[abi.Handle](p, abi.CMCmdJoin, joinCommand(id, "239.1.2.4"))
		leave := func(m abi.Handle) uint32 { return ask[uint32](p, abi.CMCmdLeave, abi.CMRequest{ID: m}) }
		if a, b := leave(joined), leave(unread); a != 1 || b != 0 || p.readable() || p.destroy(id) != 2 {
			t.Errorf("%s: the groups reported %d and %d events", spec, a, b)
		}
	}
}

func TestLimitsAreRefusedByName(t *testing.T) {
	w, greedy, other := local(t)
	greedy.listen(serverAddr)
	id := greedy.createAs(abi.PortSpaceUDP, 0)
	w.must(greedy.bind(id, "127.0.0.1:0"))
	exhaust := func(limit int, text string, command func() error) {
		t.Helper()
		for range limit {
			w.must(command())
		}
		w.wantRefusal(command(), syscall.ENOMEM, text)
	}
	exhaust(maxIDs-2, "limit of 16384 rdma_cm ids",
		func() error { return try(greedy, abi.CMCmdCreateID, abi.CMCreateID{PS: abi.PortSpaceTCP}) })
	exhaust(maxMemberships, "limit of 1024 multicast memberships",
		func() error { return try(greedy, abi.CMCmdJoin, joinCommand(id, "239.1.2.3")) })
	exhaust(maxUnread-maxMemberships, "limit of 65536 unread rdma_cm events", func() error {
		return try(greedy, abi.CMCmdWriteEvent, abi.CMWriteEvent{ID: id, Event: abi.CMUserEvent})
	})
	other.dial(serverAddr)
	other.expect(abi.CMRejected, 3)
	w.wantFinding("a connection request was rejected", "limit of 16384 rdma_cm ids")
}

func TestMalformedCommands(t *testing.T) {
	w, p, _ := local(t)
	write := func(header abi.CMHeader, size int) error {
		return p.channels[0].Write(&node.Call{Data: append(abi.Bytes(&header), make([]byte, size)...)})
	}
	w.wantRefusal(p.channels[0].Write(&node.Call{Data: []byte{0}}), syscall.EINVAL, "shorter")
	w.wantRefusal(write(abi.CMHeader{In: 24, Out: 4}, 23), syscall.EINVAL, "shorter")
	w.wantRefusal(write(abi.CMHeader{In: 16, Out: 4}, 24), syscall.EINVAL, "rdma_create_id: the command has 16 bytes")
	w.wantRefusal(write(abi.CMHeader{In: 24}, 24), syscall.ENOSPC, "needs 4")
	w.wantRefusal(write(abi.CMHeader{In: 24, Out: 4}, 24), syscall.EINVAL, "not a port space")
	w.wantRefusal(write(abi.CMHeader{Cmd: 99}, 0), syscall.EINVAL, "no command 99")
}
