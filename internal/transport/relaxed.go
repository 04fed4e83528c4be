package transport

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// maxPostponed bounds the packets that a responder keeps from memory.
const maxPostponed = 64

// postponedWrites is packets for regions with relaxed ordering, which a responder has accepted and not yet stored.
// Only other such packets, for other addresses, pass them. Nothing is acknowledged until they are stored.
type postponedWrites struct {
	packets []postponedWrite
	// delay is how long the first is to wait.
	delay time.Duration
}

type postponedWrite struct {
	psn    roce.PSN
	target access
	data   []byte
}

func (w *postponedWrites) holds() bool { return len(w.packets) > 0 }

// relaxedTarget returns what a packet writes, and whether it is a plain write to a region with relaxed ordering.
func (r *responder) relaxedTarget(p *roce.Packet) (target access, relaxed bool) {
	target = r.message.target
	if p.Opcode.First() {
		target = access{r.Domain, p.VA, 0, p.RKey, ib.RemoteWrite, remoteWrite}
	}
	target.addr, target.length = target.addr+uint64(r.message.offset), uint64(len(p.Payload))
	region := r.shared.keys.find(target.key)
	plainWrite := p.Opcode.IsWrite() && p.Opcode.Headers()&roce.ImmDt == 0 && r.Type != ib.XRCTarget
	return target, plainWrite && region != nil && region.WindowType == 0 && region.Access&ib.RelaxedOrdering != 0
}

// postpone keeps a packet that has passed its checks from memory, if the observer asks, and reports whether it did.
func (r *responder) postpone(p *roce.Packet) bool {
	w := &r.postponed
	target, relaxed := r.relaxedTarget(p)
	if !relaxed {
		return false
	}
	delay := r.watch.postpone()
	if delay == 0 || len(w.packets) == maxPostponed {
		return false
	}
	if !w.holds() {
		w.delay = delay
	}
	w.packets = append(w.packets, postponedWrite{p.PSN, target, bytes.Clone(p.Payload)})
	return true
}

func (r *responder) mayPassPostponed(p *roce.Packet) bool {
	target, relaxed := r.relaxedTarget(p)
	if !relaxed {
		return false
	}
	addresses := r.shared.keys.addressesOf(&target)
	return !slices.ContainsFunc(r.postponed.packets, func(w postponedWrite) bool {
		return r.shared.keys.addressesOf(&w.target).overlaps(addresses)
	})
}

// addressesOf returns where an access would go in the process, unchecked.
func (t *keyTable) addressesOf(a *access) addressRange {
	r := t.find(a.key)
	if r == nil {
		return addressRange{}
	}
	start := r.Addr + (a.addr - r.Start)
	return addressRange{start, start + a.length}
}

// queuePostponed adds the postponed packets to the stores, after checking them again.
func (r *responder) queuePostponed() *refusal {
	stores, packets := &r.shared.stores, r.postponed.packets
	r.postponed.packets = nil
	for _, w := range packets {
		place, denied := r.protection.translate(&w.target)
		if denied != nil && r.Type.Reliable() {
			r.expected = w.psn
			return accessError(denied)
		}
		if denied == nil {
			stores.domain = r.Domain
			span := place.Span(0, w.data)
			stores.add(append(stores.spans, span), origin{psn: w.psn, status: ib.Flushed, purpose: remoteWrite}, false)
		}
	}
	return nil
}

// storePostponed stores all payloads taken so far.
func (r *responder) storePostponed() *refusal {
	refused := r.queuePostponed()
	return cmp.Or(r.commit(), refused)
}

// dropPostponed discards the postponed packets of a QP that fails, with the answers that would vouch for them.
func (r *responder) dropPostponed() {
	if r.postponed.holds() {
		r.postponed.packets = nil
		r.replies.clear()
	}
}
