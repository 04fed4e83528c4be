package cm

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	serverAddr = "192.0.2.1:7471"
	timedOut   = -110 // Linux's ETIMEDOUT, on every system
	oneRetry   = 1100 * time.Millisecond
	allRetries = 18 * time.Second
)

func TestLifeOfAConnection(t *testing.T) {
	w, server, client := remote(t)
	listener := server.listen(serverAddr)
	active := client.create()
	w.must(client.setOption(active, abi.CMLevelID, abi.CMOptionTOS, 0x68))
	client.routeTo(active, parse(serverAddr))
	if attr := client.attr(active, ib.Init); attr.QPAccessFlags != 0 || attr.PortNum != 1 {
		t.Errorf("before connecting: %+v", attr)
	}
	w.must(try(client, abi.CMCmdConnect,
		abi.CMConnect{ID: active, ECE: abi.ECE{VendorID: 0x15b3, AttrMod: 9}, ConnParam: abi.CMConnParam{
			Valid: 1, QPNum: 0x11, ResponderResources: 2, InitiatorDepth: 5, RetryCount: 6, RNRRetryCount: 200, SRQ: 1,
		}}))

	request := server.expect(abi.CMConnectRequest, 0)
	passive := request.ID
	want := abi.CMConnParam{
		QPNum: 0x11, ResponderResources: 5, InitiatorDepth: 2, RetryCount: 6, RNRRetryCount: 7, SRQ: 1,
		PrivateDataLen: 56,
	}
	if got := connParam(request); got != want || request.ECE != (abi.ECE{VendorID: 0x15b3, AttrMod: 9}) {
		t.Errorf("request: %+v %+v", got, request.ECE)
	}
	if got := server.where(passive); got != "rxe0 192.0.2.1 192.0.2.2" {
		t.Errorf("the new id is at %s", got)
	}
	w.must(server.accept(passive, abi.CMConnParam{Valid: 1, QPNum: 0x22, ResponderResources: 4, RNRRetryCount: 3}))
	want = abi.CMConnParam{QPNum: 0x22, InitiatorDepth: 4, RNRRetryCount: 3, PrivateDataLen: 196}
	if got := connParam(client.expect(abi.CMConnectResponse, 0)); got != want {
		t.Errorf("response: %+v", got)
	}

	aRTR, aRTS, pRTR, pRTS := client.attr(active, ib.RTR), client.attr(active, ib.RTS), server.attr(passive,
		ib.RTR), server.attr(passive, ib.RTS)
	if aRTR.DestQPNum != 0x22 || pRTR.DestQPNum != 0x11 || aRTR.RQPSN != pRTS.SQPSN || pRTR.RQPSN != aRTS.SQPSN {
		t.Errorf("the ends disagree: %+v %+v %+v %+v", aRTR, aRTS, pRTR, pRTS)
	}
	if a, p := aRTR.AHAttr.GRH, pRTR.AHAttr.GRH; ib.GID(a.DGID).String() != "192.0.2.1" ||
		ib.GID(p.DGID).String() != "192.0.2.2" ||
		a.TrafficClass != 0x68 || p.TrafficClass != 0x68 || a.FlowLabel != p.FlowLabel || aRTR.AHAttr.IsGlobal != 1 {
		t.Errorf("address vectors %+v and %+v", a, p)
	}
	if aRTS.MaxRdAtomic != 4 || aRTS.RetryCnt != 6 || aRTS.RNRRetry != 3 || aRTS.Timeout != 17 ||
		pRTR.MaxDestRdAtomic != 4 || pRTS.RetryCnt != 6 || pRTS.RNRRetry != 7 || pRTS.Timeout != 17 {
		t.Errorf("limits: %+v %+v %+v", aRTS, pRTR, pRTS)
	}
	if a, p := client.attr(active, ib.Init), server.attr(passive,
		ib.Init); ib.Access(a.QPAccessFlags) != ib.RemoteWrite ||
		ib.Access(p.QPAccessFlags) != ib.RemoteWrite|ib.RemoteRead|ib.RemoteAtomic {
		t.Errorf("access %v and %v", ib.Access(a.QPAccessFlags), ib.Access(p.QPAccessFlags))
	}

	w.must(client.confirm(active))
	server.expect(abi.CMEstablished, 0)
	w.run(time.Hour)
	client.disconnect(active)
	server.expect(abi.CMDisconnected, 0)
	client.expectNothing()
	server.disconnect(passive)
	client.expect(abi.CMDisconnected, 0)
	w.run(time.Second)
	client.expect(abi.CMTimeWaitExit, 0)
	server.expect(abi.CMTimeWaitExit, 0)
	w.wantSent("REQ REP RTU DREQ DREP")
	if l, p := server.destroy(listener), server.destroy(passive); l != 1 || p != 3 {
		t.Errorf("the listener reported %d events and the connection %d", l, p)
	}
	client.exit()
	w.wantFinding()
}

