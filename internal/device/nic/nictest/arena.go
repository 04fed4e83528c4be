package nictest

import "github.com/rxed-project/rxed/internal/memory"

// PageSize is the size that an [Arena] rounds to.
const PageSize = 4096

// Arena is a [memory.Arena] in Go's memory. Its zero value is empty.
type Arena struct {
	// Blocks holds those in use, by offset.
	Blocks map[uint64][]byte
	size   uint64
}

// Alloc implements [memory.Arena].
func (a *Arena) Alloc(size int) (memory.Block, error) {
	if a.Blocks == nil {
		a.Blocks = map[uint64][]byte{}
	}
	block := memory.Block{Offset: a.size, Bytes: make([]byte, (max(size, 1)+PageSize-1)/PageSize*PageSize)}
	a.Blocks[block.Offset] = block.Bytes
	a.size += uint64(len(block.Bytes))
	return block, nil
}

// Free implements [memory.Arena].
func (a *Arena) Free(block memory.Block) {
	if block.Bytes != nil {
		clear(block.Bytes)
		delete(a.Blocks, block.Offset)
	}
}
