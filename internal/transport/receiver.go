package transport

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// refusal is why a responder does not carry a request out.
type refusal struct {
	// nak is 0 if the requester is not to hear of it.
	nak roce.Syndrome
	// status is what a held receive completes with; Success means that the receive is not at fault.
	status ib.Status
	denial
}

// noReceive is the one refusal that is never fatal.
var noReceive = &refusal{}

func refuse(nak roce.Syndrome, status ib.Status, reason ib.Reason) *refusal {
	return &refusal{nak, status, denial{reason: reason}}
}

func invalidRequest(reason ib.Reason) *refusal {
	return refuse(roce.NakInvalidRequest, ib.Success, reason)
}

func accessError(d *denial) *refusal { return &refusal{nak: roce.NakRemoteAccess, denial: *d} }

// receiver takes a responder's receive requests from their ring, one at a time, and fills and completes them.
type receiver struct {
	*qpContext
	// held says that request has been taken and not completed.
	held     bool
	request  ib.ReceiveRequest
	capacity uint64
	// from is the SRQ that it came from, or nil.
	from *SRQ
	// used says that the QP has taken a receive since it was reset.
	used bool
}

// claim makes sure that a receive request is held. srq is nil for the QP's own ring.
func (r *receiver) claim(srq *SRQ) *refusal {
	if r.held {
		return nil
	}
	r.request.SGEs, r.request.Malformed = r.request.SGEs[:0], nil
	if srq != nil {
		r.held = srq.take(&r.request)
	} else {
		r.held = r.Receives.NextReceive(&r.request)
	}
	if !r.held {
		return noReceive
	}
	r.from, r.used, r.capacity = srq, true, lengthOf(r.request.SGEs)
	if r.request.Malformed != nil {
		return refuse(roce.NakRemoteOperation, ib.LocalQPError, r.request.Malformed.WithID(ib.IDBadRequest))
	}
	return nil
}

// scatter queues data to be stored in the held receive. last says that it ends the message.
func (r *receiver) scatter(psn roce.PSN, offset uint32, data []byte, last bool) *refusal {
	into := sgList{r.Domain, r.request.SGEs, receiveBuffer}
	if r.from != nil {
		into.domain, into.purpose = r.from.Domain, sharedReceiveBuffer
	}
	stores := &r.shared.stores
	spans, denied := r.protection.appendSpans(stores.spans, into, uint64(offset), data)
	if denied != nil {
		return &refusal{roce.NakRemoteOperation, ib.LocalProtectionError, *denied}
	}
	stores.add(spans, origin{psn: psn, status: ib.LocalProtectionError, purpose: receiveBuffer}, last)
	return nil
}

// finish queues the held receive's completion for a message's last packet, and returns it for the caller to add to.
func (r *receiver) finish(p *roce.Packet, length uint32) *ib.Completion {
	stores := &r.shared.stores
	stores.receives = append(stores.receives, pendingReceive{})
	pending := &stores.receives[len(stores.receives)-1]
	c := &pending.Completion
	pending.cq = r.release(c)
	c.Opcode, c.Length, c.Solicited = ib.Send, length, p.Solicited
	c.SrcQP, c.SLID, c.SL = r.attr.DestQPN, r.path.DLID, r.path.SL
	c.PathBits, c.VLAN = r.Port.PathBits(r.path.SLID), r.path.VLAN
	switch headers := p.Opcode.Headers(); {
	case headers&roce.IETH != 0:
		c.Opcode, c.Invalidated = ib.SendInvalidate, p.Invalidate
	case headers&roce.ImmDt == 0:
	case p.Opcode.IsWrite():
		c.Opcode, c.Immediate = ib.WriteImmediate, p.Immediate
	default:
		c.Opcode, c.Immediate = ib.SendImmediate, p.Immediate
	}
	return c
}

// release starts the held receive's completion and returns its CQ.
func (r *receiver) release(c *ib.Completion) *CQ {
	r.held = false
	c.ID, c.QPN, c.Receive = r.request.ID, r.QPN, true
	if r.Type == ib.XRCTarget {
		c.SRQ = r.from.Number
		return r.from.CQ
	}
	return r.ReceiveCQ
}

func (r *receiver) complete(cq *CQ, c *ib.Completion) {
	r.Port.Counters.Receives[c.Status]++
	cq.add(c)
}

// commit stores the queued payloads and completes their receives.
// If that fails, it returns the PSN of the packet that could not be stored.
func (r *receiver) commit() (*refusal, roce.PSN) {
	if r.commitAtOnce() {
		return nil, 0
	}
	stores := &r.shared.stores
	at, err := stores.write(r.qpContext)
	receives := stores.receives
	stores.receives = receives[:0]
	for i := range receives {
		c := &receives[i].Completion
		if err != nil && i >= int(at.receives) {
			*c = ib.Completion{ID: c.ID, QPN: c.QPN, SRQ: c.SRQ, Receive: true, Status: at.status}
			at.status = ib.Flushed
		}
		r.complete(receives[i].cq, c)
	}
	if err != nil {
		return refuse(roce.NakRemoteOperation, at.status, memoryFailure(err)), at.psn
	}
	return nil, 0
}

// commitAtOnce tries to commit a lone message with one write for both its payload and its completion.
func (r *receiver) commitAtOnce() bool {
	stores := &r.shared.stores
	if len(stores.receives) != 1 || len(stores.spans) == 0 || r.watched {
		return false
	}
	only := &stores.receives[0]
	if only.cq.Owner != stores.domain.Owner || !only.cq.addBehind(stores.spans, &only.Completion) {
		return false
	}
	r.Port.Counters.Receives[only.Status]++
	stores.spans, stores.origins, stores.receives = stores.spans[:0], stores.origins[:0], stores.receives[:0]
	return true
}

// fail completes the held receive with an error, and says so in words.
func (r *receiver) fail(refused *refusal) ib.Reason {
	reason := within(refused.reason, "receive %s failed with %v", r.nameID(r.request.ID), refused.status)
	c := &ib.Completion{Status: refused.status, Violation: refused.violation}
	cq := r.release(c)
	// An XRC SRQ may have been destroyed, with its CQ, while a target held one of its receives.
	if r.from == nil || !r.from.closed {
		reason.Text += cq.substitution(c)
		r.complete(cq, c)
	}
	return reason
}

// flush completes the held receive as flushed, and then at most limit of the QP's own ring. It counts both.
func (r *receiver) flush(limit int) (flushed int) {
	if r.held {
		r.fail(&refusal{status: ib.Flushed})
		flushed, limit = 1, limit+1
	}
	c := &r.shared.completion
	for ; r.Receives != nil && flushed < limit; flushed++ {
		if refused := r.claim(nil); refused == noReceive {
			break
		}
		*c = ib.Completion{Status: ib.Flushed}
		r.complete(r.release(c), c)
	}
	return flushed
}
