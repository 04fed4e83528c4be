package rxe

import "slices"

// movedAtOnce bounds the entries that a resize copies while other clients wait. Linux's largest CQ is within it.
const movedAtOnce = 1 << 15

// backlog is the entries that resizes have left in earlier rings, oldest first.
type backlog struct {
	rings []retiredRing
	count uint32
}

// retiredRing is a ring of which only the last slots that the device took still matter.
type retiredRing struct {
	sharedRing
	left uint32
}

func (b *backlog) prepend(ring sharedRing, entries uint32) { b.insert(0, ring, entries) }

func (b *backlog) append(ring sharedRing, entries uint32) { b.insert(len(b.rings), ring, entries) }

func (b *backlog) insert(place int, ring sharedRing, entries uint32) {
	if entries == 0 {
		ring.free()
		return
	}
	b.rings = slices.Insert(b.rings, place, retiredRing{ring, entries})
	b.count += entries
}

// oldest returns the first entry, of which there must be one. It is valid until drop.
func (b *backlog) oldest() []byte { return b.rings[0].Last(b.rings[0].left) }

// drop forgets the first entry, and frees its ring if that has no other.
func (b *backlog) drop() {
	first := &b.rings[0]
	first.left--
	b.count--
	if first.left == 0 {
		first.free()
		b.rings = slices.Delete(b.rings, 0, 1)
	}
}

func (b *backlog) free() {
	for i := range b.rings {
		b.rings[i].free()
	}
	*b = backlog{}
}
