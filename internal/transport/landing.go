package transport

import (
	"errors"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// landing gathers the payloads that one QP takes from one burst, so that one
// write stores them all. Nothing is acknowledged or completed before that write.
type landing struct {
	space memory.Space
	spans []memory.Span
	// origins has an entry for each span.
	origins  []origin
	receives []landedReceive
}

// origin says whom to fail if a span cannot be stored.
type origin struct {
	// work is the read or atomic that the span answers, or nil for a request's payload.
	work *work
	psn  roce.PSN
	// receives is how many completions were queued before the span.
	receives int32
	// status is for the next receive to complete; it is Flushed unless the span's message uses one.
	status ib.Status
}

type landedReceive struct {
	cq *CQ
	ib.Completion
}

// adopt takes spans, which extend the landing's own. last says that they end a message.
func (l *landing) adopt(spans []memory.Span, from origin, last bool) {
	if last && len(spans) > len(l.spans) {
		// Programs spin on the end of a buffer. The last word stays whole, as they also keep counters there.
		end := &spans[len(spans)-1]
		word := (end.Addr + uint64(len(end.Data)) - 1) &^ 7
		if word > end.Addr {
			tail := end.Data[word-end.Addr:]
			end.Data = end.Data[:word-end.Addr]
			spans = append(spans, memory.Span{Addr: word, Data: tail})
		}
		spans[len(spans)-1].Last = true
	}
	from.receives = int32(len(l.receives))
	for l.spans = spans; len(l.origins) < len(spans); {
		l.origins = append(l.origins, from)
	}
}

// land stores what has been gathered and queues its completions. It returns false if that failed the QP.
func (qp *QP) land() bool {
	l := &qp.engine.landing
	var failed origin
	var err error
	if len(l.spans) > 0 {
		var n int
		if n, err = l.space.Write(l.spans); err != nil {
			failed = l.origins[n]
		}
	}
	receives := l.receives
	l.spans, l.origins, l.receives = l.spans[:0], l.origins[:0], l.receives[:0]
	if err != nil {
		qp.landingFailed(failed, receives, err)
		return false
	}
	for i := range receives {
		qp.completeReceive(receives[i].cq, &receives[i].Completion)
	}
	return true
}

func (qp *QP) landingFailed(at origin, receives []landedReceive, err error) {
	cause := memoryFailure(err)
	status := at.status
	for i := range receives {
		if c := &receives[i].Completion; i >= int(at.receives) {
			*c = ib.Completion{ID: c.ID, QPN: c.QPN, SRQ: c.SRQ, Receive: true, Status: status}
			status = ib.Flushed
		}
		qp.completeReceive(receives[i].cq, &receives[i].Completion)
	}
	if at.work != nil {
		at.work.fail(ib.LocalProtectionError, ib.NoViolation, cause)
		qp.retire()
		return
	}
	qp.responder.expected = at.psn
	qp.reject(&refusal{nak: roce.NakRemoteOperation, status: status, reason: cause}, nil)
}

// memoryFailure explains an access that passed its checks and then failed.
func memoryFailure(err error) ib.Reason {
	if errors.Is(err, memory.ErrGone) {
		return ib.Because("%v", err)
	}
	return ib.Because("its registered memory cannot be reached: %v", err).
		Hint("Keep memory mapped until it has been deregistered.")
}
