package cm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/node"
	"github.com/rxed-project/rxed/wire/roce"
)

// world is daemons on one simulated clock, joined by a network.
type world struct {
	testing.TB
	clock    clock.Clock
	daemons  []*daemon
	programs []*program
	// copies says how many times a message is delivered.
	copies   func(roce.CMMessage) int
	sent     []roce.CMMessage
	findings []ib.Finding
	flushed  []roce.QPN
	lastQPN  uint32
	seed     uint64
}

type daemon struct {
	*Manager
	world     *world
	timescale time.Duration
}

func (d *daemon) Receive(via *link.Port, path *link.Path, packets []roce.Packet) {
	d.Manager.Receive(via, path, &packets[0])
}

func (*daemon) Locate(roce.QPN) (*ib.Owner, *link.Port) { return nil, nil }

type network struct {
	link.Link
	world *world
}

func (n *network) Send(_ *link.Port, path *link.Path, packets []roce.Packet) {
	onWire := link.Path{Src: path.Src, Dst: path.Dst, HopLimit: path.HopLimit}
	for _, d := range n.world.daemons {
		for _, dev := range d.ports {
			if dev.Port.Link != nil && dev.Port.IndexOf(path.Dst) >= 0 {
				d.Receive(dev.Port, &onWire, packets)
			}
		}
	}
}

type model struct {
	device.Model
	profile device.Profile
}

func (m *model) Profile() *device.Profile { return &m.profile }

// addDaemon takes devices as words: a name, addresses, and any of net, rnic, ib and small.
func (w *world) addDaemon(specs ...string) *daemon {
	d := &daemon{world: w, timescale: 1}
	var fabric *link.Fabric
	fabric = link.NewFabric(nil, d, func(hop link.Hop, packets []roce.Packet) {
		var message roce.CMMessage
		if err := message.Decode(packets[0].Payload[:roce.CMLen]); err != nil {
			w.Fatal(err)
		}
		w.sent = append(w.sent, message)
		for range w.copies(message) {
			fabric.Forward(hop, packets)
		}
	})
	var devices []*device.Device
	for i, spec := range specs {
		words := strings.Fields(spec)
		m := &model{profile: device.Profile{QPTypes: []ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator, ib.XRCTarget}}}
		port := link.NewPort(words[0], nil, ib.MTU4096)
		for _, word := range words[1:] {
			switch word {
			case "net":
				port.Link = &network{world: w}
			case "rnic":
				m.profile = device.Profile{RNIC: true, QPTypes: []ib.QPType{ib.RC}}
			case "ib":
				port.LID = uint16(i + 1)
			case "small":
				port.SetMTU(ib.MTU1024)
			default:
				port.SetGIDs(append(port.GIDs(), link.GID{Addr: netip.MustParseAddr(word), Interface: "eth0"}))
			}
		}
		fabric.Ports = append(fabric.Ports, port)
		devices = append(devices, &device.Device{
			Name: words[0], Model: m, Ports: []*link.Port{port}, GUID: [8]byte{2, byte(len(w.daemons)), byte(i)},
		})
	}
	d.Manager = New(Config{
		Clock: &w.clock, Fabric: fabric, Devices: devices,
		Report:         func(f ib.Finding) { w.findings = append(w.findings, f) },
		Scale:          func(_ *ib.Owner, t time.Duration) time.Duration { return t / d.timescale },
		Random:         rand.New(rand.NewPCG(w.seed, uint64(len(w.daemons)))),
		InterfaceIndex: func(name string) uint32 { return uint32(len(name)) },
		Accommodations: ib.AllAccommodations(),
		ConnectQP:      func(*ib.Owner, roce.QPN, ib.Attributes) bool { return false },
		CloseQP:        func(_ *ib.Owner, qpn roce.QPN) { w.flushed = append(w.flushed, qpn) },
	})
	w.daemons = append(w.daemons, d)
	return d
}

