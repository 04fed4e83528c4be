package transport

import (
	"errors"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// storeBatch gathers the payloads that one QP takes from one burst, so that one
// write stores them all. Nothing is acknowledged or completed before that write.
type storeBatch struct {
	domain *Domain
	spans  []memory.Span
	// origins has an entry for each span.
	origins []origin
	// receives wait for the write.
	receives []pendingReceive
	// headers holds the network headers of datagrams until the write.
	headers []byte
}

// origin says whom to fail if a span cannot be stored.
type origin struct {
	// wqe is the read or atomic that the span answers. The other fields are for a request's payload.
	wqe *WQE
	psn roce.PSN
	// receives is how many completions were queued before the span.
	receives int32
	// status is for the next receive to complete; it is Flushed unless the span's message uses one.
	status  ib.Status
	purpose purpose
}

type pendingReceive struct {
	cq *CQ
	ib.Completion
}

// add takes spans, which extend the batch's own. last says that they end a message.
func (b *storeBatch) add(spans []memory.Span, from origin, last bool) {
	if last && len(spans) > len(b.spans) {
		// Programs spin on the end of a buffer. The last word stays whole, as they also keep counters there.
		end := &spans[len(spans)-1]
		word := (end.Addr + uint64(len(end.Data)) - 1) &^ 7
		if word > end.Addr {
			tail := end.Data[word-end.Addr:]
			end.Data = end.Data[:word-end.Addr]
			spans = memory.Place{Addr: word, Pages: end.Pages}.AppendSpan(spans, 0, tail)
		}
		spans[len(spans)-1].Last = true
	}
	b.spans = spans
	for len(b.origins) < len(spans) {
		b.origins = append(b.origins, origin{})
		o := &b.origins[len(b.origins)-1] // filled in place, as [memory.Place.AppendSpan] explains
		o.wqe, o.psn, o.status, o.purpose = from.wqe, from.psn, from.status, from.purpose
		o.receives = int32(len(b.receives))
	}
}

// write stores a QP's spans and forgets them. If that fails, it returns the origin of the first that was not stored.
func (b *storeBatch) write(c *qpContext) (failed origin, err error) {
	if len(b.spans) == 0 {
		return failed, nil
	}
	for i := 0; c.watched && i < len(b.spans); i++ {
		c.watch.storing(b.domain, b.spans[i], b.origins[i].purpose)
	}
	n, err := b.domain.Space.Write(b.spans)
	if err != nil {
		failed = b.origins[n]
	}
	b.spans, b.origins = b.spans[:0], b.origins[:0]
	return failed, err
}

// memoryFailure explains an access that passed its checks and then failed.
func memoryFailure(err error) ib.Reason {
	if errors.Is(err, memory.ErrGone) {
		return because(ib.IDPeerGone, "%v", err)
	}
	return because(ib.IDUnmappedMemory, "its registered memory cannot be reached: %v", err).
		Hint("Keep memory mapped until it has been deregistered.")
}
