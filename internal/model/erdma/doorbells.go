package erdma

import (
	"slices"

	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/queue/erdmaring"
)

// doorbellWord is a word of a page, with the QPs that store to it.
type doorbellWord struct {
	doorbell.Group
	word   erdmaring.Word
	offset int
	// permanent keeps it in use without QPs, for those of other contexts.
	permanent bool
}

// doorbellWords is the words of one page that are in use, so that a poll costs no more than it must.
type doorbellWords []*doorbellWord

func (d *doorbellWords) find(offset int) *doorbellWord {
	for _, w := range *d {
		if w.offset == offset {
			return w
		}
	}
	return nil
}

func (d *doorbellWords) add(page []byte, offset int) *doorbellWord {
	w := d.find(offset)
	if w == nil {
		w = &doorbellWord{word: erdmaring.WordAt(page, offset), offset: offset}
		*d = append(*d, w)
	}
	return w
}

func (d *doorbellWords) join(q *queuePair, page []byte, offset int) *doorbellWord {
	w := d.add(page, offset)
	w.Add(q)
	return w
}

func (d *doorbellWords) leave(q *queuePair, w *doorbellWord) {
	w.Remove(q)
	if w.Len() == 0 && !w.permanent {
		w.word.Take()
		*d = slices.DeleteFunc(*d, func(other *doorbellWord) bool { return other == w })
	}
}

// Poll implements [doorbell.Poller].
func (c *context) Poll() (rung bool) {
	for i, w := range c.sendDoorbells {
		named, taken := c.takeSendDoorbell(w)
		if taken {
			rung = true
			c.rescanWord(i, named)
		}
	}
	// These need no rescan: a QP that runs out of receives reads its record anyway.
	for _, w := range c.receiveDoorbells {
		q := c.takeReceiveDoorbell(w)
		if q != nil {
			q.schedule() // A failed QP has to flush it.
		}
	}
	return rung
}

// rescanWord looks for the work whose doorbell, the ith in use, has been overwritten.
func (c *context) rescanWord(i int, named doorbell.Queue) {
	if c.shared == nil {
		c.env.Doorbells.Rescan(&c.sendDoorbells[i].Group, named)
		return
	}
	for _, sharer := range c.shared.contexts {
		sharer.env.Doorbells.Rescan(&sharer.sendDoorbells[i].Group, named)
	}
}

// take empties a doorbell. It returns 0 if that had not rung, or if the device is dropping doorbells.
func (c *context) take(w *doorbellWord) erdmaring.Doorbell {
	value := w.word.Take()
	if value != 0 && c.model.dropping() {
		c.model.lost++
		return 0
	}
	return erdmaring.Doorbell(value)
}

// takeSendDoorbell schedules the QP that a doorbell names, if it has rung and there is one.
func (c *context) takeSendDoorbell(w *doorbellWord) (named doorbell.Queue, rung bool) {
	value := c.take(w)
	if value == 0 {
		return nil, false
	}
	q := c.sender(value.QPN())
	if q == nil {
		return nil, true
	}
	if !q.sends.advance(value) {
		q.unread = true
	}
	q.schedule()
	return q, true
}

// takeReceiveDoorbell returns the QP that a doorbell names, or nil.
func (c *context) takeReceiveDoorbell(w *doorbellWord) *queuePair {
	value := c.take(w)
	if value == 0 {
		return nil
	}
	q := c.qps[value.QPN()]
	if q != nil {
		q.receives.advance(value)
	}
	return q
}

// Prompt implements [doorbell.Prompter]. It starts no rescan: whoever announces this post announces the others too.
func (q *queuePair) Prompt() {
	named, _ := q.context.takeSendDoorbell(q.sends.doorbell)
	if named != doorbell.Queue(q) {
		q.unread = true
		q.schedule()
	}
}

// recoverSends finds in the records what was posted while doorbells were dropped.
func (c *context) recoverSends() {
	for _, w := range c.sendDoorbells {
		c.env.Doorbells.Rescan(&w.Group, nil)
	}
}