func TestPrivateDataLimits(t *testing.T) {
	w, server, client := local(t)
	server.listen(serverAddr)
	text := func(n int) string { return strings.Repeat("x", n) }
	request := func() abi.Handle {
		id := client.routeTo(client.create(), parse(serverAddr))
		w.wantRefusal(client.connect(id, w.param(text(57))), syscall.EINVAL,
			"57 bytes of private data are more than the 56")
		w.must(client.connect(id, w.param(text(56))))
		e := server.expect(abi.CMConnectRequest, 0)
		if connData(e) != text(56) {
			t.Errorf("request carries %q", connData(e))
		}
		return e.ID
	}

	w.must(server.accept(request(), w.param(text(196))))
	if got := connData(client.expect(abi.CMConnectResponse, 0)); got != text(196) {
		t.Errorf("response carries %q", got)
	}
	w.wantRefusal(server.accept(request(), w.param(text(197))), syscall.EINVAL, "196")
	client.expect(abi.CMRejected, 28)

	id := request()
	w.wantRefusal(server.reject(id, text(149)), syscall.EINVAL, "148")
	w.must(server.reject(id, text(148)))
	if got := connData(client.expect(abi.CMRejected, 28)); got != text(148) {
		t.Errorf("rejection carries %q", got)
	}
}

func TestRejectionsAreExplained(t *testing.T) {
	for name, c := range map[string]struct {
		server func(*program)
		status int32
		want   string
	}{
		"no listener": {
			func(*program) {}, 8, "nothing listens on that port (reason 8); no program of this daemon has bound it",
		},
		"other address": {func(p *program) { p.listen("127.0.0.1:7471") }, 8, "pid 100 listens on 127.0.0.1:7471"},
		"other port space": {
			func(p *program) { p.listenOn(p.createAs(abi.PortSpaceUDP, 0), serverAddr, 0) }, 8, "in the udp port space",
		},
		"refused": {func(p *program) { p.listen(serverAddr) }, 28, "the peer's program refused (reason 28)"},
	} {
		t.Run(name, func(t *testing.T) {
			w, server, client := local(t)
			c.server(server)
			client.dial(serverAddr)
			w.settle()
			if server.readable() {
				w.must(server.reject(server.next().ID, ""))
			}
			client.expect(abi.CMRejected, c.status)
			w.wantSent("REQ REJ")
			w.wantFinding()
			client.exit()
			w.wantFinding("the connection to 192.0.2.1:7471 was rejected", c.want)
		})
	}
}

func TestRetryingUntilTheServerIsUpIsNormal(t *testing.T) {
	w, server, client := local(t)
	for _, address := range []string{"[::1]:7471", serverAddr} {
		client.dial(address)
		client.expect(abi.CMRejected, 8)
	}
	server.listen(serverAddr)
	client.dial(serverAddr)
	handshake(server, client)
	client.exit()
	w.wantFinding()
}

func TestRefusingOneOfTwoCrossingConnectionsIsNormal(t *testing.T) {
	w, a, b := local(t)
	a.listen(serverAddr)
	b.listen("192.0.2.1:7472")
	a.dial("192.0.2.1:7472")
	w.must(b.reject(b.expect(abi.CMConnectRequest, 0).ID, ""))
	a.expect(abi.CMRejected, 28)
	b.dial(serverAddr)
	handshake(a, b)
	a.exit()
	w.wantFinding()
}