// newWorld returns a world whose end checks that nothing is left once its programs have exited.
func newWorld(tb testing.TB) *world {
	w := &world{TB: tb, copies: func(roce.CMMessage) int { return 1 }}
	tb.Cleanup(func() {
		for _, p := range w.programs {
			p.exit()
			if len(p.ids.table)+len(p.memberships.table) != 0 || p.requests != 0 || p.unread != 0 {
				w.Errorf("an ended program has left %+v", *p.client)
			}
		}
		w.run(100 * time.Hour) // a peer may ask for 16 waits of hours each
		for _, d := range w.daemons {
			if len(d.bound)+len(d.connections)+len(d.byRequest)+len(d.byPeerQP)+len(d.accepted)+len(d.parked) != 0 {
				w.Errorf("left behind: %+v", *d.Manager)
			}
		}
		if w.clock.Next() != clock.Never {
			w.Error("a timer is left")
		}
	})
	return w
}

// local returns a server and a client on one daemon.
func local(tb testing.TB) (w *world, server, client *program) {
	w = newWorld(tb)
	d := w.addDaemon("rxe0 ::1 127.0.0.1 192.0.2.1")
	return w, d.start(), d.start()
}

// remote returns a server at 192.0.2.1 and a client on another daemon.
func remote(tb testing.TB) (w *world, server, client *program) {
	w = newWorld(tb)
	return w, w.addDaemon("rxe0 net 192.0.2.1").start(), w.addDaemon("rxe0 net 192.0.2.2").start()
}

func (w *world) run(d time.Duration) {
	end := w.clock.Now().Add(d)
	for {
		busy := slices.ContainsFunc(w.daemons, func(d *daemon) bool { return d.Fabric.RunDeferred() })
		switch {
		case busy:
		case w.clock.Now() < end:
			w.clock.Advance(min(w.clock.Next(), end))
		default:
			return
		}
	}
}

func (w *world) settle() { w.run(time.Microsecond) }

// lose drops the next n messages of a name.
func (w *world) lose(name string, n int) {
	w.copies = func(m roce.CMMessage) int {
		if m.Body.Name() == name && n > 0 {
			n--
			return 0
		}
		return 1
	}
}

func (w *world) wantSent(want string) {
	w.Helper()
	w.settle()
	var names []string
	for _, m := range w.sent {
		names = append(names, m.Body.Name())
	}
	if got := strings.Join(names, " "); got != want {
		w.Errorf("sent %q, want %q", got, want)
	}
	w.sent = nil
}

// wantFinding requires one finding for the user with all the texts, or none if there are no texts.
func (w *world) wantFinding(texts ...string) {
	w.Helper()
	shown := slices.DeleteFunc(w.findings, func(f ib.Finding) bool { return f.Severity == ib.SeverityLog })
	w.findings = nil
	if len(shown) != min(len(texts), 1) {
		w.Fatalf("findings %+v, want %q", shown, texts)
	}
	for _, text := range texts {
		if !strings.Contains(shown[0].Text+" "+shown[0].Remedy, text) {
			w.Errorf("finding %+v lacks %q", shown[0].Reason, text)
		}
	}
}

type level struct{ n int }

func (l *level) SetLevel(n int) { l.n = n }
func (*level) Abandoned() bool  { return false }
func (*level) Close()           {}

// optionMemory holds one option's value at any address but 0.
type optionMemory struct {
	memory.Space
	value []byte
}

func (m *optionMemory) Read(spans []memory.Span) (int, error) {
	if spans[0].Addr == 0 {
		return 0, syscall.EFAULT
	}
	copy(spans[0].Data, m.value)
	return 1, nil
}

// program drives a client as librdmacm does. Commands go to the first of its channels.
type program struct {
	*world
	*client
	option   optionMemory
	channels []*channel
}

func (d *daemon) start(only ...string) *program {
	p := &program{world: d.world}
	p.client = &client{
		m: d.Manager, owner: &ib.Owner{PID: 100 + len(d.world.programs), Run: &ib.Run{Only: only}}, memory: &p.option,
		progressed: func() {},
		awaitAcks:  func(node.AckWait) {},
		fileOf: func(_ *node.Call, number int32) (node.File, error) {
			if number < 0 || int(number) >= len(p.channels) {
				return nil, nil
			}
			return p.channels[number], nil
		},
	}
	d.clients[p.owner] = p.client
	p.open()
	d.world.programs = append(d.world.programs, p)
	return p
}

