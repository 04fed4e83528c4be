package procmem

import (
	"fmt"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/memory"

	"github.com/rxed-project/rxed/internal/ib"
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
	fd     int
	quota  *Quota
	size   int64
	chunks [][]byte
	rest   memory.Block
	// free holds released blocks by the logarithm of their capacity.
	free    [bits.UintSize][]memory.Block
	retired bool
}

// NewArena returns an empty arena. Its first block will be at offset 0.
func NewArena(name string, quota *Quota) (*Arena, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("create shared memory: %w", err)
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("seal shared memory: %w", err)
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
		return memory.Block{}, ib.Refuse(unix.ENOMEM, "%d more bytes of rings would pass the limit of %d MiB for one process",
			size, a.quota.Limit>>20)
	}
	class := bits.Len(uint(size - 1))
	block, err := a.take(class)
	if err != nil {
		return memory.Block{}, fmt.Errorf("map %d bytes of shared memory: %w", size, err)
	}
	a.quota.Used += size
	block.Bytes = block.Bytes[:size]
	return block, nil
}

func (a *Arena) take(class int) (memory.Block, error) {
	if free := a.free[class]; len(free) > 0 {
		a.free[class] = free[:len(free)-1]
		return free[len(free)-1], nil
	}
	capacity := 1 << class
	if len(a.rest.Bytes) < capacity {
		if err := a.grow(max(capacity, min(max(int(a.size), minChunk), maxChunk))); err != nil {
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
		return err
	}
	chunk, err := unix.Mmap(a.fd, a.size, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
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
	const punch = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	if unix.Fallocate(a.fd, punch, int64(block.Offset), int64(len(block.Bytes))) != nil {
		clear(block.Bytes)
	}
	class := bits.Len(uint(cap(block.Bytes) - 1))
	a.free[class] = append(a.free[class], block)
}

// Retire makes Free leave blocks as they are, before Close: a client that
// outlives the daemon has yet to read its last completions.
func (a *Arena) Retire() { a.retired = true }

// Close unmaps the arena. The client's mappings stay valid.
func (a *Arena) Close() {
	for _, chunk := range a.chunks {
		_ = unix.Munmap(chunk)
	}
	_ = unix.Close(a.fd)
}
