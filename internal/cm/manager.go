// Package cm is the connection manager. It serves the kernel's rdma_ucm commands,
// and makes connections by exchanging InfiniBand CM messages on queue pair 1,
// between local ends too. Everything in it runs on the event loop.
package cm

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// Config is what a manager uses of the daemon. Every field is required.
type Config struct {
	Clock   *clock.Clock
	Fabric  *link.Fabric
	Devices []*device.Device
	Report  ib.Reporter
	// Scale applies the time scale of an owner's run to a time-out.
	Scale func(*ib.Owner, time.Duration) time.Duration
	// CloseQP flushes a queue pair if it is the owner's, as an RNIC does when its peer disconnects.
	CloseQP func(*ib.Owner, roce.QPN)
}

// Manager is the connection manager of one daemon.
type Manager struct {
	Config

	clients map[*ib.Owner]*client
	bound   map[service][]*endpoint

	// A connection is in connections until it is forgotten, and in byRequest for
	// as long if its peer asked for it. byPeerQP holds it while it uses that QP.
	connections map[roce.CommID]*connection
	byRequest   map[requestKey]*connection
	byPeerQP    map[peerQP]*connection

	// accepted counts the ids that came from listeners.
	accepted map[service]int
	parked   map[requestKey]*parkedRequest

	outbox     []letter
	flushTimer *clock.Timer
	psn        roce.PSN
}

// New returns a manager with no clients.
func New(config Config) *Manager {
	m := &Manager{
		Config:      config,
		clients:     map[*ib.Owner]*client{},
		bound:       map[service][]*endpoint{},
		connections: map[roce.CommID]*connection{},
		byRequest:   map[requestKey]*connection{},
		byPeerQP:    map[peerQP]*connection{},
		accepted:    map[service]int{},
		parked:      map[requestKey]*parkedRequest{},
	}
	m.flushTimer = m.Clock.NewTimer(m.Flush)
	return m
}

// IDs counts the ids of a process.
func (m *Manager) IDs(owner *ib.Owner) int {
	if c := m.clients[owner]; c != nil {
		return len(c.ids.table)
	}
	return 0
}

// Listener describes an id that listens.
type Listener struct {
	Owner *ib.Owner
	Addr  netip.AddrPort
	// Space is "tcp", "udp", "ib" or "ipoib".
	Space string
	// Device is empty for a wildcard address.
	Device string
	// Waiting counts the requests that the program has not yet fetched, out of Backlog.
	Waiting, Backlog int
}

// Listeners returns the ids that listen, in order of port.
func (m *Manager) Listeners() []Listener {
	var list []Listener
	for key, ids := range m.bound {
		for _, id := range ids {
			if id.state == listening {
				list = append(list, Listener{id.owner(), id.local.AddrPort(), spaceName(key.space), id.deviceName(), id.waiting, id.backlog})
			}
		}
	}
	slices.SortFunc(list, func(a, b Listener) int {
		return cmp.Or(cmp.Compare(a.Addr.Port(), b.Addr.Port()), a.Addr.Compare(b.Addr), cmp.Compare(a.Space, b.Space))
	})
	return list
}

func spaceName(space abi.PortSpace) string {
	return map[abi.PortSpace]string{
		abi.PortSpaceTCP: "tcp", abi.PortSpaceUDP: "udp", abi.PortSpaceIB: "ib", abi.PortSpaceIPoIB: "ipoib",
	}[space]
}

// letter is a message on its way out.
type letter struct {
	from    *link.Port
	path    link.Path
	payload []byte
}

// send queues a message, because nothing may be sent while a packet is being received.
func (m *Manager) send(from *link.Port, path link.Path, message *roce.CMMessage) {
	path.SrcPort, path.SenderQP = roce.DatagramSourcePort(roce.ManagementQPN), roce.ManagementQPN
	m.outbox = append(m.outbox, letter{from, path, message.Append(nil)})
	if !m.flushTimer.Pending() {
		m.flushTimer.Set(0)
	}
}

