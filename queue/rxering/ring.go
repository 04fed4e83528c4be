// Package rxering implements the single-producer, single-consumer rings that the
// Soft-RoCE device shares with its provider. The other end is not trusted: each
// end keeps the geometry and its own index in private, and masks what it reads.
package rxering

import (
	"errors"
	"math/bits"
	"sync/atomic"

	"github.com/rxed-project/rxed/internal/abi"
)

// The layout of struct rxe_queue_buf.
const (
	slotShiftOffset = 0
	maskOffset      = 4
	producerOffset  = 128
	consumerOffset  = 256
	headerSize      = 384
)

// Geometry is the shape of a ring.
type Geometry struct {
	slotShift, mask uint32
}

// NewGeometry returns the smallest ring that holds depth entries of entrySize bytes.
func NewGeometry(depth uint32, entrySize int) Geometry {
	return Geometry{slotShift: uint32(bits.Len(uint(entrySize - 1))), mask: 1<<bits.Len32(depth) - 1}
}

// Depth returns how many entries fit; one slot always stays unused.
func (g Geometry) Depth() uint32 { return g.mask }

// Size returns the bytes that the ring occupies.
func (g Geometry) Size() int { return headerSize + (int(g.mask)+1)<<g.slotShift }

// Ring is one end of a ring: call either the producer's methods or the
// consumer's. An end can run ahead of what it has published.
type Ring struct {
	Geometry
	slots              []byte
	producer, consumer *atomic.Uint32
	// next is the slot that this end takes next, and published the index that it last stored.
	next, published uint32
	// limit caches the other end's index, to spare its cache line.
	limit uint32
}

// Create lays an empty ring out in zeroed memory of at least g.Size bytes.
func Create(memory []byte, g Geometry) Ring {
	*abi.At[uint32](memory, slotShiftOffset) = g.slotShift
	*abi.At[uint32](memory, maskOffset) = g.mask
	return view(memory, g)
}

func view(memory []byte, g Geometry) Ring {
	return Ring{
		Geometry: g,
		slots:    memory[headerSize:g.Size()],
		producer: abi.At[atomic.Uint32](memory, producerOffset),
		consumer: abi.At[atomic.Uint32](memory, consumerOffset),
	}
}

// OpenProducer returns the producing end of a ring that the device created.
func OpenProducer(memory []byte) (Ring, error) {
	r, err := open(memory)
	if err == nil {
		r.next = r.producer.Load() & r.mask
		r.published, r.limit = r.next, r.consumer.Load()&r.mask
	}
	return r, err
}

// OpenConsumer returns the consuming end of a ring that the device created.
func OpenConsumer(memory []byte) (Ring, error) {
	r, err := open(memory)
	if err == nil {
		r.next = r.consumer.Load() & r.mask
		r.published, r.limit = r.next, r.next
	}
	return r, err
}

func open(memory []byte) (Ring, error) {
	if len(memory) >= headerSize {
		g := Geometry{*abi.At[uint32](memory, slotShiftOffset), *abi.At[uint32](memory, maskOffset)}
		if g.slotShift < 16 && g.mask&(g.mask+1) == 0 && g.Size() <= len(memory) {
			return view(memory, g), nil
		}
	}
	return Ring{}, errors.New("the ring's header does not match its mapping")
}

// SlotSize returns the bytes in each slot.
func (r *Ring) SlotSize() int { return 1 << r.slotShift }

func (r *Ring) take() []byte {
	start := int(r.next) << r.slotShift
	r.next = (r.next + 1) & r.mask
	return r.slots[start : start+r.SlotSize() : start+r.SlotSize()]
}

// Reserve gives the producer the next free slot, or nil if the ring is full.
func (r *Ring) Reserve() []byte {
	if after := (r.next + 1) & r.mask; after == r.limit {
		r.limit = r.consumer.Load() & r.mask
		if after == r.limit {
			return nil
		}
	}
	return r.take()
}

// Publish hands the reserved slots to the consumer.
func (r *Ring) Publish() {
	r.published = r.next
	r.producer.Store(r.next)
}

// Abort gives back the slots reserved since the last Publish.
func (r *Ring) Abort() { r.next, r.limit = r.published, r.consumer.Load()&r.mask }

// Unread returns the published slots that the consumer has not released, oldest first, to the producer.
func (r *Ring) Unread() [][]byte {
	var slots [][]byte
	reader := *r
	for reader.next = r.consumer.Load() & r.mask; reader.next != r.published; {
		slots = append(slots, reader.take())
	}
	return slots
}

// Unreleased returns to the producer how many slots it has taken that the consumer has not released.
func (r *Ring) Unreleased() uint32 { return (r.next - r.consumer.Load()) & r.mask }

// Occupy makes the producer reserve n slots, which must be free, without a look at them.
func (r *Ring) Occupy(n uint32) { r.next, r.limit = (r.next+n)&r.mask, r.consumer.Load()&r.mask }

// Skip makes the consumer take n slots, which must be published, without a look at them.
func (r *Ring) Skip(n uint32) {
	r.next = (r.next + n) & r.mask
	r.limit = r.next
}

// Last returns the slot that an end took n slots ago, counting from 1.
func (r *Ring) Last(n uint32) []byte {
	earlier := *r
	earlier.next = (r.next - n) & r.mask
	return earlier.take()
}

// Next gives the consumer the next published slot, or nil if there is none.
func (r *Ring) Next() []byte {
	if r.next == r.limit {
		r.limit = r.producer.Load() & r.mask
		if r.next == r.limit {
			return nil
		}
	}
	return r.take()
}

// Release hands the n oldest slots that Next gave out back to the producer.
func (r *Ring) Release(n uint32) {
	r.published = (r.published + n) & r.mask
	r.consumer.Store(r.published)
}

// Waiting returns how many published slots the consumer has not yet taken.
func (r *Ring) Waiting() uint32 { return (r.producer.Load() - r.next) & r.mask }

// Discard makes the consumer release every published slot, taken or not.
func (r *Ring) Discard() {
	r.next = r.producer.Load() & r.mask
	r.published, r.limit = r.next, r.next
	r.consumer.Store(r.next)
}
