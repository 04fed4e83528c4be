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
	// reads holds the latest reads and atomics of each QP, while they are outstanding or held.
	reads map[*QP][]*postedBuffer
	// stores holds the latest stores into the process's memory, oldest first.
	stores []recordedStore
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
	// place orders the buffers of a process.
	place int
	sges  []ib.SGE
	sum   uint32
	// result says that the device fills the buffer, for this request or for a read before it. It need only stay mapped.
	result bool
	call   *ib.Stack
	// ranges are the process's addresses of the SGEs, and source is what a read reads.
	ranges []addressRange
	source remoteRange
	// fenced says that a fence has followed the request.
	fenced bool
}

// NewStrict returns the observer of --strict.
func NewStrict(c *clock.Clock, report ib.Reporter) *Strict {
	return &Strict{clock: c, report: report, audits: map[*ib.Owner]*audit{}}
}

// Watches implements [Observer].
func (*Strict) Watches(owner *ib.Owner) bool { return owner.Strict() }

func (s *Strict) tell(qp *QP, reason ib.Reason) {
	s.report(findingAbout(qp, ib.SeverityStrict, reason))
}

// Fetched implements [Observer].
func (s *Strict) Fetched(qp *QP, w *WQE) {
	if !qp.Owner.Strict() || w.Failed() {
		return
	}
	if n := qp.Unsignalled(); n == qp.Capacities.SendDepth {
		s.tell(qp,
			because(ib.IDNeverSignalled, "%s follows %d unsignalled requests, the whole depth of the send queue; "+
				"a NIC frees their slots only when a later completion is polled", qp.name(w), n).
				Hint("Signal a request, and poll its completion, before the queue fills.").At(w.call))
	}
	a := s.auditOf(qp.Owner)
	b := &postedBuffer{qp: qp, request: qp.name(w), sges: slices.Clone(w.SGEs), result: w.fetchesData(), call: w.call}
	sum, err := s.checksum(b)
	if err != nil {
		return // the request will fail
	}
	s.checkFence(a, b, w)
	if len(w.SGEs) == 0 {
		return
	}
	a.posted++
	b.sum, b.place, a.outstanding[w] = sum, a.posted, b
	a.count(b, +1)
}

func (s *Strict) auditOf(owner *ib.Owner) *audit {
	a := s.audits[owner]
	if a == nil {
		a = &audit{outstanding: map[*WQE]*postedBuffer{}, uses: map[roce.Key]int{}, reads: map[*QP][]*postedBuffer{}}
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

// drop forgets a buffer whose completion the program may now poll.
func (a *audit) drop(b *postedBuffer) {
	a.count(b, -1)
	a.reads[b.qp] = slices.DeleteFunc(a.reads[b.qp], func(read *postedBuffer) bool { return read == b })
	if len(a.reads[b.qp]) == 0 {
		delete(a.reads, b.qp)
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
		a.drop(b)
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
		a.drop(h.buffer)
		if by != clock.Never {
			s.verify(a, h.buffer)
		}
	}
	if a.held.Len() > 0 {
		a.timer.Set(a.held.At(0).due.Sub(s.clock.Now()))
	}
}

func (s *Strict) verify(a *audit, b *postedBuffer) {
	sum, err := s.checksum(b)
	switch {
	case errors.Is(err, memory.ErrGone) || errors.Is(err, errDeregistered):
	case err != nil:
		s.tellOf(b, because(ib.IDBufferUnmapped, "the buffer of %s was unmapped before its completion", b.request).
			Hint("Free a buffer only after polling the completion."))
	case sum != b.sum && !b.result:
		s.tellOf(b, a.explainChange(b))
	}
}

func (s *Strict) tellOf(b *postedBuffer, reason ib.Reason) {
	s.tell(b.qp, reason.At(b.call))
}

var errDeregistered = errors.New("the memory was deregistered")

// checksum also notes where the buffer lies.
func (s *Strict) checksum(b *postedBuffer) (sum uint32, err error) {
	domain := b.qp.Domain
	b.ranges = b.ranges[:0]
	for _, sge := range b.sges {
		length := uint64(sge.Length)
		if length == 0 {
			continue
		}
		look := access{domain: domain, key: sge.Key, addr: sge.Addr, length: length, purpose: auditedBuffer}
		place, denied := b.qp.protection.translate(&look)
		if denied != nil {
			return 0, errDeregistered
		}
		b.ranges = append(b.ranges, addressRange{place.Addr, place.Addr + length})
		front := min(length, summedBytes)
		back := min(length-front, summedBytes)
		s.scratch = slices.Grow(s.scratch[:0], int(front+back))[:front+back]
		ends := []memory.Span{place.Span(0, s.scratch[:front]), place.Span(length-back, s.scratch[front:])}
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
		uses := b != nil &&
			slices.ContainsFunc(b.sges, func(sge ib.SGE) bool { return sge.Key == r.key && sge.Length > 0 })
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
	reason := because(ib.IDEarlyDereg, "the MR with lkey %#x was deregistered while %s was outstanding", r.key,
		oldest.request).
		Hint("Poll the completion first.")
	s.tell(oldest.qp, reason.At(r.Domain.Owner.Call))
}

// Forget implements [Observer].
func (s *Strict) Forget(owner *ib.Owner) {
	if a := s.audits[owner]; a != nil {
		a.timer.Stop()
		delete(s.audits, owner)
	}
}
