package cm

import (
	"cmp"
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// This file is the accommodation AwaitListener. perftest and qperf tell the client to connect and
// only then listen. A real network gives them a head start over the client; here the
// scheduler decides. So a REQ waits a little for a listener that seems due.

const (
	grace     = 2 * time.Second
	maxParked = 1024
)

// parkedREQ is a REQ that waits for a listener.
type parkedREQ struct {
	arrival *arrival
	req     *roce.REQ
	timer   *clock.Timer
	// retriesLeft is how often its sender may repeat it before the wait ends.
	retriesLeft int
	// order counts the REQs that were parked before.
	order int
}

// park holds a REQ that has found no listener, and reports whether it does.
func (m *Manager) park(a *arrival, req *roce.REQ) bool {
	key := requestKey{a.path.Src, req.Local}
	if p := m.parked[key]; p != nil {
		// A sender in another daemon may have faster timers. It must get the REJ before it gives up.
		p.retriesLeft--
		return p.retriesLeft > 0
	}
	if !m.Accommodations.AwaitListener || a.waited || req.MaxRetries < 2 || len(m.parked) >= maxParked {
		return false
	}
	if !m.expectsListener(serviceOf(req.Service)) {
		return false
	}
	kept := *a
	kept.path, kept.waited = new(*a.path), true
	m.everParked++
	p := &parkedREQ{arrival: &kept, req: req, retriesLeft: int(req.MaxRetries) / 2, order: m.everParked}
	p.timer = m.Clock.NewTimer(func() { m.retryParked(key) })
	p.timer.Set(m.Scale(a.path.Sender, grace))
	m.parked[key] = p
	return true
}

// expectsListener reports whether an id has done nothing but bind the port, or a server
// that still has a connection there has opened an event channel and not used it yet.
// A server that has merely stopped accepting has done neither, and its clients are rejected at once.
func (m *Manager) expectsListener(s service) bool {
	for server := range m.accepted[s] {
		if server.unusedChannels > 0 {
			return true
		}
	}
	return slices.ContainsFunc(m.bound[s], func(id *endpoint) bool { return id.state == bound })
}

// markUsed says that the channel has had an id with an address, or is closed.
func (ch *channel) markUsed() {
	if !ch.used {
		ch.used = true
		ch.client.unusedChannels--
	}
}

// countAccepted notes an id that came from the listener of a service.
func (id *endpoint) countAccepted(s service) {
	accepted := id.manager().accepted
	if accepted[s] == nil {
		accepted[s] = map[*client]int{}
	}
	id.acceptedOn = s
	accepted[s][id.channel.client]++
}

func (id *endpoint) uncountAccepted() {
	accepted, s, c := id.manager().accepted, id.acceptedOn, id.channel.client
	switch {
	case accepted[s][c] > 1:
		accepted[s][c]--
	case len(accepted[s]) > 1:
		delete(accepted[s], c)
	default:
		delete(accepted, s)
	}
}

func (m *Manager) unpark(key requestKey) *parkedREQ {
	p := m.parked[key]
	if p != nil {
		p.timer.Stop()
		delete(m.parked, key)
	}
	return p
}

func (m *Manager) retryParked(key requestKey) {
	p := m.unpark(key)
	m.onREQ(p.arrival, p.req)
}

// wakeParked offers a new listener the REQs that wait for its port, oldest first.
func (m *Manager) wakeParked(listener *endpoint) {
	var keys []requestKey
	for key, p := range m.parked {
		if serviceOf(p.req.Service) == listener.holds {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b requestKey) int { return cmp.Compare(m.parked[a].order, m.parked[b].order) })
	for _, key := range keys {
		m.noteEarly(m.parked[key], listener)
		m.retryParked(key)
	}
}

// noteEarly tells the requester, or the listener if that is out of reach, that Linux would have rejected a REQ.
func (m *Manager) noteEarly(p *parkedREQ, listener *endpoint) {
	told := listener
	if c := m.connections[p.req.Local]; c != nil && c.id != nil && c.owner == p.arrival.path.Sender {
		told = c.id
	}
	told.noteRisk(ib.Because(
		"a connection to port %d was requested before pid %d listened there; Linux rejects that at once",
		listener.holds.port, listener.owner().PID).
		Hint("Call rdma_listen before the client is told to connect, or let the client retry.").
		WithID(ib.IDCMEarlyConnect))
}
