package transport

import (
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
)

// maxLosses bounds what one region remembers.
const maxLosses = 256

// Loss is a range of a process's addresses whose pages are no longer those that a region registered.
type Loss struct {
	Start, End uint64
	How        ib.PageLoss
	// Sites says where the region was made, and where the pages went.
	Sites ib.Sites
	// Restored, if set, reports whether part of the range shows the same pages again, as a file's can.
	Restored func(start, end uint64) bool
}

// Lose makes the next use of the range through the region, or a window of it, a [StaleKeyUsed].
func (r *Region) Lose(loss Loss) {
	covers := func(known Loss) bool {
		return known.Start <= loss.Start && loss.End <= known.End && known.Restored == nil
	}
	if len(r.losses) < maxLosses && !slices.ContainsFunc(r.losses, covers) {
		r.losses = append(r.losses, loss)
	}
}

// Repin forgets the losses, as when the region is registered anew.
func (r *Region) Repin() { r.losses = nil }

// pinner returns the region that holds the pages: r itself, or the one that a window is bound to.
func (r *Region) pinner() *Region {
	if r.parent != nil {
		return r.parent
	}
	return r
}

// noticeLosses tells of an access, at addr in the process, that a NIC would make to pages that the process has lost.
func (p *protection) noticeLosses(a *access, r *Region, addr uint64) {
	if a.purpose == auditedBuffer {
		return
	}
	for _, loss := range r.losses {
		start, end := max(addr, loss.Start), min(addr+a.length, loss.End)
		if start >= end || loss.Restored != nil && loss.Restored(start, end) {
			continue
		}
		reason := ib.Because("%s was used for the %v at %#x, whose pages were %v after it was registered; "+
			"a NIC would use the old pages", a.keyName(), a.purpose, start, loss.How).WithID(ib.IDStaleKey).
			Hint("Deregister memory when its pages go, and register the new pages; " +
				"a registration cache must drop its entry.")
		reason.Sites = loss.Sites
		reason.Sites.Call = p.watch.qp.callUsing(a.purpose)
		r.Repin() // One finding for a region is enough.
		p.watch.notice(Incident{Kind: StaleKeyUsed, Reason: reason})
		return
	}
}

// Noticed implements [Observer].
func (s *Strict) Noticed(qp *QP, incident Incident) {
	if incident.Kind == StaleKeyUsed {
		s.tell(qp, incident.Reason)
	}
}
