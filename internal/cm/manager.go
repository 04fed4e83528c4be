// Package cm is the connection manager. It serves the kernel's rdma_ucm commands,
// and makes connections by exchanging InfiniBand CM messages on queue pair 1,
// between local ends too. Everything in it runs on the event loop.
package cm

import (
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// Config is what a manager uses of the daemon.
type Config struct {
	Clock  *clock.Clock
	Fabric *link.Fabric
	// Devices are those at the start.
	Devices []*device.Device
	Report  ib.Reporter
	// Random chooses communication ids, starting PSNs and ephemeral ports.
	Random *rand.Rand
	// InterfaceIndex returns the index of a GID's network interface, or 0. If nil, there are none.
	InterfaceIndex func(name string) uint32
	// MachineAddresses are those of the machine, whether a device has them or not.
	MachineAddresses []link.GID
	// HostAddresses holds the address of each host of a cluster.
	HostAddresses map[string]netip.Addr
	// IPv6Only keeps the IPv6 wildcard from standing for IPv4, unless an id says otherwise.
	IPv6Only       bool
	Accommodations ib.Accommodations
	// Spacing, if set, is the time that each message takes to leave, one after another.
	Spacing time.Duration
	// Scale applies the time scale of an owner's run to a time-out.
	Scale func(*ib.Owner, time.Duration) time.Duration
	// CloseQP flushes a queue pair if it is the owner's, as an RNIC does when its peer disconnects.
	CloseQP func(*ib.Owner, roce.QPN)
	// ConnectQP takes a queue pair of an RNIC to RTS if its owner has left that to us, and reports whether it did.
	ConnectQP func(*ib.Owner, roce.QPN, ib.Attributes) bool
}

// Manager is the connection manager of one daemon.
type Manager struct {
	Config

	ports   []*devicePort
	clients map[*ib.Owner]*client
	// everIDs counts the ids that have been made.
	everIDs uint64
	bound   map[service][]*endpoint

	// A connection is in connections until it is forgotten, and in byRequest for
	// as long if its peer asked for it. byPeerQP holds it while it uses that QP.
	connections map[roce.CommID]*connection
	byRequest   map[requestKey]*connection
	byPeerQP    map[peerQP]*connection

	// accepted counts each process's ids that came from a service's listener.
	accepted   map[service]map[*client]int
	parked     map[requestKey]*parkedREQ
	everParked int

	outbox []mad
	spacer *clock.Timer
	psn    roce.PSN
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
		accepted:    map[service]map[*client]int{},
		parked:      map[requestKey]*parkedREQ{},
	}
	for _, d := range config.Devices {
		m.AddDevice(d)
	}
	m.spacer = m.Clock.NewTimer(m.sendOldest)
	return m
}

// IDs counts the ids of a process.
func (m *Manager) IDs(owner *ib.Owner) int {
	if c := m.clients[owner]; c != nil {
		return len(c.ids.table)
	}
	return 0
}

// arrival is a message with the way that it came.
type arrival struct {
	message
	via  *link.Port
	path *link.Path
	// port is one of those that the message is addressed to.
	port *link.Port
	// waited says that the message has been parked.
	waited bool
}

// Receive takes a unicast datagram for queue pair 1.
func (m *Manager) Receive(via *link.Port, path *link.Path, packet *roce.Packet) {
	port := m.Fabric.ManagementPort(via, path)
	if port == nil || !path.Src.IsValid() {
		via.Counters.Drops[link.DropNoRoute]++
		return
	}
	a := &arrival{via: via, path: path, port: port}
	a.port.Counters.Received.Count(path, []roce.Packet{*packet})
	err := a.decode(packet.Payload)
	switch {
	case err != nil:
		a.port.Counters.Drops[link.DropOpcode]++
	case packet.QKey != roce.ManagementQKey:
		a.port.Counters.Drops[link.DropQKey]++
	default:
		m.dispatch(a)
	}
}

func (m *Manager) dispatch(a *arrival) {
	switch body := a.Body.(type) {
	case *roce.REQ:
		m.onREQ(a, body)
	case *roce.SIDRREQ:
		m.onSIDRREQ(a, body)
	case *roce.REJ:
		m.onREJ(a, body)
	case *roce.DREQ:
		m.onDREQ(a, body)
	case *roce.MRA:
		if c := m.find(a, body.CommIDs); c != nil {
			c.onMRA(body)
		}
	case *roce.REP:
		if c := m.find(a, body.CommIDs); c != nil {
			c.onREP(a, body)
		}
	case *roce.RTU:
		if c := m.find(a, body.CommIDs); c != nil && c.state == repSent {
			c.establish()
		}
	case *roce.DREP:
		if c := m.find(a, body.CommIDs); c != nil && c.state == dreqSent {
			c.disconnected(0)
			c.enterTimeWait()
		}
	case *roce.SIDRREP:
		if c := m.find(a, roce.CommIDs{Remote: body.Request}); c != nil && c.state == sidrREQSent {
			c.onSIDRREP(body)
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
	m.send(a.port, a.returnPath(), &message{CMMessage: roce.CMMessage{TID: a.TID, Body: body}})
}
