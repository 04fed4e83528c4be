package procmem

import (
	"fmt"
	"math/bits"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

const (
	minChunk = 1 << 20
	maxChunk = 256 << 20
)

// Quota bounds the shared memory that the daemon makes for one client.
type Quota struct {
	Used, Limit int
}

// Arena is a memfd that the daemon and one client both map, handed out in blocks
// of pages. It is sealed against shrinking, so the client cannot fault the daemon.
// It is mapped in few large chunks, because the number of mappings is limited.
type Arena struct {
	fd      int
	quota   *Quota
	size    int64
	chunks  [][]byte
	rest    memory.Block
	retired bool

	// clearing counts the goroutines that are giving the pages of large blocks back.
	clearing sync.WaitGroup
	mu       sync.Mutex
	// free holds cleared blocks by the logarithm of their capacity.
	free [bits.UintSize][]memory.Block
}

// NewArena returns an empty arena. Its first block will be at offset 0.
func NewArena(name string, quota *Quota) (*Arena, error) {
	fd, err := newSealedFile(name, 0, 0)
	if err != nil {
		return nil, err
	}
	return &Arena{fd: fd, quota: quota}, nil
}

// FD returns the arena's descriptor, which it still owns.
func (a *Arena) FD() int { return a.fd }

// Alloc returns a block of size bytes, rounded up to whole pages.
func (a *Arena) Alloc(size int) (memory.Block, error) {
	page := os.Getpagesize()
	size = (max(size, 1) + page - 1) &^ (page - 1)
	if a.quota.Used+size > a.quota.Limit {
		return memory.Block{}, ib.Refuse(unix.ENOMEM,
			"%d more bytes of rings would pass the limit of %d MiB for one process", size, a.quota.Limit>>20)
	}
	class := bits.Len(uint(size - 1))
	block, err := a.take(class)
	if err != nil {
		return memory.Block{}, err
	}
	a.quota.Used += size
	block.Bytes = block.Bytes[:size]
	return block, nil
}

func (a *Arena) reuse(class int) (block memory.Block, found bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	free := a.free[class]
	if len(free) == 0 {
		return memory.Block{}, false
	}
	a.free[class] = free[:len(free)-1]
	return free[len(free)-1], true
}

func (a *Arena) take(class int) (memory.Block, error) {
	if block, found := a.reuse(class); found {
		return block, nil
	}
	capacity := 1 << class
	if len(a.rest.Bytes) < capacity {
		err := a.grow(max(capacity, min(max(int(a.size), minChunk), maxChunk)))
		if err != nil {
			// Near a limit of the machine, a smaller chunk may still fit.
			err = a.grow(max(capacity, minChunk))
		}
		if err != nil {
			return memory.Block{}, err
		}
	}
	block := memory.Block{Offset: a.rest.Offset, Bytes: a.rest.Bytes[:capacity:capacity]}
	a.rest = memory.Block{Offset: a.rest.Offset + uint64(capacity), Bytes: a.rest.Bytes[capacity:]}
	return block, nil
}

func (a *Arena) grow(size int) error {
	// EPERM is the seal's answer if the client has made the file larger still.
	if err := unix.Ftruncate(a.fd, a.size+int64(size)); err != nil && !os.IsPermission(err) {
		return limits.Explain(limits.Daemon, fmt.Errorf("grow shared memory: %w", err), 0)
	}
	chunk, err := mapShared(a.fd, a.size, size)
	if err != nil {
		return err
	}
	a.chunks = append(a.chunks, chunk)
	a.rest = memory.Block{Offset: uint64(a.size), Bytes: chunk}
	a.size += int64(size)
	return nil
}

// Free returns a block's pages to the system. The zero Block is ignored.
func (a *Arena) Free(block memory.Block) {
	if block.Bytes == nil {
		return
	}
	a.quota.Used -= len(block.Bytes)
	if a.retired {
		return
	}
	a.clearing.Add(1)
	release(len(block.Bytes), func() {
		defer a.clearing.Done()
		a.recycle(block)
	})
}

func (a *Arena) recycle(block memory.Block) {
	const punch = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	if unix.Fallocate(a.fd, punch, int64(block.Offset), int64(len(block.Bytes))) != nil {
		clear(block.Bytes)
	}
	class := bits.Len(uint(cap(block.Bytes) - 1))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.free[class] = append(a.free[class], block)
}

// Retire makes Free leave blocks as they are, before Close: a client that
// outlives the daemon has yet to read its last completions.
func (a *Arena) Retire() { a.retired = true }

// Close unmaps the arena. The client's mappings stay valid.
func (a *Arena) Close() {
	release(int(a.size), func() {
		a.clearing.Wait()
		unmap(a.chunks...)
		_ = unix.Close(a.fd)
	})
}
