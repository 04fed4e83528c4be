package cm

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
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

// expectsListener reports whether an id has done nothing but bind the port, or a server is about to listen there again.
func (m *Manager) expectsListener(s service) bool {
	return m.relistening[s] > 0 || slices.ContainsFunc(m.bound[s], func(id *endpoint) bool { return id.state == bound })
}

// willListenAgain recognises perftest, which closes its listener after the control connection and opens another for the
// data. Nothing but its name tells it from a server that has stopped accepting, whose clients must be rejected at once.
func willListenAgain(command string) bool {
	return strings.HasPrefix(command, "ib_") &&
		(strings.HasSuffix(command, "_bw") || strings.HasSuffix(command, "_lat"))
}

// expectRelisten keeps REQs for a listener's port waiting for as long as this id, which it accepted, exists.
func (id *endpoint) expectRelisten(s service) {
	if willListenAgain(id.owner().Command) {
		id.relistensOn = s
		id.manager().relistening[s]++
	}
}

func (id *endpoint) forgetRelisten() {
	counts, s := id.manager().relistening, id.relistensOn
	counts[s]--
	if counts[s] <= 0 {
		delete(counts, s)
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
func (m *Manager) wakeParked(s service) {
	var keys []requestKey
	for key, p := range m.parked {
		if serviceOf(p.req.Service) == s {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b requestKey) int { return cmp.Compare(m.parked[a].order, m.parked[b].order) })
	for _, key := range keys {
		m.retryParked(key)
	}
}