// open makes a new channel the first.
func (p *program) open() { p.channels = slices.Insert(p.channels, 0, p.newChannel(new(level))) }

func (p *program) exit() {
	for _, ch := range p.channels {
		ch.Close()
	}
	p.channels = nil
	p.client.exit()
}

func frame[T any](command abi.CMCommand, request T) []byte {
	header := abi.CMHeader{Cmd: command, In: uint16(abi.Size[T]()), Out: 1024}
	return slices.Concat(abi.Bytes(&header), abi.Bytes(&request))
}

func try[T any](p *program, command abi.CMCommand, request T) error {
	return p.channels[0].Write(&node.Call{Data: frame(command, request)})
}

func ask[Response, T any](p *program, command abi.CMCommand, request T) Response {
	p.Helper()
	call := &node.Call{Data: frame(command, request)}
	p.must(p.channels[0].Write(call))
	return abi.Decode[Response](call.Response)
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) wantRefusal(err error, errno syscall.Errno, text string) ib.Blame {
	w.Helper()
	refusal, ok := errors.AsType[*ib.Refusal](err)
	if !ok || refusal.Errno != errno || !strings.Contains(refusal.Text, text) {
		w.Fatalf("got %#v, want %v with %q", err, errno, text)
	}
	return refusal.Blame
}

func (p *program) createAs(space abi.PortSpace, qpType ib.QPType) abi.Handle {
	return ask[abi.Handle](p, abi.CMCmdCreateID, abi.CMCreateID{UID: 1, PS: space, QPType: uint8(qpType)})
}

func (p *program) create() abi.Handle { return p.createAs(abi.PortSpaceTCP, 0) }

func (p *program) destroy(id abi.Handle) (reported uint32) {
	return ask[uint32](p, abi.CMCmdDestroyID, abi.CMRequest{ID: id})
}

func parse(address string) sockaddr.Addr { return sockaddr.From(netip.MustParseAddrPort(address)) }

func (p *program) bindTo(id abi.Handle, a sockaddr.Addr) error {
	return try(p, abi.CMCmdBind, abi.CMBind{ID: id, Addr: a.Encode(), AddrSize: uint16(a.Family.Size())})
}

func (p *program) bind(id abi.Handle, address string) error { return p.bindTo(id, parse(address)) }

func (p *program) listenOn(id abi.Handle, address string, backlog uint32) abi.Handle {
	p.Helper()
	p.must(p.bind(id, address))
	p.must(try(p, abi.CMCmdListen, abi.CMOrder{ID: id, Arg: backlog}))
	return id
}

func (p *program) listen(address string) abi.Handle {
	p.Helper()
	return p.listenOn(p.create(), address, 0)
}

func (p *program) setOption(id abi.Handle, level, name uint32, value ...byte) error {
	p.option.value = value
	return try(p, abi.CMCmdSetOption,
		abi.CMSetOption{OptVal: 1, ID: id, Level: level, OptName: name, OptLen: uint32(len(value))})
}

func (p *program) resolveTo(id abi.Handle, a sockaddr.Addr) {
	p.Helper()
	p.must(try(p, abi.CMCmdResolveAddr,
		abi.CMResolveAddr{ID: id, DstAddr: a.Encode(), DstSize: uint16(a.Family.Size())}))
}

// routeTo resolves an address and a route, and takes the two events out of the queue wherever they stand.
func (p *program) routeTo(id abi.Handle, a sockaddr.Addr) abi.Handle {
	p.Helper()
	p.resolveTo(id, a)
	p.must(try(p, abi.CMCmdResolveRoute, abi.CMOrder{ID: id}))
	if got := p.ids.table[id].takeEvents(); len(got) != 2 || got[0].Event != abi.CMAddrResolved ||
		got[1].Event != abi.CMRouteResolved {
		p.Fatalf("resolving %v gave %+v", a, got)
	}
	return id
}

