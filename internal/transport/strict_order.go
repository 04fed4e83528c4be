package transport

import (
	"fmt"
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// maxAuditedReads bounds the reads of a QP that each new request is compared with.
	maxAuditedReads = 64
	// maxRecordedStores bounds how far back the cause of a changed buffer is sought.
	maxRecordedStores = 1 << 13
)

type addressRange struct{ start, end uint64 }

func (a addressRange) overlaps(b addressRange) bool { return max(a.start, b.start) < min(a.end, b.end) }

// remoteRange is memory of a peer.
type remoteRange struct {
	key roce.Key
	srq roce.SRQN
	addressRange
}

func (b *postedBuffer) overlaps(r addressRange) bool {
	return slices.ContainsFunc(b.ranges, r.overlaps)
}

// checkFence compares a new request with the QP's unfinished reads and atomics, which only a fence waits for.
func (s *Strict) checkFence(a *audit, b *postedBuffer, w *WQE) {
	const remedy = "Set IBV_SEND_FENCE on it, or post it after the completion of the earlier request."
	remote := remoteRange{w.RKey, w.SRQ, addressRange{w.RemoteAddr, w.RemoteAddr + uint64(w.length)}}
	writes := w.Opcode == ib.Write || w.Opcode == ib.WriteImmediate || w.Opcode == ib.AtomicWrite || w.atomic()
	reads := a.reads[b.qp]
	for _, read := range reads {
		read.fenced = read.fenced || w.Fence
		sendsResult := !w.fetchesData() && slices.ContainsFunc(read.ranges, b.overlaps)
		b.result = b.result || sendsResult
		source := read.source
		switch {
		case read.fenced:
		case sendsResult:
			s.tellOf(b,
				because(ib.IDUnfencedRead, "%s has no fence, and sends a buffer that the unfinished %s is filling",
					b.request, read.request).Hint(remedy))
		case writes && source.key == remote.key && source.srq == remote.srq && source.overlaps(remote.addressRange):
			s.tellOf(b, because(ib.IDUnfencedRead,
				"%s has no fence, and changes bytes at %#x that the unfinished %s is reading",
				b.request, max(remote.start, source.start), read.request).Hint(remedy))
		}
	}
	if w.Opcode == ib.Read {
		b.source = remote
	}
	if w.fetchesData() && len(w.SGEs) > 0 {
		a.reads[b.qp] = append(reads[max(len(reads)+1-maxAuditedReads, 0):], b)
	}
}

// recordedStore is a store by a QP, made when so many buffers had been posted.
type recordedStore struct {
	addressRange
	purpose purpose
	posted  int
	// by is the QP of the process, and peer the one that it is connected to, with its process if that is in the daemon.
	by, peer roce.QPN
	peerPID  int
}

// Storing implements [Observer].
func (s *Strict) Storing(qp *QP, store Store) {
	a := s.audits[store.Owner]
	if a == nil || len(a.uses) == 0 {
		return
	}
	if n := len(a.stores); n > 0 {
		last := &a.stores[n-1]
		if last.end == store.Start && last.by == qp.QPN && last.purpose == store.purpose && last.posted == a.posted {
			last.end = store.End
			return
		}
	}
	if len(a.stores) == maxRecordedStores {
		a.stores = slices.Delete(a.stores, 0, maxRecordedStores/2)
	}
	recorded := recordedStore{addressRange{store.Start, store.End}, store.purpose, a.posted, qp.QPN, qp.attr.DestQPN, 0}
	if peer := qp.localPeer(); peer != nil {
		recorded.peerPID = peer.Owner.PID
	}
	a.stores = append(a.stores, recorded)
}

// explainChange says who changed a send buffer: the device, if it has stored there since the post, else the program.
func (a *audit) explainChange(b *postedBuffer) ib.Reason {
	for _, store := range slices.Backward(a.stores) {
		if store.posted >= b.place && b.overlaps(store.addressRange) {
			return because(ib.IDBufferOverwritten,
				"the send buffer of %s, at %#x, was overwritten before its completion by %v",
				b.request, b.sges[0].Addr, store).Hint("Send from memory that nothing arrives in, or send inline.")
		}
	}
	return because(ib.IDBufferChanged, "the send buffer of %s, at %#x, changed between the post and its completion",
		b.request, b.sges[0].Addr).Hint("Leave a buffer alone until its completion is polled, or send it inline.")
}

func (s recordedStore) String() string {
	switch {
	case s.purpose == resultBuffer:
		return fmt.Sprintf("the result of a read or an atomic on QP %#x", s.by)
	case s.purpose == receiveBuffer:
		return fmt.Sprintf("a message that QP %#x received", s.by)
	case s.peerPID == 0:
		return fmt.Sprintf("a peer's %v, from QP %#x of another machine", s.purpose, s.peer)
	}
	return fmt.Sprintf("a peer's %v, from QP %#x of pid %d", s.purpose, s.peer, s.peerPID)
}
