// Package mlx4ring implements the work queue entries (WQEs), completion entries
// (CQEs), records and doorbells of ConnectX-3 adapters, for the device and for its
// provider. All are big-endian. Decoding trusts nothing in an entry.
package mlx4ring

import (
	"encoding/binary"
	"math/bits"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/entries/mlx4entry"
	"github.com/rxed-project/rxed/internal/ib"
)

var be = binary.BigEndian

// The bounds of a send queue's stride.
const (
	MinSendStride = 64
	MaxSendStride = mlx4entry.MaxSendStride
)

const (
	// unit is the size of a data segment. Every other segment fills whole units.
	unit = 16
	// prefetch is how far the hardware reads ahead in a send queue.
	prefetch = 2048
)

// Shape is the geometry of a ring. Both numbers are powers of two, and indices run free.
type Shape struct {
	Count, Stride uint32
}

func roundUp(n uint32) uint32 { return 1 << bits.Len32(max(n, 1)-1) }

// Size returns the bytes that the ring occupies.
func (s Shape) Size() int { return int(s.Count) * int(s.Stride) }

// Entry returns the slot of an index.
func (s Shape) Entry(ring []byte, index uint32) []byte {
	return ring[int(index&(s.Count-1))*int(s.Stride):][:s.Stride:s.Stride]
}

// owner returns the owner bit that makes the entry of an index valid. It flips with each lap.
func (s Shape) owner(index uint32) uint8 {
	if index&s.Count != 0 {
		return abi.Mlx4Owner
	}
	return 0
}

// SendShape returns the smallest send queue with the given capacities.
func SendShape(t QPType, want Capacities) Shape {
	s := Shape{Stride: MinSendStride}
	for {
		got := s.SendCapacities(t)
		if s.Stride > MaxSendStride || got.SendSGEs >= want.SendSGEs && got.Inline >= want.Inline {
			s.Count = roundUp(want.SendDepth + s.spare())
			return s
		}
		s.Stride *= 2
	}
}

// spare returns how many slots of a send queue stay free, for the hardware to read ahead into.
func (s Shape) spare() uint32 { return prefetch/s.Stride + 1 }

// SendCapacities returns what a send queue holds, whatever the opcode.
func (s Shape) SendCapacities(t QPType) Capacities {
	header := abi.Size[abi.Mlx4Control]() + abi.Size[abi.Mlx4Remote]()
	if !t.Connected() {
		header = abi.Size[abi.Mlx4Control]() + mlx4entry.SendFormat{Type: t}.OperandSize(ib.Send)
	}
	room := s.Stride - uint32(header)
	return Capacities{
		SendDepth: s.Count - min(s.spare(), s.Count),
		SendSGEs:  room / unit,
		Inline:    room - inlineHeader*((room+abi.Mlx4InlineAlign-1)/abi.Mlx4InlineAlign),
	}
}

// ReceiveShape returns the receive queue of a QP. It holds Count requests.
func ReceiveShape(depth, sges uint32) Shape { return Shape{roundUp(depth), unit * roundUp(sges)} }

// ReceiveSGEs returns the length of the longest scatter list in the receive queue of a QP.
func (s Shape) ReceiveSGEs() uint32 { return s.Stride / unit }

// SharedShape returns a shared receive queue. It holds Count-1 requests.
func SharedShape(depth, sges uint32) Shape {
	return Shape{roundUp(depth + 1), unit * roundUp(1+max(sges, 1))}
}

// CompletionShape returns a completion queue with entries of 32 or 64 bytes. It holds Count-1 of them.
func CompletionShape(depth, entrySize uint32) Shape { return Shape{roundUp(depth + 1), entrySize} }

// Offsets returns where a QP's two rings lie in its one buffer. The one with the wider entries comes first.
func Offsets(sends, receives Shape) (sendOffset, receiveOffset int) {
	if receives.Stride > sends.Stride {
		return receives.Size(), 0
	}
	return 0, sends.Size()
}
