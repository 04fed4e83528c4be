package transport

import (
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

const (
	// Most mistakes show in a program's first sends, so those are held the longest.
	earlySends = 8
	earlyHold  = 40 * time.Millisecond
	usualHold  = 200 * time.Microsecond
	// sealedBytes is how much of each end of a long SGE is fingerprinted.
	sealedBytes = 256 << 10
)

// audit watches a process under --strict. It holds back the completions of its
// sends, and all that follow them on any of its CQs, so that a program that
// touches a buffer too early is caught in the act.
type audit struct {
	engine *Engine
	owner  *ib.Owner
	held   fifo[held]
	timer  *clock.Timer
	sends  int
}

// held is a completion, or a send buffer to check.
type held struct {
	due        clock.Time
	seal       *seal
	cq         *CQ
	completion ib.Completion
}

// seal is the fingerprint of a send buffer as it was posted.
type seal struct {
	qp   *QP
	name string
	sges []ib.SGE
	sum  uint32
	// result says that the device fills the buffer, which so need only stay mapped.
	result bool
}

func (e *Engine) auditOf(owner *ib.Owner) *audit {
	a := e.audits[owner]
	if a == nil {
		a = &audit{engine: e, owner: owner}
		a.timer = e.clock.NewTimer(func() { a.release(e.clock.Now()) })
		e.audits[owner] = a
	}
	return a
}

// Forget drops what the engine keeps for a process whose queues are all closed.
func (e *Engine) Forget(owner *ib.Owner) {
	if a := e.audits[owner]; a != nil {
		a.timer.Stop()
		delete(e.audits, owner)
	}
}

// Unsignalled returns how many requests have been taken since the last signalled one.
func (qp *QP) Unsignalled() uint32 { return qp.requester.unsignalled }

// auditPost looks at a request as it is taken from the ring.
func (qp *QP) auditPost(w *work) {
	r := &qp.requester
	if r.unsignalled == qp.Capacities.SendDepth {
		qp.tell(ib.SeverityStrict, ib.Because("%s follows %d unsignalled requests, the whole depth of the send queue; a NIC frees their slots only when a later completion is polled",
			qp.name(w), r.unsignalled).Hint("Signal a request, and poll its completion, before the queue fills."))
	}
	if len(w.SGEs) > 0 {
		s := &seal{qp: qp, name: qp.name(w), sges: slices.Clone(w.SGEs), result: w.fetchesData()}
		var err error
		if s.sum, err = s.fingerprint(); err == nil {
			w.seal = s
		}
	}
}

var errDeregistered = errors.New("the memory was deregistered")

func (s *seal) fingerprint() (sum uint32, err error) {
	qp := s.qp
	e := qp.engine
	for _, sge := range s.sges {
		length := uint64(sge.Length)
		if length == 0 {
			continue
		}
		addr, denied := qp.locate(&use{domain: qp.Domain, key: sge.Key, addr: sge.Addr, length: length})
		if denied != nil {
			return 0, errDeregistered
		}
		front := min(length, sealedBytes)
		back := min(length-front, sealedBytes)
		e.sealed = slices.Grow(e.sealed[:0], int(front+back))[:front+back]
		ends := []memory.Span{{Addr: addr, Data: e.sealed[:front]}, {Addr: addr + length - back, Data: e.sealed[front:]}}
		if _, err := qp.Domain.Space.Read(ends); err != nil {
			return 0, err
		}
		sum = crc32.Update(sum, crc32.IEEETable, e.sealed)
	}
	return sum, nil
}

func (s *seal) verify() {
	switch sum, err := s.fingerprint(); {
	case errors.Is(err, memory.ErrGone) || errors.Is(err, errDeregistered):
	case err != nil:
		s.qp.tell(ib.SeverityStrict, ib.Because("the buffer of %s was unmapped before its completion", s.name).
			Hint("Free a buffer only after polling the completion."))
	case sum != s.sum && !s.result:
		s.qp.tell(ib.SeverityStrict, ib.Because("the send buffer of %s, at %#x, changed between the post and its completion", s.name, s.sges[0].Addr).
			Hint("Leave a buffer alone until its completion is polled, or send it inline."))
	}
}

func (a *audit) holdSeal(s *seal) {
	delay := usualHold
	if a.sends++; a.sends <= earlySends {
		delay = earlyHold
	}
	if a.held.len() == 0 {
		a.timer.Set(delay)
	}
	a.held.push(held{due: a.engine.clock.Now().Add(delay), seal: s})
}

func (a *audit) holdCompletion(cq *CQ, c *ib.Completion) {
	if a.held.len() == 0 {
		cq.push(c)
		return
	}
	a.held.push(held{cq: cq, completion: *c})
}

// release lets go, in order, of what is due by a time.
func (a *audit) release(by clock.Time) {
	for a.held.len() > 0 && a.held.at(0).due <= by {
		if h := a.held.pop(); h.seal == nil {
			h.cq.push(&h.completion)
		} else if by != clock.Never {
			h.seal.verify()
		}
	}
	if a.held.len() > 0 {
		a.timer.Set(a.held.at(0).due.Sub(a.engine.clock.Now()))
	}
}

// InUse names a send request that uses a region and whose completion cannot have been polled.
// Only under --strict are requests still known that have finished on the wire.
func (e *Engine) InUse(r *Region) (qp *QP, request string) {
	uses := func(sges []ib.SGE) bool {
		return slices.ContainsFunc(sges, func(sge ib.SGE) bool { return sge.Key == r.key && sge.Length > 0 })
	}
	if a := e.audits[r.Domain.Owner]; a != nil {
		for i := range a.held.len() {
			if s := a.held.at(i).seal; s != nil && uses(s.sges) {
				return s.qp, s.name
			}
		}
	}
	for _, qp := range e.qps {
		for w := qp.requester.head; w != nil && qp.Domain == r.Domain; w = w.following {
			if uses(w.SGEs) {
				return qp, qp.name(w)
			}
		}
	}
	return nil, ""
}
