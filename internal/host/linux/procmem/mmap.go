package procmem

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/host/linux/limits"
)

// largeBytes is the size from which giving pages back takes milliseconds, and so is done off the loop.
const largeBytes = 4 << 20

// mapped counts the mappings made for clients. The kernel's limit is on the process, however many daemons it holds.
var mapped atomic.Int64

// newSealedFile makes a memfd that cannot shrink, and can get no seals but the given ones.
func newSealedFile(name string, size int64, seals int) (int, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, limits.Explain(limits.Daemon, fmt.Errorf("create shared memory: %w", err), 0)
	}
	if err := limits.CheckDescriptor(fd); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	err = unix.Ftruncate(fd, size)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, limits.Explain(limits.Daemon, fmt.Errorf("seal shared memory: %w", err), 0)
	}
	return fd, nil
}

// mapShared avoids [unix.Mmap], which would wait for a slow [unix.Munmap] in another goroutine.
func mapShared(fd int, offset int64, size int) ([]byte, error) {
	if err := limits.CheckMappings(int(mapped.Load())); err != nil {
		return nil, err
	}
	if err := limits.CheckAddressSpace(size); err != nil {
		return nil, err
	}
	start, err := unix.MmapPtr(fd, offset, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, limits.Explain(limits.Daemon, err, size)
	}
	mapped.Add(1)
	return unsafe.Slice((*byte)(start), size), nil
}

func unmap(mappings ...[]byte) {
	for _, b := range mappings {
		_ = unix.MunmapPtr(unsafe.Pointer(&b[0]), uintptr(len(b)))
		mapped.Add(-1)
	}
}

// release runs f, which gives back size bytes of memory, without holding up the loop.
func release(size int, f func()) {
	if size < largeBytes {
		f()
	} else {
		go f()
	}
}