func TestSilentPeerIsUnreachable(t *testing.T) {
	w, _, client := remote(t)
	client.dial("192.0.2.9:7471")
	w.run(allRetries - 2*time.Second)
	client.expectNothing()
	w.run(2 * time.Second)
	client.expect(abi.CMUnreachable, timedOut)
	w.wantSent(strings.Repeat("REQ ", 16) + "REJ")
	client.exit()
	w.wantFinding("192.0.2.9:7471 is unreachable: 16 requests in 17s got no answer")
}

func TestSlowProgramsGetMoreTime(t *testing.T) {
	w, server, client := remote(t)
	server.listen(serverAddr)
	active := client.dial(serverAddr)
	w.run(time.Minute)
	w.must(server.accept(server.expect(abi.CMConnectRequest, 0).ID, w.param("")))
	w.run(time.Minute)
	client.expect(abi.CMConnectResponse, 0)
	w.must(client.confirm(active))
	server.expect(abi.CMEstablished, 0)
	w.wantSent("REQ " + strings.Repeat("REQ MRA ", 55) + "REP " + strings.Repeat("REP MRA ", 55) + "RTU")

	client.dial(serverAddr)
	w.run(19 * time.Minute)
	client.expect(abi.CMUnreachable, timedOut)
	client.exit()
	w.wantFinding("neither accepted nor rejected it in 18m20s")
}

func TestEachMessageMayBeLost(t *testing.T) {
	for lost, want := range map[string]string{
		"REQ":  "REQ REQ REP RTU DREQ DREP",
		"REP":  "REQ REP REQ REP REP MRA RTU DREQ DREP",
		"RTU":  "REQ REP RTU REP RTU DREQ DREP",
		"DREQ": "REQ REP RTU DREQ DREQ DREP",
		"DREP": "REQ REP RTU DREQ DREP DREQ DREP",
	} {
		t.Run(lost, func(t *testing.T) {
			w, server, client := remote(t)
			await := func(p *program, kind abi.CMEventType) abi.Handle {
				w.settle()
				if !p.readable() {
					w.run(responseTimeout.Duration())
				}
				return p.expect(kind, 0).ID
			}
			server.listen(serverAddr)
			w.lose(lost, 1)
			active := client.dial(serverAddr)
			passive := await(server, abi.CMConnectRequest)
			w.must(server.accept(passive, w.param("")))
			w.must(client.confirm(await(client, abi.CMConnectResponse)))
			await(server, abi.CMEstablished)
			client.disconnect(active)
			server.disconnect(await(server, abi.CMDisconnected))
			await(client, abi.CMDisconnected)
			w.wantSent(want)
		})
	}
}

func TestLostRejectionIsRepeated(t *testing.T) {
	w, server, client := remote(t)
	server.listen(serverAddr)
	w.lose("REJ", 1)
	client.dial(serverAddr)
	passive := server.expect(abi.CMConnectRequest, 0).ID
	w.must(server.reject(passive, "busy"))
	server.destroy(passive)
	w.run(oneRetry)
	if got := connData(client.expect(abi.CMRejected, 28)); !strings.HasPrefix(got, "busy") {
		t.Errorf("the second rejection carries %q", got)
	}
	server.expectNothing()
}

func TestConnectionsFormDespiteLossAndDuplicates(t *testing.T) {
	const connections = 500
	for seed := range uint64(4) {
		w, server, client := remote(t)
		random := rand.New(rand.NewPCG(seed, 0))
		w.copies = func(roce.CMMessage) int { return []int{0, 1, 1, 1, 1, 1, 1, 1, 1, 2}[random.IntN(10)] }
		server.listen(serverAddr)
		for range connections {
			client.dial(serverAddr)
		}
		var serverSaw, clientSaw [abi.CMTimeWaitExit + 1]int
		var established []abi.Handle
		serve := func() {
			for range 200 {
				w.run(100 * time.Millisecond)
				for server.readable() {
					e := server.next()
					serverSaw[e.Event]++
					switch e.Event {
					case abi.CMConnectRequest:
						w.must(server.accept(e.ID, w.param("")))
					case abi.CMDisconnected:
						server.disconnect(e.ID)
					}
				}
				for client.readable() {
					e := client.next()
					clientSaw[e.Event]++
					if e.Status != 0 {
						t.Fatalf("seed %d: event %d has status %d", seed, e.Event, e.Status)
					}
					if e.Event == abi.CMConnectResponse {
						w.must(client.confirm(e.ID))
						established = append(established, e.ID)
					}
				}
			}
		}
		serve()
		for _, id := range established {
			client.disconnect(id)
		}
		serve()
		const n = connections
		if serverSaw != [...]int{
			abi.CMConnectRequest: n, abi.CMEstablished: n, abi.CMDisconnected: n, abi.CMTimeWaitExit: n,
		} ||
			clientSaw != [...]int{abi.CMConnectResponse: n, abi.CMDisconnected: n, abi.CMTimeWaitExit: n} {
			t.Errorf("seed %d: events by type are %v at the server and %v at the client", seed, serverSaw, clientSaw)
		}
		if len(w.sent) < 5*connections*11/10 {
			t.Errorf("seed %d: %d messages show no sign of loss", seed, len(w.sent))
		}
	}
}

