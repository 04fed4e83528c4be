package rxering

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"
)

func TestEntriesComeOutInOrderAndTheRingHoldsItsDepth(t *testing.T) {
	geometry := NewGeometry(5, 24)
	memory := make([]byte, geometry.Size())
	consumer := Create(memory, geometry)
	producer, err := OpenProducer(memory)
	if err != nil || geometry.Depth() != 7 || producer.SlotSize() != 32 {
		t.Fatalf("depth %d, slots of %d: %v", geometry.Depth(), producer.SlotSize(), err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	var reserved, published, taken uint64
	for range 10000 {
		switch random.IntN(6) {
		case 0, 1:
			slot := producer.Reserve()
			if full := reserved-taken == 7; full != (slot == nil) {
				t.Fatalf("with %d slots in use, Reserve gave %v", reserved-taken, slot)
			} else if !full {
				binary.NativeEndian.PutUint64(slot, reserved)
				reserved++
			}
		case 2:
			producer.Publish()
			published = reserved
		case 3:
			producer.Abort()
			reserved = published
		default:
			waiting := uint64(consumer.Waiting())
			if waiting != published-taken || len(producer.Unread()) != int(waiting) {
				t.Fatalf("%d entries wait, want %d", waiting, published-taken)
			}
			slot := consumer.Next()
			if (slot == nil) != (taken == published) || slot != nil && binary.NativeEndian.Uint64(slot) != taken {
				t.Fatalf("entry %d of %d is %v", taken, published, slot)
			} else if slot != nil {
				consumer.Release(1)
				taken++
			}
		}
	}
}

func TestAHeaderThatOutgrowsItsMappingIsRefused(t *testing.T) {
	geometry := NewGeometry(8, 64)
	memory := make([]byte, geometry.Size())
	Create(memory, geometry)
	if _, err := OpenConsumer(memory[:len(memory)-1]); err == nil {
		t.Error("a short mapping was opened")
	}
}
