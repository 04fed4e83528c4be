package cm

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
)

func (p *program) writeEvent(id abi.Handle, status int32) {
	p.Helper()
	p.must(try(p, abi.CMCmdWriteEvent, abi.CMWriteEvent{ID: id, Event: abi.CMUserEvent, Status: status}))
}

func TestEventsKeepTheirOrderWhileIDsComeAndGo(t *testing.T) {
	_, p, _ := local(t)
	type written struct {
		id     abi.Handle
		status int32
	}
	var want []written
	ids, random := []abi.Handle{p.create(), p.create(), p.create()}, rand.New(rand.NewPCG(1, 2))
	for step := range int32(5000) {
		id := &ids[random.IntN(len(ids))]
		switch choice := random.IntN(10); {
		case choice == 0:
			p.destroy(*id)
			want = slices.DeleteFunc(want, func(w written) bool { return w.id == *id })
			*id = p.create()
		case choice < 4 && len(want) > 0:
			if e := p.next(); (written{e.ID, e.Status}) != want[0] {
				t.Fatalf("step %d: got event %d of id %d, want %+v", step, e.Status, e.ID, want[0])
			}
			want = want[1:]
		default:
			p.writeEvent(*id, step)
			want = append(want, written{*id, step})
		}
		if got := p.channels[0].readiness.(*level).n; got != len(want) {
			t.Fatalf("step %d: the channel announces %d events, and has %d", step, got, len(want))
		}
	}
}

func TestDestroyingAnIDReadsNoOtherEvents(t *testing.T) {
	_, p, _ := local(t)
	busy, doomed := p.create(), p.create()
	for _, id := range []abi.Handle{busy, busy, busy, doomed, busy, busy, busy} {
		p.writeEvent(id, 0)
	}
	// With the list cut on both sides, a search from either end would not find the event.
	events := &p.channels[0].events
	forward, backward := &events.first.links[ofChannel].next, &events.last.links[ofChannel].prev
	second, penultimate := *forward, *backward
	*forward, *backward = nil, nil
	p.destroy(doomed)
	*forward, *backward = second, penultimate
	for range 6 {
		if e := p.next(); e.ID != busy {
			t.Fatalf("got an event of id %d", e.ID)
		}
	}
	p.expectNothing()
}

func TestEventThatCannotBeDeliveredStays(t *testing.T) {
	w, p, _ := local(t)
	p.writeEvent(p.create(), 7)
	w.wantRefusal(try(p, abi.CMCmdGetEvent, abi.ResponseOnly{}), syscall.EFAULT, "no address")
	p.expect(abi.CMUserEvent, 7)
}

func TestASeedGivesOneHistory(t *testing.T) {
	history := func(seed uint64) (wire []byte) {
		w := newWorld(t)
		w.seed = seed
		d := w.addDaemon("rxe0 192.0.2.1")
		server, client := d.start(), d.start()
		listener := server.create()
		w.must(server.bind(listener, serverAddr))
		const connections = 20
		for range connections {
			client.dial(serverAddr)
		}
		w.settle()
		w.must(try(server, abi.CMCmdListen, abi.CMOrder{ID: listener}))
		for range connections {
			w.must(server.accept(server.expect(abi.CMConnectRequest, 0).ID, w.param("")))
		}
		for range connections {
			w.must(client.confirm(client.expect(abi.CMConnectResponse, 0).ID))
		}
		client.exit()
		w.settle()
		for _, m := range w.sent {
			wire = m.Append(wire)
		}
		return wire
	}
	if !bytes.Equal(history(1), history(1)) {
		t.Error("one seed gave two histories")
	}
	if bytes.Equal(history(1), history(2)) {
		t.Error("two seeds gave one history")
	}
}

func TestAcceptedLinkLocalAddressNamesItsInterface(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("rxe0 fe80::1")
	server, client := d.start(), d.start()
	server.listen("[::]:7471")
	to := parse("[fe80::1]:7471")
	to.Scope = 1
	w.must(client.connect(client.routeTo(client.create(), to), w.param("")))
	id := server.expect(abi.CMConnectRequest, 0).ID
	resp := ask[abi.CMQueryAddrResp](server, abi.CMCmdQuery, abi.CMRequest{ID: id, Arg: abi.CMQueryAddr})
	got := fmt.Sprint(sockaddr.Decode(resp.SrcAddr[:]).Scope, sockaddr.Decode(resp.DstAddr[:]).Scope)
	if want := fmt.Sprint(d.InterfaceIndex("eth0"), d.InterfaceIndex("eth0")); got != want {
		t.Errorf("the scopes are %s, want %s", got, want)
	}
}
