package transport

import (
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// Observer watches the transport. [Strict], [Unlucky], the [Explainer] and fault rules are observers.
// Only an observer that asks for them costs a call for each request or completion.
type Observer interface {
	// Watches turns on the methods from Fetched to Hold, for a QP or a CQ.
	// Its answer stands until [Engine.Reconsider].
	Watches(*ib.Owner) bool
	// Fetched shows a send request that has passed its checks and has not started. The observer may fail or delay it.
	Fetched(*QP, *WQE)
	// Retired shows such a request again when it completes or is discarded; on UC and UD, as its last packet leaves.
	Retired(*QP, *WQE)
	// Postpone returns for how long to keep a packet of a write to a region with relaxed ordering from memory.
	Postpone(*QP) time.Duration
	// Storing shows what the QP is about to store in memory.
	Storing(*QP, Store)
	// Hold reports whether the observer has kept a copy of a completion, to deliver it later.
	Hold(*CQ, *ib.Completion) bool

	// Release makes the observer deliver all that it holds of an owner.
	Release(*ib.Owner)

	// Deregistering shows a memory region that its program is about to deregister.
	Deregistering(*Region)
	// Noticed shows something that is no part of healthy traffic.
	Noticed(*QP, Incident)
	// Forget says that an owner has gone, with all its objects.
	Forget(*ib.Owner)
}

// Store is a range of a process's memory that a QP writes.
type Store struct {
	Owner      *ib.Owner
	Start, End uint64
	purpose    purpose
}

// IncidentKind says what has happened to a QP.
type IncidentKind uint8

// The kinds of incident, with the fields that they set.
const (
	// RequestRefused and RetriesExceeded come before the QP fails for WQE. The observer may improve its reason.
	RequestRefused IncidentKind = iota
	RetriesExceeded
	// EndlessAckWait and EndlessRNRWait say that WQE has waited long, with attributes that never give up.
	EndlessAckWait
	EndlessRNRWait
	// MessageDropped is a UC or UD message that came by the path From, and was dropped for Reason.
	MessageDropped
	// MessageUndelivered is a UC or UD Packet of the QP, sent by the path From, that reached no QP.
	MessageUndelivered
	// FalseDuplicate is a first request, Packet, that came by the path From and passes for a duplicate.
	FalseDuplicate
	// PacketOversize is a Packet to or from the QP that exceeds the MTU of its port.
	PacketOversize
	// ReceiveFailed is a receive that failed for Reason, and left its QP working.
	ReceiveFailed
	// StaleKeyUsed is an access to pages that the QP's process has lost, with its Reason.
	StaleKeyUsed
	// QPFailed is a move to ERR or SQE for Reason, with its Severity and the number of requests Flushed.
	QPFailed
	// QPReset is a move to RESET. One also comes before QPDestroyed.
	QPReset
	// QPDestroyed says whether the QP's process has Exited.
	QPDestroyed
	// ConnectionClosed is the end of a responder that a DC target had made. Those are shown as QPs with its number.
	ConnectionClosed
)

// Incident is something that has happened to a QP. Its pointers are valid during the call.
type Incident struct {
	Kind     IncidentKind
	Exited   bool
	WQE      *WQE
	From     *link.Path
	Packet   *roce.Packet
	Reason   ib.Reason
	Severity ib.Severity
	Flushed  int
}

// NopObserver watches nothing. Observers embed it for the methods that they do not need.
type NopObserver struct{}

// Watches implements [Observer].
func (NopObserver) Watches(*ib.Owner) bool { return false }

// Fetched implements [Observer].
func (NopObserver) Fetched(*QP, *WQE) {}

// Retired implements [Observer].
func (NopObserver) Retired(*QP, *WQE) {}

// Postpone implements [Observer].
func (NopObserver) Postpone(*QP) time.Duration { return 0 }

// Storing implements [Observer].
func (NopObserver) Storing(*QP, Store) {}

// Hold implements [Observer].
func (NopObserver) Hold(*CQ, *ib.Completion) bool { return false }

// Release implements [Observer].
func (NopObserver) Release(*ib.Owner) {}

// Deregistering implements [Observer].
func (NopObserver) Deregistering(*Region) {}

// Noticed implements [Observer].
func (NopObserver) Noticed(*QP, Incident) {}

// Forget implements [Observer].
func (NopObserver) Forget(*ib.Owner) {}

// Observers returns an observer that calls each of several, in order. What one asks to see, all are shown.
func Observers(each ...Observer) Observer { return observers(each) }

type observers []Observer

func (all observers) Watches(owner *ib.Owner) bool {
	return slices.ContainsFunc(all, func(o Observer) bool { return o.Watches(owner) })
}

func (all observers) Fetched(qp *QP, w *WQE) {
	for _, o := range all {
		o.Fetched(qp, w)
	}
}

func (all observers) Retired(qp *QP, w *WQE) {
	for _, o := range all {
		o.Retired(qp, w)
	}
}

func (all observers) Postpone(qp *QP) (longest time.Duration) {
	for _, o := range all {
		longest = max(longest, o.Postpone(qp))
	}
	return longest
}

func (all observers) Storing(qp *QP, s Store) {
	for _, o := range all {
		o.Storing(qp, s)
	}
}

func (all observers) Hold(cq *CQ, c *ib.Completion) bool {
	return slices.ContainsFunc(all, func(o Observer) bool { return o.Hold(cq, c) })
}

func (all observers) Release(owner *ib.Owner) {
	for _, o := range all {
		o.Release(owner)
	}
}

func (all observers) Deregistering(r *Region) {
	for _, o := range all {
		o.Deregistering(r)
	}
}

func (all observers) Noticed(qp *QP, incident Incident) {
	for _, o := range all {
		o.Noticed(qp, incident)
	}
}

func (all observers) Forget(owner *ib.Owner) {
	for _, o := range all {
		o.Forget(owner)
	}
}

// Reconsider makes each queue ask the observer again whether it is watched.
func (s *shared) Reconsider() { s.epoch++ }

// interest remembers whether the observer watches a queue.
type interest struct {
	watched bool
	owner   *ib.Owner
	epoch   uint64
}

func (i *interest) refresh(s *shared, owner *ib.Owner) {
	if i.owner != owner || i.epoch != s.epoch {
		i.ask(s, owner)
	}
}

func (i *interest) ask(s *shared, owner *ib.Owner) {
	*i = interest{s.config.Observer.Watches(owner), owner, s.epoch}
}

// watch is the observer as the parts of one QP see it.
type watch struct {
	observer Observer
	qp       *QP
}

func (w watch) fetched(wqe *WQE)         { w.observer.Fetched(w.qp, wqe) }
func (w watch) retired(wqe *WQE)         { w.observer.Retired(w.qp, wqe) }
func (w watch) notice(incident Incident) { w.observer.Noticed(w.qp, incident) }
func (w watch) postpone() time.Duration  { return w.observer.Postpone(w.qp) }

func (w watch) storing(domain *Domain, span memory.Span, p purpose) {
	w.observer.Storing(w.qp, Store{domain.Owner, span.Addr, span.Addr + uint64(len(span.Data)), p})
}