// Flush sends the queued messages now. A daemon that ends calls it after closing its clients.
func (m *Manager) Flush() {
	letters := m.outbox
	m.outbox = nil
	for i := range letters {
		l := &letters[i]
		m.psn = m.psn.Add(1)
		m.Fabric.Send(l.from, &l.path, []roce.Packet{{
			Opcode: roce.UD.Opcode(roce.SendOnly), PKey: roce.DefaultPKey, DestQP: roce.ManagementQPN, PSN: m.psn,
			QKey: roce.ManagementQKey, SrcQP: roce.ManagementQPN, Payload: l.payload,
		}})
	}
}

// arrival is a message with the way that it came.
type arrival struct {
	roce.CMMessage
	via  *link.Port
	path *link.Path
	// port is one of those that the message is addressed to.
	port *link.Port
	// waited says that the message has been parked.
	waited bool
}

// Receive takes a unicast datagram for queue pair 1.
func (m *Manager) Receive(via *link.Port, path *link.Path, packet *roce.Packet) {
	at := slices.IndexFunc(m.Devices, func(d *device.Device) bool { return d.Port.Up() && d.Port.Accepts(via, path) })
	if at < 0 || !path.Src.IsValid() {
		via.Counters.Drops[link.DropNoRoute]++
		return
	}
	a := &arrival{via: via, path: path, port: m.Devices[at].Port}
	a.port.Counters.Received.Count(path, []roce.Packet{*packet})
	switch {
	case a.Decode(packet.Payload) != nil:
		a.port.Counters.Drops[link.DropOpcode]++
	case packet.QKey != roce.ManagementQKey:
		a.port.Counters.Drops[link.DropQKey]++
	default:
		m.dispatch(a)
	}
}

func (m *Manager) dispatch(a *arrival) {
	switch body := a.Body.(type) {
	case *roce.CMRequest:
		m.onRequest(a, body)
	case *roce.CMLookup:
		m.onLookup(a, body)
	case *roce.CMReject:
		m.onReject(a, body)
	case *roce.CMDisconnect:
		m.onDisconnect(a, body)
	case *roce.CMReceipt:
		if c := m.find(a, body.CommIDs); c != nil {
			c.onReceipt(body)
		}
	case *roce.CMReply:
		if c := m.find(a, body.CommIDs); c != nil {
			c.onReply(a, body)
		}
	case *roce.CMReady:
		if c := m.find(a, body.CommIDs); c != nil && c.state == replySent {
			c.establish()
		}
	case *roce.CMDisconnectReply:
		if c := m.find(a, body.CommIDs); c != nil && c.state == disconnectSent {
			c.disconnected(0)
			c.enterTimeWait()
		}
	case *roce.CMLookupReply:
		if c := m.find(a, roce.CommIDs{Remote: body.Request}); c != nil && c.state == lookupSent {
			c.onLookupReply(body)
		}
	}
}

// find returns the connection that a message from its peer names, or nil.
func (m *Manager) find(a *arrival, theirs roce.CommIDs) *connection {
	c := m.connections[theirs.Remote]
	if c == nil || c.route.path.Dst != a.path.Src || c.device.Port.Link != a.via.Link {
		return nil
	}
	if c.knowsPeer && c.ids.Remote != theirs.Local {
		return nil
	}
	return c
}

// returnPath leads back to a message's sender.
func (a *arrival) returnPath() link.Path {
	return link.Path{
		Src: a.path.Dst, Dst: a.path.Src, SLID: a.path.DLID, DLID: a.path.SLID,
		FlowLabel: a.path.FlowLabel, TrafficClass: a.path.TrafficClass, SL: a.path.SL, HopLimit: hopLimit,
		Addressee: a.path.Sender,
	}
}

// answer replies to a message that has no connection.
func (m *Manager) answer(a *arrival, body roce.CMBody) {
	m.send(a.port, a.returnPath(), &roce.CMMessage{TID: a.TID, Body: body})
}
