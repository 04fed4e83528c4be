package transport

import (
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/fifo"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// Most mistakes show in a program's first sends, so those are held the longest.
	earlySends = 8
	earlyHold  = 40 * time.Millisecond
	usualHold  = 200 * time.Microsecond
	// summedBytes is how much of each end of a long SGE goes into its checksum.
	summedBytes = 256 << 10
)

// Strict is the observer that looks for code that passes by luck, in the processes of strict runs.
// It holds back the completions of their sends, and all that follow them on any of their CQs,
// so that a program that touches a buffer too early is caught in the act.
type Strict struct {
	NopObserver
	clock  *clock.Clock
	report ib.Reporter
	audits map[*ib.Owner]*audit
	// scratch holds a buffer while its checksum is taken.
	scratch []byte
}

// audit is what Strict keeps for one process.
type audit struct {
	// outstanding holds the buffers of the unfinished requests, and held those of the finished ones.
	outstanding map[*WQE]*postedBuffer
	held        fifo.Queue[held]
	// uses counts the SGEs of both by their keys.
	uses             map[roce.Key]int
	timer            *clock.Timer
	posted, finished int
}

// held is a buffer to check when it is due, or a completion that waits behind one.
type held struct {
	due        clock.Time
	buffer     *postedBuffer
	cq         *CQ
	completion ib.Completion
}

// postedBuffer is the buffer of a send request as it was posted.
type postedBuffer struct {
	qp      *QP
	request string
	call    *ib.Stack
	// place orders the buffers of a process.
	place int
	sges  []ib.SGE
	sum   uint32
	// result says that the device fills the buffer, which so need only stay mapped.
	result bool
}

// NewStrict returns the observer of --strict.
func NewStrict(c *clock.Clock, report ib.Reporter) *Strict {
	return &Strict{clock: c, report: report, audits: map[*ib.Owner]*audit{}}
}

// WatchesRequests implements [Observer].
func (*Strict) WatchesRequests(owner *ib.Owner) bool { return owner.Strict() }

// HoldsCompletions implements [Observer].
func (*Strict) HoldsCompletions(owner *ib.Owner) bool { return owner.Strict() }

func (s *Strict) tell(qp *QP, reason ib.Reason) {
	s.report(findingAbout(qp, ib.SeverityStrict, reason))
}

// Fetched implements [Observer].
func (s *Strict) Fetched(qp *QP, w *WQE) {
	if !qp.Owner.Strict() || w.Failed() {
		return
	}
	if n := qp.Unsignalled(); n == qp.Capacities.SendDepth {
		s.tell(qp, ib.Because("%s follows %d unsignalled requests, the whole depth of the send queue; "+
			"a NIC frees their slots only when a later completion is polled", qp.name(w), n).
			Hint("Signal a request, and poll its completion, before the queue fills.").At(w.call))
	}
	if len(w.SGEs) == 0 {
		return
	}
	b := &postedBuffer{qp: qp, request: qp.name(w), call: w.call, sges: slices.Clone(w.SGEs), result: w.fetchesData()}
	sum, err := s.checksum(b)
	if err != nil {
		return // the request will fail
	}
	a := s.auditOf(qp.Owner)
	a.posted++
	b.sum, b.place, a.outstanding[w] = sum, a.posted, b
	a.count(b, +1)
}

func (s *Strict) auditOf(owner *ib.Owner) *audit {
	a := s.audits[owner]
	if a == nil {
		a = &audit{outstanding: map[*WQE]*postedBuffer{}, uses: map[roce.Key]int{}}
		a.timer = s.clock.NewTimer(func() { s.release(a, s.clock.Now()) })
		s.audits[owner] = a
	}
	return a
}

func (a *audit) count(b *postedBuffer, change int) {
	for _, sge := range b.sges {
		if sge.Length > 0 {
			a.uses[sge.Key] += change
		}
		if a.uses[sge.Key] == 0 {
			delete(a.uses, sge.Key)
		}
	}
}