func TestPeerThatEnds(t *testing.T) {
	t.Run("established", func(t *testing.T) {
		w, server, client := remote(t)
		server.listen(serverAddr)
		client.dial(serverAddr)
		handshake(server, client)
		w.lose("DREQ", 3)
		client.exit()
		w.run(3 * oneRetry)
		server.expect(abi.CMDisconnected, 0)
	})
	t.Run("before the request is fetched", func(t *testing.T) {
		w, server, client := remote(t)
		server.listen(serverAddr)
		client.dial(serverAddr)
		w.settle()
		server.exit()
		client.expect(abi.CMRejected, 28)
	})
	t.Run("before accept", func(t *testing.T) {
		w, server, client := remote(t)
		server.listen(serverAddr)
		client.dial(serverAddr)
		passive := server.expect(abi.CMConnectRequest, 0).ID
		client.exit()
		server.expectNothing()
		if w.wantRefusal(server.accept(passive, w.param("")), syscall.EINVAL, "was rejected") != ib.Normal {
			t.Error("the server is blamed")
		}
	})
	t.Run("after accept", func(t *testing.T) {
		w, server, client := remote(t)
		server.listen(serverAddr)
		client.dial(serverAddr)
		w.must(server.accept(server.expect(abi.CMConnectRequest, 0).ID, w.param("")))
		client.exit()
		server.expect(abi.CMRejected, 4)
	})
	t.Run("cut off", func(t *testing.T) {
		w, server, client := remote(t)
		server.listen(serverAddr)
		client.dial(serverAddr)
		_, active := handshake(server, client)
		client.dial(serverAddr)
		w.must(server.accept(server.expect(abi.CMConnectRequest, 0).ID, w.param("")))
		w.copies = func(roce.CMMessage) int { return 0 }
		w.run(time.Millisecond)
		client.disconnect(active)
		w.run(allRetries)
		server.expect(abi.CMUnreachable, timedOut)
		client.expect(abi.CMUnreachable, timedOut)
		client.expect(abi.CMDisconnected, timedOut)
	})
}

func TestBothEndsDisconnectAtOnce(t *testing.T) {
	w, server, client := local(t)
	server.listen(serverAddr)
	client.dial(serverAddr)
	passive, active := handshake(server, client)
	server.disconnect(passive)
	client.disconnect(active)
	w.run(time.Second)
	for _, p := range []*program{server, client} {
		p.expect(abi.CMDisconnected, 0)
		p.expect(abi.CMTimeWaitExit, 0)
		p.expectNothing()
	}
	w.wantSent("REQ REP RTU DREQ DREQ DREP DREP")
}

func TestNotifyStandsInForALostConfirmation(t *testing.T) {
	w, server, client := remote(t)
	server.listen(serverAddr)
	w.lose("RTU", 1)
	client.dial(serverAddr)
	passive := server.expect(abi.CMConnectRequest, 0).ID
	w.must(server.accept(passive, w.param("")))
	w.must(client.confirm(client.expect(abi.CMConnectResponse, 0).ID))
	server.expectNothing()
	notify := abi.CMOrder{ID: passive, Arg: uint32(ib.EventEstablished)}
	w.must(try(server, abi.CMCmdNotify, notify))
	server.expect(abi.CMEstablished, 0)
	w.wantRefusal(try(server, abi.CMCmdNotify, notify), syscall.EISCONN, "established")
}

