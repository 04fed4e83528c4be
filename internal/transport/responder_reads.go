package transport

import (
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// The fields of a flush's FETH.
const (
	placementGlobal     = 1
	placementPersistent = 2
	// selectWholeRegion is the selectivity that ignores the range.
	selectWholeRegion = 1
)

// takeReadOrAtomic carries out a request that needs a response of its own: a read, an atomic or a flush.
func (r *responder) takeReadOrAtomic(p *roce.Packet, domain *Domain) *refusal {
	operation := p.Opcode.Operation()
	response := reply{psn: p.PSN, msn: r.msn + 1}
	refused := r.replies.checkDepth(operation)
	switch {
	case refused != nil:
	case operation == roce.ReadRequest:
		r.Port.Counters.Reads++
		response.source, refused = r.checkRead(p, domain)
	case operation == roce.Flush:
		refused = r.checkFlush(p, domain)
	case operation == roce.AtomicWrite:
		refused = r.writeAtomically(p, domain)
	default:
		r.Port.Counters.Atomics++
		response.atomic = true
		response.original, refused = r.runAtomic(p, domain)
	}
	if refused == nil && r.attr.State != ib.Error {
		r.replies.add(response)
	}
	return refused
}

func (r *responder) checkRead(p *roce.Packet, domain *Domain) (access, *refusal) {
	source := access{domain, p.VA, uint64(p.Length), p.RKey, ib.RemoteRead, remoteRead}
	if refused := r.permit(ib.RemoteRead); refused != nil || p.Length == 0 {
		return source, refused
	}
	if p.Length > r.MaxMessage {
		return source, invalidRequest(r.tooLong(uint64(p.Length)))
	}
	if _, denied := r.protection.translate(&source); denied != nil {
		return source, accessError(denied)
	}
	return source, nil
}

// checkFlush has nothing to do beyond its checks: every earlier write is stored before any reply is sent.
func (r *responder) checkFlush(p *roce.Packet, domain *Domain) *refusal {
	var need ib.Access
	if p.Placement&placementGlobal != 0 {
		need |= ib.FlushGlobal
	}
	if p.Placement&placementPersistent != 0 {
		need |= ib.FlushPersistent
	}
	if need == 0 {
		return invalidRequest(because(ib.IDBadRequest, "a flush names no placement type"))
	}
	if refused := r.permit(need); refused != nil {
		return refused
	}
	_, denied := r.protection.translate(&access{domain, p.VA, uint64(p.Length), p.RKey, need, remoteFlush})
	if denied == nil {
		return nil
	}
	outOfRange := denied.violation == ib.BadBounds || denied.violation == ib.BadWrap
	if outOfRange && p.Selectivity == selectWholeRegion {
		return nil
	}
	return accessError(denied)
}

// translateWord checks the eight bytes of an atomic operation.
func (r *responder) translateWord(p *roce.Packet, domain *Domain, need ib.Access) (none memory.Place, _ *refusal) {
	if refused := r.permit(need); refused != nil {
		return none, refused
	}
	place, denied := r.protection.translate(&access{domain, p.VA, atomicSize, p.RKey, need, remoteAtomic})
	switch {
	case denied != nil:
		return none, accessError(denied)
	case p.VA%atomicSize != 0:
		return none, invalidRequest(because(ib.IDMisaligned, "the atomic's address %#x is misaligned", p.VA).
			Hint("Use an address that is a multiple of 8."))
	}
	return place, nil
}

func (r *responder) writeAtomically(p *roce.Packet, domain *Domain) *refusal {
	if len(p.Payload) != atomicSize {
		return invalidRequest(because(ib.IDBadPacket, "an atomic write carries %d bytes instead of 8", len(p.Payload)))
	}
	place, refused := r.translateWord(p, domain, ib.RemoteWrite)
	if refused != nil {
		return refused
	}
	stores, span := &r.shared.stores, place.Span(0, p.Payload)
	stores.add(append(stores.spans, span), origin{psn: p.PSN, status: ib.Flushed, purpose: remoteWrite}, true)
	return r.commit()
}

// runAtomic is atomic among all QPs of the daemon, because one loop runs them.
// On a pinned page it is atomic against the processor too.
func (r *responder) runAtomic(p *roce.Packet, domain *Domain) (original uint64, refused *refusal) {
	place, refused := r.translateWord(p, domain, ib.RemoteAtomic)
	if refused == nil {
		refused = r.commit()
	}
	if refused != nil || r.attr.State == ib.Error {
		return 0, refused
	}
	word, span := r.shared.word[:], r.shared.wordSpan[:]
	span[0] = place.Span(0, word)
	span[0].Last = true
	_, err := domain.Space.Read(span)
	original = binary.NativeEndian.Uint64(word)
	if value := atomicValue(p, original); err == nil && value != original {
		binary.NativeEndian.PutUint64(word, value)
		if r.watched {
			r.watch.storing(domain, span[0], remoteAtomic)
		}
		if pinned := place.Pages.View(place.Addr, atomicSize); pinned != nil && place.Addr%atomicSize == 0 {
			original = runOnProcessor(p, abi.At[atomic.Uint64](pinned, 0))
		} else {
			_, err = domain.Space.Write(span)
		}
	}
	if err != nil {
		return 0, refuse(roce.NakRemoteOperation, ib.Success, memoryFailure(err))
	}
	r.results.keep(atomicResult{p.PSN, original}, int(r.attr.MaxDestReads))
	return original, nil
}

// atomicValue returns what an atomic operation leaves in a word.
func atomicValue(p *roce.Packet, original uint64) uint64 {
	switch {
	case p.Opcode.Operation() == roce.FetchAdd:
		return original + p.SwapAdd
	case original == p.Compare:
		return p.SwapAdd
	}
	return original
}

// runOnProcessor carries out an atomic operation on a word that the client's threads may be changing.
func runOnProcessor(p *roce.Packet, word *atomic.Uint64) (original uint64) {
	if p.Opcode.Operation() == roce.FetchAdd {
		return word.Add(p.SwapAdd) - p.SwapAdd
	}
	// Go does not say what a failed swap found. A client can make this go round only by winning a race each time.
	for !word.CompareAndSwap(p.Compare, p.SwapAdd) {
		if found := word.Load(); found != p.Compare {
			return found
		}
	}
	return p.Compare
}

// takeDuplicate answers a request that has been carried out, without changing memory again.
func (r *responder) takeDuplicate(p *roce.Packet) {
	response := reply{psn: p.PSN, msn: r.msn, repeated: true}
	switch p.Opcode.Operation() {
	case roce.ReadRequest:
		domain, _, refused := r.resources(p)
		if refused == nil {
			response.source, refused = r.checkRead(p, domain)
		}
		if refused != nil || r.expected.Sub(p.PSN) < r.packetsIn(p.Length) {
			return
		}
	case roce.CompareSwap, roce.FetchAdd:
		response.original, response.atomic = r.results.find(p.PSN)
		if !response.atomic {
			return
		}
	case roce.Flush, roce.AtomicWrite:
	default:
		r.replies.ackDue = true
		return
	}
	r.replies.repeat(response)
}

// atomicResults keeps the outcomes of the latest atomics, so that a duplicate is not carried out twice.
type atomicResults struct {
	kept   []atomicResult
	oldest int
}

type atomicResult struct {
	psn      roce.PSN
	original uint64
}

func (a *atomicResults) keep(result atomicResult, depth int) {
	if len(a.kept) < depth {
		a.kept = append(a.kept, result)
		return
	}
	a.kept[a.oldest] = result
	a.oldest = (a.oldest + 1) % len(a.kept)
}

func (a *atomicResults) find(psn roce.PSN) (original uint64, found bool) {
	i := slices.IndexFunc(a.kept, func(kept atomicResult) bool { return kept.psn == psn })
	if i < 0 {
		return 0, false
	}
	return a.kept[i].original, true
}