// Retired implements [Observer].
func (s *Strict) Retired(qp *QP, w *WQE) {
	a := s.audits[qp.Owner]
	if a == nil || a.outstanding[w] == nil {
		return
	}
	b := a.outstanding[w]
	delete(a.outstanding, w)
	if w.Failed() {
		a.count(b, -1)
		return
	}
	a.finished++
	delay := usualHold
	if a.finished <= earlySends {
		delay = earlyHold
	}
	if a.held.Len() == 0 {
		a.timer.Set(delay)
	}
	a.held.Push(held{due: s.clock.Now().Add(delay), buffer: b})
}

// Hold implements [Observer].
func (s *Strict) Hold(cq *CQ, c *ib.Completion) bool {
	a := s.audits[cq.Owner]
	if a == nil || a.held.Len() == 0 {
		return false
	}
	a.held.Push(held{cq: cq, completion: *c})
	return true
}

// Release implements [Observer]. The buffers go unchecked, since the program may be done with them.
func (s *Strict) Release(owner *ib.Owner) {
	if a := s.audits[owner]; a != nil {
		s.release(a, clock.Never)
	}
}

// release lets go, in order, of what is due by a time.
func (s *Strict) release(a *audit, by clock.Time) {
	for a.held.Len() > 0 && a.held.At(0).due <= by {
		h := a.held.Pop()
		if h.buffer == nil {
			h.cq.Deliver(&h.completion)
			continue
		}
		a.count(h.buffer, -1)
		if by != clock.Never {
			s.verify(h.buffer)
		}
	}
	if a.held.Len() > 0 {
		a.timer.Set(a.held.At(0).due.Sub(s.clock.Now()))
	}
}

func (s *Strict) verify(b *postedBuffer) {
	sum, err := s.checksum(b)
	switch {
	case errors.Is(err, memory.ErrGone) || errors.Is(err, errDeregistered):
	case err != nil:
		s.tell(b.qp, ib.Because("the buffer of %s was unmapped before its completion", b.request).
			Hint("Free a buffer only after polling the completion.").At(b.call))
	case sum != b.sum && !b.result:
		s.tell(b.qp, ib.Because("the send buffer of %s, at %#x, changed between the post and its completion",
			b.request, b.sges[0].Addr).Hint("Leave a buffer alone until its completion is polled, or send it inline.").
			At(b.call))
	}
}

var errDeregistered = errors.New("the memory was deregistered")

func (s *Strict) checksum(b *postedBuffer) (sum uint32, err error) {
	domain := b.qp.Domain
	for _, sge := range b.sges {
		length := uint64(sge.Length)
		if length == 0 {
			continue
		}
		look := access{domain: domain, key: sge.Key, addr: sge.Addr, length: length, purpose: auditedBuffer}
		addr, denied := b.qp.protection.translate(&look)
		if denied != nil {
			return 0, errDeregistered
		}
		front := min(length, summedBytes)
		back := min(length-front, summedBytes)
		s.scratch = slices.Grow(s.scratch[:0], int(front+back))[:front+back]
		ends := []memory.Span{{Addr: addr, Data: s.scratch[:front]}, {Addr: addr + length - back, Data: s.scratch[front:]}}
		if _, err := domain.Space.Read(ends); err != nil {
			return 0, err
		}
		sum = crc32.Update(sum, crc32.IEEETable, s.scratch)
	}
	return sum, nil
}

// Deregistering implements [Observer]. It names the oldest request that uses the region and cannot have been polled.
func (s *Strict) Deregistering(r *Region) {
	a := s.audits[r.Domain.Owner]
	if a == nil || a.uses[r.key] == 0 {
		return
	}
	var oldest *postedBuffer
	consider := func(b *postedBuffer) {
		uses := b != nil && slices.ContainsFunc(b.sges, func(sge ib.SGE) bool { return sge.Key == r.key && sge.Length > 0 })
		if uses && (oldest == nil || b.place < oldest.place) {
			oldest = b
		}
	}
	for i := range a.held.Len() {
		consider(a.held.At(i).buffer)
	}
	for _, b := range a.outstanding {
		consider(b)
	}
	s.tell(oldest.qp, ib.Because("the MR with lkey %#x was deregistered while %s was outstanding", r.key, oldest.request).
		Hint("Poll the completion first.").At(r.Domain.Owner.Call))
}

// Forget implements [Observer].
func (s *Strict) Forget(owner *ib.Owner) {
	if a := s.audits[owner]; a != nil {
		a.timer.Stop()
		delete(s.audits, owner)
	}
}
