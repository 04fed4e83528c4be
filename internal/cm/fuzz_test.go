package cm

import (
	"bytes"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/wire/roce"
)

// populate gives two programs ids in most states. The world's cleanup is the fuzzers' oracle.
func populate(w *world, server, client *program) {
	server.listen(serverAddr)
	server.listenOn(server.createAs(abi.PortSpaceUDP, 0), "0.0.0.0:7471", 0)
	for range 2 {
		client.dial(serverAddr)
		handshake(server, client)
	}
	client.disconnect(1)
	server.expect(abi.CMDisconnected, 0)
	for _, space := range []abi.PortSpace{abi.PortSpaceTCP, abi.PortSpaceTCP, abi.PortSpaceUDP} {
		client.dialFrom(client.createAs(space, 0), serverAddr)
		server.expect(abi.CMConnectRequest, 0)
	}
	w.must(server.accept(5, w.param("")))
	client.dial(serverAddr)
	client.resolveTo(client.createAs(abi.PortSpaceUDP, 0), parse(serverAddr))
	client.routeTo(client.create(), parse(serverAddr))
	client.create()
	w.settle()
}

// FuzzCommands runs a script of commands. Before each, one byte chooses the program and how much time passes.
func FuzzCommands(f *testing.F) {
	addr := parse(serverAddr).Encode()
	for id := range abi.Handle(10) {
		commands := [][]byte{
			frame(abi.CMCmdBind, abi.CMBind{ID: id, Addr: addr, AddrSize: 16}),
			frame(abi.CMCmdResolveAddr, abi.CMResolveAddr{ID: id, DstAddr: addr, DstSize: 16}),
			frame(abi.CMCmdJoin, joinCommand(id, "239.1.2.3")),
			frame(abi.CMCmdSetOption, abi.CMSetOption{OptVal: 1, ID: id, Level: 1, OptName: 1, OptLen: 72}),
			frame(abi.CMCmdConnect, abi.CMConnect{ID: id, ConnParam: abi.CMConnParam{Valid: 1}}),
			frame(abi.CMCmdAccept, abi.CMAccept{
				UID: 1, CMConnect: abi.CMConnect{ID: id, ConnParam: abi.CMConnParam{Valid: uint8(id % 2)}},
			}),
			frame(abi.CMCmdReject, abi.CMReject{ID: id}),
		}
		for _, command := range []abi.CMCommand{
			abi.CMCmdResolveRoute, abi.CMCmdListen, abi.CMCmdNotify, abi.CMCmdDisconnect,
		} {
			commands = append(commands, frame(command, abi.CMOrder{ID: id, Arg: 4}))
		}
		for _, command := range []abi.CMCommand{
			abi.CMCmdQuery, abi.CMCmdQueryRoute, abi.CMCmdInitQPAttr, abi.CMCmdMigrateID, abi.CMCmdGetEvent,
			abi.CMCmdLeave, abi.CMCmdDestroyID,
		} {
			commands = append(commands, frame(command, abi.CMRequest{ID: id, Arg: 1}))
		}
		for _, control := range []byte{0, 1, 0x80, 0x81} {
			f.Add(append([]byte{control}, bytes.Join(commands, []byte{control})...))
		}
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		w, a, b := local(t)
		populate(w, a, b)
		for len(script) > 0 {
			p := []*program{a, b}[script[0]&1]
			w.run(time.Duration(script[0]>>1) * 50 * time.Millisecond)
			script = script[1:]
			n := min(len(script), abi.Size[abi.CMHeader]()+int(abi.Decode[abi.CMHeader](script).In))
			p.option.value = script[n:]
			call := &node.Call{Data: script[:n]}
			if err := p.channels[0].Write(call); err == nil &&
				len(call.Response) > int(abi.Decode[abi.CMHeader](script).Out) {
				t.Fatalf("%x overran its response", script[:n])
			}
			if p.readable() != (p.channels[0].events.length > 0) {
				t.Fatalf("%x left the descriptor out of step", script[:n])
			}
			script = script[n:]
		}
	})
}

// FuzzMessages delivers messages. Before each, one byte chooses a connection
// whose ids it gets, so that it reaches the state machines, and one how much time passes.
func FuzzMessages(f *testing.F) {
	addresses := roce.CMAddresses{Src: netip.MustParseAddrPort("192.0.2.2:1"), Dst: netip.MustParseAddr("192.0.2.1")}
	request := &roce.REQ{
		Service: 0x0106<<16 | 7471, MTU: 3,
		Primary: roce.CMPath{LocalGID: addresses.Src.Addr().As16(), RemoteGID: addresses.Dst.As16()},
	}
	lookup := &roce.SIDRREQ{Service: 0x0111<<16 | 7471}
	addresses.Append(request.PrivateData[:0])
	addresses.Append(lookup.PrivateData[:0])
	for _, body := range []roce.CMBody{
		request, lookup, &roce.MRA{ServiceTimeout: 31}, &roce.REJ{}, &roce.REP{}, &roce.RTU{},
		&roce.DREQ{}, &roce.DREP{}, &roce.SIDRREP{},
	} {
		var script []byte
		for target := range byte(16) {
			script = (&roce.CMMessage{Body: body}).Append(append(script, target, 1))
		}
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		w, a, b := remote(t)
		populate(w, a, b)
		var targets []*connection
		for _, p := range []*program{a, b} {
			for _, handle := range slices.Sorted(maps.Keys(p.ids.table)) {
				if c := p.ids.table[handle].connection; c != nil {
					targets = append(targets, c)
				}
			}
		}
		for step := range slices.Chunk(slices.Clone(script), 2+roce.CMLen) {
			if len(step) < 2+roce.CMLen {
				break
			}
			c, payload := targets[int(step[0])%len(targets)], step[2:]
			if step[0] < 0x80 {
				aim(c, payload)
			}
			path := link.Path{Src: c.route.path.Dst, Dst: c.route.path.Src}
			c.m.Receive(c.device.Port, &path, &roce.Packet{QKey: roce.ManagementQKey, Payload: payload})
			w.run(time.Duration(step[1]) * 50 * time.Millisecond)
			for step[1]%2 == 1 && a.readable() {
				if e := a.next(); e.Event == abi.CMConnectRequest {
					_ = a.accept(e.ID, w.param(""))
				}
			}
		}
	})
}

func aim(c *connection, payload []byte) {
	var m roce.CMMessage
	if m.Decode(payload) != nil {
		return
	}
	const first, second = 24, 28
	switch body := m.Body.(type) {
	case *roce.REQ, *roce.SIDRREQ:
		be.PutUint32(payload[first:], uint32(c.ids.Remote))
	case *roce.SIDRREP:
		be.PutUint32(payload[first:], uint32(c.ids.Local))
	case *roce.DREQ:
		body.CommIDs, body.RemoteQPN = roce.CommIDs{Local: c.ids.Remote, Remote: c.ids.Local}, c.qpn
		m.Append(payload[:0])
	default:
		be.PutUint32(payload[first:], uint32(c.ids.Remote))
		be.PutUint32(payload[second:], uint32(c.ids.Local))
	}
}
