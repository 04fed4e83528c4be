package objects

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// pinRanges makes ranges the client's memory that the object uses, in place of any before.
// Pages that it had already stay pinned throughout.
func (o *object) pinRanges(use memory.Use, ranges ...memory.Range) {
	before := o.pages
	o.pages = nil
	for _, r := range ranges {
		if pages := o.context.client.process.Memory().Pin(r, use); pages != nil {
			o.pages = append(o.pages, pages)
		}
	}
	for _, pages := range before {
		pages.Release()
	}
}

func (o *object) unpin() { o.pinRanges(memory.InPlace) }

// pinExtent pins what the region now opens, if its host pins at all.
func (mr *MR) pinExtent() {
	x, use := &mr.transport.Extent, memory.Region
	if x.Access&ib.OnDemand != 0 {
		use = memory.InPlace
	}
	mr.pinRanges(use, memory.Range{Addr: x.Addr, Length: x.Length})
	mr.transport.Pages = nil
	if len(mr.pages) > 0 {
		mr.transport.Pages = mr.pages[0]
	}
}

// pinResized is for a CQ's new ring. Completions that arrive while it moves would be lost, so it stays if any can.
func (cq *CQ) pinResized(rings []memory.Range) {
	use := memory.Ring
	if cq.users != (Counts{}) {
		use = memory.InPlace
	}
	cq.pinRanges(use, rings...)
}