func TestFullBacklogDelaysRequests(t *testing.T) {
	w, server, client := local(t)
	server.listenOn(server.create(), serverAddr, 2)
	for range 4 {
		client.dial(serverAddr)
	}
	w.settle()
	if got := server.m.Listeners(); len(got) != 1 ||
		got[0] != (Listener{server.owner, netip.MustParseAddrPort(serverAddr), "tcp", "rxe0", 2, 2}) {
		t.Errorf("listeners: %+v", got)
	}
	server.expect(abi.CMConnectRequest, 0)
	w.run(allRetries)
	client.expect(abi.CMUnreachable, timedOut)
	client.expectNothing()
	server.expect(abi.CMConnectRequest, 0)
	server.expect(abi.CMConnectRequest, 0)
	server.expectNothing()
	client.exit()
	w.wantFinding("the backlog of pid 100, 2 requests, was full")
}

func TestReusedQPEndsItsStaleConnection(t *testing.T) {
	w, server, client := local(t)
	server.listen(serverAddr)
	param := w.param("")
	w.must(client.connect(client.routeTo(client.create(), parse(serverAddr)), param))
	handshake(server, client)

	impostor := w.daemons[0].start()
	w.must(impostor.connect(impostor.routeTo(impostor.create(), parse(serverAddr)), param))
	server.expect(abi.CMConnectRequest, 0)
	client.expectNothing()

	w.must(client.connect(client.routeTo(client.create(), parse(serverAddr)), param))
	client.expect(abi.CMDisconnected, 0)
	client.expect(abi.CMRejected, 10)
}

func TestMessagesFromStrangersAreIgnored(t *testing.T) {
	w, server, client := remote(t)
	server.listen(serverAddr)
	client.dial(serverAddr)
	_, active := handshake(server, client)
	c := client.ids.table[active].connection
	forge := func(from string, body roce.CMBody) {
		path := c.route.path
		path.Src = netip.MustParseAddr(from)
		client.m.send(c.device.Port, path, &message{CMMessage: roce.CMMessage{Body: body}})
	}
	forge("192.0.2.3", &roce.DREQ{CommIDs: c.ids, RemoteQPN: c.peerQP.qpn})
	forge("192.0.2.3", &roce.REJ{CommIDs: c.ids})
	forge("192.0.2.2", &roce.DREQ{CommIDs: c.ids, RemoteQPN: c.peerQP.qpn + 1})
	forge("192.0.2.2", &roce.REJ{CommIDs: roce.CommIDs{Local: c.ids.Local + 1, Remote: c.ids.Remote}})
	server.expectNothing()
	forge("192.0.2.2", &roce.DREQ{CommIDs: c.ids, RemoteQPN: c.peerQP.qpn})
	server.expect(abi.CMDisconnected, 0)
	w.settle()
}

func TestPathMTU(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("a 192.0.2.1 small", "b 192.0.2.2")
	server, client := d.start("a"), d.start("b")
	server.listen(serverAddr)
	client.dial(serverAddr)
	if _, active := handshake(server, client); ib.MTU(client.attr(active, ib.RTR).PathMTU) != ib.MTU1024 {
		t.Error("a local connection does not take the lower MTU")
	}

	w.addDaemon("a net 192.0.2.1 small").start().listen(serverAddr)
	client = w.addDaemon("b net 192.0.2.2").start()
	client.dial(serverAddr)
	client.expect(abi.CMRejected, 26)
}

func TestRNICClosesByItself(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("erdma_0 rnic 192.0.2.1")
	server, client := d.start(), d.start()
	server.listen(serverAddr)
	client.dial(serverAddr)
	_, active := handshake(server, client)
	serverQP := roce.QPN(w.lastQPN)
	client.disconnect(active)
	w.run(time.Second)
	for _, p := range []*program{server, client} {
		p.expect(abi.CMDisconnected, 0)
		p.expectNothing()
	}
	if !slices.Equal(w.flushed, []roce.QPN{serverQP}) {
		t.Errorf("flushed %v, want only %v", w.flushed, serverQP)
	}
}

