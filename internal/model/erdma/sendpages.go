package erdma

import (
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/queue/erdmaring"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// maxEntries is how many doorbells of the type [erdmaring.SendEntry] the adapter has.
	maxEntries = 496
	// commonPage is the number of the page of the type [erdmaring.SendShared], which follows those of the entries.
	commonPage = maxEntries / erdmaring.Entries
)

// sendPages deals out the send doorbells that lie in shared pages.
type sendPages struct {
	taken [maxEntries]bool
	pages map[pageID]*sharedPage
}

// pageID names a page as one process has it. On the hardware any process could ring any QP.
type pageID struct {
	owner  *ib.Owner
	number int
}

// sharedPage is a send doorbell page that the contexts of one process share. A provider maps it from
// the descriptor of its own context, so each has a copy, and a store to any of them can name any of their QPs.
type sharedPage struct {
	id       pageID
	contexts []*context
}

// join gives a context the first free entry if it is to have one, and otherwise the common page.
func (s *sendPages) join(c *context) {
	id := pageID{c.env.Owner, commonPage}
	if entry := slices.Index(s.taken[:], false); c.sendType == erdmaring.SendEntry && entry >= 0 {
		s.taken[entry] = true
		id.number, c.entry = entry/erdmaring.Entries, uint32(entry%erdmaring.Entries)
	} else {
		c.sendType = erdmaring.SendShared
	}
	if s.pages[id] == nil {
		s.pages[id] = &sharedPage{id: id}
	}
	c.shared = s.pages[id]
	c.shared.contexts = append(c.shared.contexts, c)
	// Every copy lists all the words, in one order.
	for i := range uint32(erdmaring.SendWords) {
		c.sendDoorbells.add(c.sendPage.Bytes, c.sendType.Offset(i, roce.QPN(i))).permanent = true
	}
}

func (s *sendPages) leave(c *context) {
	page := c.shared
	if c.sendType == erdmaring.SendEntry {
		s.taken[page.id.number*erdmaring.Entries+int(c.entry)] = false
	}
	page.contexts = slices.DeleteFunc(page.contexts, func(other *context) bool { return other == c })
	if len(page.contexts) == 0 {
		delete(s.pages, page.id)
	}
}

// sender returns the QP that a doorbell in the context's send page can name, or nil.
func (c *context) sender(qpn roce.QPN) *queuePair {
	if q := c.qps[qpn]; q != nil || c.shared == nil {
		return q
	}
	for _, other := range c.shared.contexts {
		if q := other.qps[qpn]; q != nil {
			return q
		}
	}
	return nil
}
