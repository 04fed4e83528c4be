package erdmamodel

import (
	"slices"

	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/device/nic"
	"github.com/rxed-project/rxed/queue/erdmaring"
)

// doorbell is a word of a page, with the QPs that ring it.
type doorbell struct {
	nic.Group
	word   erdmaring.Word
	offset int
}

// doorbells is the words of one page that are in use, so that a poll costs no more than it must.
type doorbells []*doorbell

func (d *doorbells) find(offset int) *doorbell {
	for _, bell := range *d {
		if bell.offset == offset {
			return bell
		}
	}
	return nil
}

func (d *doorbells) join(q *queuePair, page []byte, offset int) *doorbell {
	bell := d.find(offset)
	if bell == nil {
		bell = &doorbell{word: erdmaring.WordAt(page, offset), offset: offset}
		*d = append(*d, bell)
	}
	bell.Add(q)
	return bell
}

func (d *doorbells) leave(q *queuePair, bell *doorbell) {
	if bell.Remove(q); bell.Len() == 0 {
		bell.word.Take()
		*d = slices.DeleteFunc(*d, func(other *doorbell) bool { return other == bell })
	}
}

// Poll implements [device.Poller].
func (c *context) Poll() device.PollResult {
	if len(c.qps) == 0 {
		return device.PollUnneeded
	}
	rung := c.hearSends()
	c.hearReceives()
	if unfinished := c.rescanner.Step(); rung || unfinished {
		return device.PollActive
	}
	return device.PollIdle
}

// PollAll implements [device.Poller].
func (c *context) PollAll() {
	c.hearSends()
	c.hearReceives()
	c.rescanner.Hurry()
}

// take empties a doorbell. It returns 0 if that had not rung, or if the device is not listening.
func (c *context) take(bell *doorbell) erdmaring.Doorbell {
	value := bell.word.Take()
	if value != 0 && c.model.deaf() {
		c.model.lost++
		return 0
	}
	return erdmaring.Doorbell(value)
}

func (c *context) hearSends() (rung bool) {
	for _, bell := range c.sendBells {
		value := c.take(bell)
		if value == 0 {
			continue
		}
		rung = true
		var named nic.Queue
		if q := c.qps[value.QPN()]; q != nil {
			named = q
			if !q.sends.hear(value) {
				q.unread = true
			}
			q.ring()
		}
		c.rescanner.Rung(&bell.Group, named)
	}
	return rung
}

// hearReceives needs no rescan: a QP that runs out of receives reads its record anyway.
func (c *context) hearReceives() {
	for _, bell := range c.receiveBells {
		value := c.take(bell)
		if value == 0 {
			continue
		}
		if q := c.qps[value.QPN()]; q != nil {
			q.receives.hear(value)
			q.ring() // a failed QP has to flush it
		}
	}
}

// recoverSends finds in the records what was posted while doorbells were dropped.
func (c *context) recoverSends() {
	for _, bell := range c.sendBells {
		c.rescanner.Rung(&bell.Group, nil)
	}
	c.rescanner.Hurry()
}
