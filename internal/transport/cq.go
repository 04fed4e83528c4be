package transport

import (
	"fmt"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/memory"
)

// CQConfig describes a completion queue.
type CQConfig struct {
	Owner *ib.Owner
	Port  *link.Port
	Ring  CompletionRing
	// Notify delivers a completion event.
	Notify func()
	// Overrun is called for the first completion of each series that finds the ring full.
	Overrun func(lost *ib.Completion)
}

// CQ is a completion queue.
type CQ struct {
	CQConfig
	shared *shared
	interest
	// follower is Ring, if that is one.
	follower       Follower
	moderator      moderator
	dirty, overrun bool
}

// NewCQ returns a completion queue.
func (s *shared) NewCQ(config CQConfig) *CQ {
	cq := &CQ{CQConfig: config, shared: s}
	cq.follower, _ = config.Ring.(Follower)
	return cq
}

func (cq *CQ) add(c *ib.Completion) {
	cq.refresh(cq.shared, cq.Owner)
	held := cq.watched && cq.shared.config.Observer.Hold(cq, c)
	if !held {
		cq.Deliver(c)
	}
}

// Deliver adds a completion to the ring, for the next [Engine.Settle] to publish. Observers call it for what they held.
func (cq *CQ) Deliver(c *ib.Completion) {
	if !cq.Ring.Push(c) {
		cq.Port.Counters.CQOverflows++
		if !cq.overrun {
			cq.overrun = true
			// Whoever hears of the overrun must find the entries that did fit.
			if cq.Ring.Publish() || cq.moderator.holding() {
				cq.raise()
			}
			cq.Overrun(c)
		}
		return
	}
	cq.pushed()
}

// addBehind stores a message and adds its completion in one write, and reports whether it could.
// It lets the completion pass no other.
func (cq *CQ) addBehind(spans []memory.Span, c *ib.Completion) bool {
	cq.refresh(cq.shared, cq.Owner)
	if cq.follower == nil || cq.watched || len(cq.shared.unpublished) > 0 || !cq.follower.PushBehind(spans, c) {
		return false
	}
	cq.pushed()
	return true
}

func (cq *CQ) pushed() {
	cq.overrun = false
	cq.moderator.completions++
	if !cq.dirty {
		cq.dirty = true
		cq.shared.unpublished = append(cq.shared.unpublished, cq)
	}
}

func (cq *CQ) publish() {
	cq.dirty = false
	if cq.Ring.Publish() || cq.moderator.holding() {
		cq.Signal()
	}
}

// substitution returns a remark for an explanation, if the program will see another status than the true one.
func (cq *CQ) substitution(c *ib.Completion) string {
	if ring, ok := cq.Ring.(Substituter); ok && ring.Substitute(c) != c.Status {
		return fmt.Sprintf(" (this device reports it as %v)", ring.Substitute(c))
	}
	return ""
}
