package transport

import (
	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
)

const atomicSize = 8

// WQE is a send request between its ring and its completion.
type WQE struct {
	ib.SendRequest
	wqeState
}

// wqeState is what the transport knows of a request.
type wqeState struct {
	following *WQE
	// first and end bound its PSNs. A request that sends nothing has none.
	first, end sequence
	length     uint32
	started    bool
	// watched says that the observer has been shown it.
	watched bool
	// notBefore is the earliest time at which it may start.
	notBefore clock.Time

	status    ib.Status
	violation ib.Violation
	reason    *ib.Reason
	// call posted it, under --strict.
	call *ib.Stack
}

// Fail makes the request complete with an error in its turn. The first error stands.
func (w *WQE) Fail(status ib.Status, reason ib.Reason) { w.deny(status, &denial{reason: reason}) }

func (w *WQE) deny(status ib.Status, d *denial) {
	if w.status == ib.Success {
		w.status, w.violation, w.reason = status, d.violation, &d.reason
	}
}

// Blame changes the kind of a failed request's reason, if it is of the kind was.
func (w *WQE) Blame(was, id ib.FindingID) {
	if w.reason.ID == was {
		w.reason = new(w.reason.WithID(id))
	}
}

// Failed reports whether the request will complete, or has completed, with an error.
func (w *WQE) Failed() bool { return w.status != ib.Success }

func (w *WQE) local() bool {
	return w.Opcode == ib.BindWindow || w.Opcode == ib.LocalInvalidate || w.Opcode == ib.Nop
}

func (w *WQE) atomic() bool { return w.Opcode == ib.CompareSwap || w.Opcode == ib.FetchAdd }

// fetchesData reports whether the response fills the request's buffer.
func (w *WQE) fetchesData() bool { return w.Opcode == ib.Read || w.atomic() }

// awaitsResponse reports whether a plain acknowledgement cannot finish the request.
func (w *WQE) awaitsResponse() bool {
	return w.fetchesData() || w.Opcode == ib.Flush || w.Opcode == ib.AtomicWrite
}

func (w *WQE) finished(acked sequence) bool { return w.started && w.end <= acked && !w.Failed() }

// wqePool keeps the storage of finished requests for later ones.
type wqePool struct{ free *WQE }

// fetch takes a request from a ring, or returns nil.
func (p *wqePool) fetch(ring SendQueue) *WQE {
	if p.free == nil {
		p.free = new(WQE)
	}
	w := p.free
	if !ring.NextSend(&w.SendRequest) {
		return nil
	}
	p.free, w.following = w.following, nil
	return w
}

func (p *wqePool) put(w *WQE) {
	w.Clear()
	w.wqeState = wqeState{}
	w.following, p.free = p.free, w
}
