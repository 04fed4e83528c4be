// Package erdmaring holds the queue entries and doorbells of Alibaba's Elastic
// RDMA Adapter, for both the device and its provider. Work queues and doorbells
// are little-endian, and completions big-endian. Indices run free in 16 bits.
package erdmaring

import (
	"math/bits"

	"github.com/rxed-project/rxed/internal/entries/erdmaentry"
)

// The sizes and limits of the hardware.
const (
	// BlockSize is the size of a receive entry, a completion, and each block of a send entry.
	BlockSize = erdmaentry.BlockSize
	// MaxBlocks is how many blocks a send entry may have.
	MaxBlocks = 4
	// MaxSGEs and MaxInline bound the payload of a send or a write.
	MaxSGEs   = erdmaentry.MaxSGEs
	MaxInline = erdmaentry.MaxInline
	// PageSize is the size of a doorbell page, and the alignment of a receive ring.
	PageSize = 4096

	minCQDepth = 64
)

// Geometry is the shape of a QP's buffer: the send ring, then the receive ring.
type Geometry struct {
	SendBlocks, Receives, ReceiveOffset uint32
}

// NewGeometry returns the buffer for the given numbers of work requests, both at least 1.
func NewGeometry(sends, receives uint32) Geometry {
	blocks := powerOfTwo(sends * MaxBlocks)
	return Geometry{SendBlocks: blocks, Receives: powerOfTwo(receives), ReceiveOffset: max(blocks*BlockSize, PageSize)}
}

// Size returns the bytes that the rings occupy.
func (g Geometry) Size() uint32 { return g.ReceiveOffset + g.Receives*BlockSize }

// CQDepth returns the entries of the ring that holds the given number of completions.
func CQDepth(completions uint32) uint32 { return powerOfTwo(max(completions, minCQDepth)) }

func powerOfTwo(least uint32) uint32 { return 1 << bits.Len32(least-1) }

func flag(set bool, bit uint64) uint64 {
	if set {
		return bit
	}
	return 0
}
