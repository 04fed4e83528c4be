package transport

import (
	"time"

	"github.com/rxed-project/rxed/internal/clock"
)

// Moderation holds a completion event back until the CQ has had Count completions since its last event,
// or for Period at most. If either is 0, nothing is held.
type Moderation struct {
	Count  int
	Period time.Duration
}

// moderator is the part of a CQ that delays its events.
type moderator struct {
	Moderation
	// completions counts those since the last event.
	completions int
	// timer is pending while an event is held. It is nil until the CQ is first moderated.
	timer *clock.Timer
}

func (m *moderator) holding() bool { return m.timer != nil && m.timer.Pending() }

func (m *moderator) satisfied() bool { return m.completions >= m.Count || m.Period == 0 }

func (m *moderator) drop() {
	if m.holding() {
		m.timer.Stop()
	}
}

// Moderate changes the CQ's moderation. An event that is being held is raised.
func (cq *CQ) Moderate(moderation Moderation) {
	m := &cq.moderator
	if m.timer == nil {
		m.timer = cq.shared.config.Clock.NewTimer(cq.raise)
	} else if m.holding() {
		cq.raise()
	}
	m.Moderation, m.completions = moderation, 0
}

// Signal raises the event that the ring has called for, as soon as the CQ's moderation allows.
func (cq *CQ) Signal() {
	switch m := &cq.moderator; {
	case m.satisfied():
		cq.raise()
	case !m.holding():
		m.timer.Set(m.Period)
	}
}

func (cq *CQ) raise() {
	cq.moderator.completions = 0
	cq.moderator.drop()
	cq.Notify()
}

// Close drops the event that is being held, if any.
func (cq *CQ) Close() { cq.moderator.drop() }