func (w *world) param(data string) abi.CMConnParam {
	w.lastQPN++
	param := abi.CMConnParam{
		Valid: 1, QPNum: w.lastQPN, RetryCount: 7, RNRRetryCount: 7, ResponderResources: 1, InitiatorDepth: 1,
	}
	param.PrivateDataLen = uint8(copy(param.PrivateData[:], data))
	return param
}

func (p *program) connect(id abi.Handle, param abi.CMConnParam) error {
	return try(p, abi.CMCmdConnect, abi.CMConnect{ID: id, ConnParam: param})
}

func (p *program) dialFrom(id abi.Handle, address string) abi.Handle {
	p.Helper()
	p.must(p.connect(p.routeTo(id, parse(address)), p.param("")))
	return id
}

func (p *program) dial(address string) abi.Handle {
	p.Helper()
	return p.dialFrom(p.create(), address)
}

func (p *program) accept(id abi.Handle, param abi.CMConnParam) error {
	return try(p, abi.CMCmdAccept, abi.CMAccept{UID: 1, CMConnect: abi.CMConnect{ID: id, ConnParam: param}})
}

func (p *program) confirm(id abi.Handle) error { return p.accept(id, abi.CMConnParam{}) }

func (p *program) reject(id abi.Handle, data string) error {
	cmd := abi.CMReject{ID: id}
	cmd.PrivateDataLen = uint8(copy(cmd.PrivateData[:], data))
	return try(p, abi.CMCmdReject, cmd)
}

func (p *program) disconnect(id abi.Handle) {
	p.Helper()
	p.must(try(p, abi.CMCmdDisconnect, abi.HandleOnly{Handle: id}))
}

func (p *program) attr(id abi.Handle, state ib.QPState) abi.CMQPAttr {
	p.Helper()
	return ask[abi.CMQPAttr](p, abi.CMCmdInitQPAttr, abi.CMRequest{ID: id, Arg: uint32(state)})
}

// where returns "device local remote".
func (p *program) where(id abi.Handle) string {
	resp := ask[abi.CMQueryAddrResp](p, abi.CMCmdQuery, abi.CMRequest{ID: id, Arg: abi.CMQueryAddr})
	name := "none"
	for _, d := range p.m.Devices {
		if d.GUID == resp.NodeGUID {
			name = d.Name
		}
	}
	return fmt.Sprint(name, " ", sockaddr.Decode(resp.SrcAddr[:]).IP, " ", sockaddr.Decode(resp.DstAddr[:]).IP)
}

func (p *program) readable() bool { return p.channels[0].readiness.(*level).n > 0 }

func (p *program) next() abi.CMEvent {
	p.Helper()
	return ask[abi.CMEvent](p, abi.CMCmdGetEvent, abi.ResponseOnly{Response: 1})
}

func (p *program) expect(kind abi.CMEventType, status int32) abi.CMEvent {
	p.Helper()
	p.settle()
	if !p.readable() {
		p.Fatalf("no event, want %d", kind)
	}
	e := p.next()
	if e.Event != kind || e.Status != status {
		p.Fatalf("event %d with status %d, want %d with %d", e.Event, e.Status, kind, status)
	}
	return e
}

func (p *program) expectNothing() {
	p.Helper()
	p.settle()
	if p.readable() {
		p.Fatalf("unexpected event %d", p.next().Event)
	}
}

// handshake completes the one connection that the client has asked for.
func handshake(server, client *program) (passive, active abi.Handle) {
	server.Helper()
	passive = server.expect(abi.CMConnectRequest, 0).ID
	server.must(server.accept(passive, server.param("")))
	active = client.expect(abi.CMConnectResponse, 0).ID
	client.must(client.confirm(active))
	server.expect(abi.CMEstablished, 0)
	return passive, active
}

func connParam(e abi.CMEvent) abi.CMConnParam { return abi.Decode[abi.CMConnParam](e.Param[:]) }
func udParam(e abi.CMEvent) abi.CMUDParam     { return abi.Decode[abi.CMUDParam](e.Param[:]) }

func connData(e abi.CMEvent) string { return string(privateData(new(connParam(e)))) }

func udData(e abi.CMEvent) string {
	param := udParam(e)
	return string(param.PrivateData[:param.PrivateDataLen])
}
