package transport

import (
	"fmt"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// protection checks one QP's accesses to registered memory, and holds the type 2 windows that it has bound.
type protection struct {
	keys    *keyTable
	qpn     roce.QPN
	watch   watch
	windows map[*Region]struct{}
}

// purpose is what memory is accessed for.
type purpose uint8

// Those up to windowRange take an lkey.
const (
	sendBuffer purpose = iota
	resultBuffer
	receiveBuffer
	sharedReceiveBuffer
	// auditedBuffer is a look by --strict, which no NIC would take.
	auditedBuffer
	windowRange
	remoteRead
	remoteWrite
	remoteAtomic
	remoteFlush
)

func (p purpose) String() string {
	return [...]string{
		"send buffer", "result buffer", "receive buffer", "receive buffer", "buffer", "window",
		"read", "write", "atomic", "flush",
	}[p]
}

// access is one use of registered memory.
type access struct {
	domain       *Domain
	addr, length uint64
	key          roce.Key
	need         ib.Access
	purpose      purpose
}

func (a *access) remote() bool { return a.purpose > windowRange }

// keyName returns the key as explanations name it.
func (a *access) keyName() string {
	if a.remote() {
		return fmt.Sprintf("rkey %#x", a.key)
	}
	return fmt.Sprintf("lkey %#x", a.key)
}

// denial is a failed check.
type denial struct {
	violation ib.Violation
	reason    ib.Reason
}

// translate checks an access and returns its place in the process.
func (p *protection) translate(a *access) (none memory.Place, _ *denial) {
	r := p.keys.find(a.key)
	switch {
	case r == nil || r.key != a.key || r.WindowType != 0 && (r.parent == nil || !a.remote()):
		return none, &denial{ib.BadKey, p.keys.explain(a, r)}
	case r.Domain != a.domain:
		return none, &denial{ib.BadDomain, explainDomain(a, r)}
	case r.binder != nil && r.binder != p:
		reason := because(ib.IDWrongPD, "rkey %#x is a type 2 window that only QP %#x may use", a.key, r.binder.qpn)
		return none, &denial{ib.BadDomain, reason}
	case r.Access&a.need != a.need:
		reason := because(ib.IDNoAccess, "%s lacks %v, which the %v needs", a.keyName(), a.need&^r.Access, a.purpose)
		return none, &denial{ib.BadRights, reason.Hint("Add the flag where the memory is registered.")}
	case r.Covers(a.addr, a.length):
		addr, pinner := r.Addr+(a.addr-r.Start), r.pinner()
		if pinner.losses != nil {
			p.noticeLosses(a, pinner, addr)
		}
		return memory.Place{Addr: addr, Pages: pinner.Pages}, nil
	case a.addr+a.length < a.addr:
		return none, &denial{ib.BadWrap, explainBounds(a, r)}
	}
	return none, &denial{ib.BadBounds, explainBounds(a, r)}
}

func explainDomain(a *access, r *Region) ib.Reason {
	if r.Domain.Owner != a.domain.Owner {
		return because(ib.IDWrongPD, "%s belongs to another process than %s", a.keyName(), a.domain.Owner.Process()).
			Hint("An SGE takes the sender's lkey, a remote address the peer's rkey.")
	}
	reason := because(ib.IDWrongPD, "%s belongs to another PD than the queue does", a.keyName())
	switch {
	case a.purpose == sharedReceiveBuffer:
		return reason.Hint("Register the memory in the PD of the SRQ.")
	case a.remote():
		return reason.Hint("Register the memory in the PD of the queue that the request arrives at.")
	}
	return reason.Hint("Register the memory in the PD of the QP.")
}

func explainBounds(a *access, r *Region) ib.Reason {
	const remedy = "Check the address and the length against the registration."
	end := r.Start + r.Length
	switch {
	case a.addr < r.Start:
		return because(ib.IDOutOfBounds, "%s covers %#x..%#x, and the %v starts at %#x, %v before it",
			a.keyName(), r.Start, end, a.purpose, a.addr, byteCount(r.Start-a.addr)).Hint(remedy)
	case a.addr > end:
		return because(ib.IDOutOfBounds, "%s covers %#x..%#x, and the %v starts at %#x, %v past it",
			a.keyName(), r.Start, end, a.purpose, a.addr, byteCount(a.addr-end)).Hint(remedy)
	}
	return because(ib.IDOutOfBounds, "%s covers %#x..%#x, and the %v ends %v past it",
		a.keyName(), r.Start, end, a.purpose, byteCount(a.length-(end-a.addr))).Hint(remedy)
}

type byteCount uint64

func (n byteCount) String() string {
	if n == 1 {
		return "1 byte"
	}
	return fmt.Sprintf("%d bytes", uint64(n))
}

// sgList is the scatter or gather list of a work request.
type sgList struct {
	domain  *Domain
	sges    []ib.SGE
	purpose purpose
}

func (l *sgList) need() ib.Access {
	if l.purpose == sendBuffer {
		return 0
	}
	return ib.LocalWrite
}

func lengthOf(sges []ib.SGE) (length uint64) {
	for i := range sges {
		length += uint64(sges[i].Length)
	}
	return length
}

// check checks every entry of a list, whole.
func (p *protection) check(l sgList) *denial {
	for _, sge := range l.sges {
		if sge.Length == 0 {
			continue
		}
		_, denied := p.translate(&access{l.domain, sge.Addr, uint64(sge.Length), sge.Key, l.need(), l.purpose})
		if denied != nil {
			return denied
		}
	}
	return nil
}

// appendSpans appends the spans that pair data with a list's bytes from offset on. On a denial it appends none.
func (p *protection) appendSpans(spans []memory.Span, l sgList, offset uint64, data []byte) ([]memory.Span, *denial) {
	before := len(spans)
	for i := 0; i < len(l.sges) && len(data) > 0; i++ {
		sge := &l.sges[i]
		if offset >= uint64(sge.Length) {
			offset -= uint64(sge.Length)
			continue
		}
		n := min(uint64(len(data)), uint64(sge.Length)-offset)
		place, denied := p.translate(&access{l.domain, sge.Addr + offset, n, sge.Key, l.need(), l.purpose})
		if denied != nil {
			return spans[:before], denied
		}
		spans = place.AppendSpan(spans, 0, data[:n])
		data, offset = data[n:], 0
	}
	return spans, nil
}