func TestInfiniBandPortsUseLIDs(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("ib1 ib 192.0.2.1", "ib2 ib 192.0.2.1")
	server, client := d.start("ib2"), d.start("ib1")
	server.listen("0.0.0.0:7471")
	client.dial(serverAddr)
	passive, active := handshake(server, client)
	if a, p := client.attr(active, ib.RTR).AHAttr, server.attr(passive,
		ib.RTR).AHAttr; a != (abi.AHAttr{DLID: 2, PortNum: 1}) || p != (abi.AHAttr{DLID: 1, PortNum: 1}) {
		t.Errorf("address vectors %+v and %+v", a, p)
	}
}

func TestOtherTransports(t *testing.T) {
	const base = ib.AttrState | ib.AttrSendPSN
	for _, c := range []struct {
		active, passive       ib.QPType
		activeRTS, passiveRTS ib.AttrMask
	}{
		{ib.UC, ib.UC, base, base},
		{
			ib.XRCInitiator, ib.XRCTarget,
			base | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads, base | ib.AttrTimeout,
		},
	} {
		w, server, client := local(t)
		server.listenOn(server.createAs(abi.PortSpaceIB, c.passive), serverAddr, 0)
		client.dialFrom(client.createAs(abi.PortSpaceIB, ib.RC), serverAddr)
		client.expect(abi.CMRejected, 9)
		client.dialFrom(client.createAs(abi.PortSpaceIB, c.active), serverAddr)
		passive, active := handshake(server, client)
		if a, p := client.attr(active, ib.RTS), server.attr(passive,
			ib.RTS); ib.AttrMask(a.QPAttrMask) != c.activeRTS ||
			ib.AttrMask(p.QPAttrMask) != c.passiveRTS || client.attr(active, ib.RTR).DestQPNum != w.lastQPN {
			t.Errorf("%v: %+v and %+v", c.active, a, p)
		}
	}
}

func TestGIDAddressesLeaveAllPrivateDataToTheProgram(t *testing.T) {
	w, server, client := local(t)
	addr := sockaddr.Addr{Family: sockaddr.IB, IP: netip.IPv6Loopback(), Port: 7471, Space: uint64(abi.PortSpaceTCP)}
	listener := server.createAs(abi.PortSpaceIB, ib.RC)
	w.must(server.bindTo(listener, addr))
	w.must(try(server, abi.CMCmdListen, abi.CMOrder{ID: listener}))
	data := strings.Repeat("x", 92)
	w.must(client.connect(client.routeTo(client.create(), addr), w.param(data)))
	if got := connData(server.expect(abi.CMConnectRequest, 0)); got != data {
		t.Errorf("request carries %q", got)
	}
}

func TestDatagramServiceLookup(t *testing.T) {
	w, server, client := remote(t)
	text := func(n int) string { return strings.Repeat("x", n) }
	lookUp := func() {
		id := client.routeTo(client.createAs(abi.PortSpaceUDP, 0), parse(serverAddr))
		w.wantRefusal(client.connect(id, w.param(text(181))), syscall.EINVAL, "180")
		w.must(client.connect(id, w.param(text(180))))
	}
	lookUp()
	client.expect(abi.CMUnreachable, 1)

	server.listenOn(server.createAs(abi.PortSpaceUDP, 0), serverAddr, 0)
	lookUp()
	w.must(server.reject(server.expect(abi.CMConnectRequest, 0).ID, ""))
	client.expect(abi.CMUnreachable, 2)

	w.lose("SIDR_REP", 1)
	lookUp()
	request := server.expect(abi.CMConnectRequest, 0)
	w.must(server.accept(request.ID, w.param(text(136))))
	w.run(oneRetry)
	e := client.expect(abi.CMEstablished, 0)
	if got := udParam(e); udData(request) != text(180) || udData(e) != text(136) || got.QPNum != w.lastQPN ||
		got.QKey != 0x01234567 ||
		ib.GID(got.AHAttr.GRH.DGID).String() != "192.0.2.1" {
		t.Errorf("request %q, answer %+v", udData(request), got)
	}
	server.expectNothing()

	w.lose("SIDR_REQ", 16)
	lookUp()
	w.run(allRetries)
	client.expect(abi.CMUnreachable, timedOut)
}
