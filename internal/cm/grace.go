package cm

import (
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/wire/roce"
)

// Some servers, perftest and qperf among them, tell the client to connect and
// only then listen. A real network gives them a head start over the client; here
// the scheduler decides. So a request waits a little for a listener that seems due.
const (
	grace     = 2 * time.Second
	maxParked = 1024
)

type parkedRequest struct {
	arrival *arrival
	request *roce.CMRequest
	timer   *clock.Timer
}

// park holds a request that has found no listener, and reports whether it does.
func (m *Manager) park(a *arrival, req *roce.CMRequest) bool {
	key := requestKey{a.path.Src, req.Local}
	if m.parked[key] != nil {
		return true
	}
	if a.waited || !m.expectsListener(serviceOf(req.Service)) || len(m.parked) >= maxParked {
		return false
	}
	kept := *a
	kept.path, kept.waited = new(*a.path), true
	p := &parkedRequest{&kept, req, m.Clock.NewTimer(func() { m.retryParked(key) })}
	p.timer.Set(grace)
	m.parked[key] = p
	return true
}

// expectsListener reports whether the port still has accepted connections, or an id that has done nothing but bind it.
func (m *Manager) expectsListener(s service) bool {
	return m.accepted[s] > 0 || slices.ContainsFunc(m.bound[s], func(id *endpoint) bool { return id.state == bound })
}

func (m *Manager) unpark(key requestKey) *parkedRequest {
	p := m.parked[key]
	if p != nil {
		p.timer.Stop()
		delete(m.parked, key)
	}
	return p
}

func (m *Manager) retryParked(key requestKey) {
	p := m.unpark(key)
	m.onRequest(p.arrival, p.request)
}

// wakeParked offers a new listener the requests that wait for its port.
func (m *Manager) wakeParked(s service) {
	for key, p := range m.parked {
		if serviceOf(p.request.Service) == s {
			m.retryParked(key)
		}
	}
}

func (m *Manager) countAccepted(s service, change int) {
	if m.accepted[s] += change; m.accepted[s] == 0 {
		delete(m.accepted, s)
	}
}
