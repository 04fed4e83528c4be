package channel

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"math/rand/v2"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
)

// guardPage returns the address of the process's guard page, or 0; see [proto.GuardAlignment].
var guardPage = sync.OnceValue(func() uint64 {
	// The kernel's own choice is in the upper half of the address space, whatever size that has.
	sample, err := mapPage(0)
	if err != nil {
		return 0
	}
	unmapPage(sample)
	half := uint64(1) << (bits.Len64(uint64(sample)) - 1)
	place := uintptr(half+rand.Uint64N(half/4)) &^ (proto.GuardAlignment - 1) //nolint:gosec // It need not be secret.
	page, err := mapPage(place)
	if err != nil {
		return 0
	}
	if page != place || !prepareGuard(page) {
		unmapPage(page)
		return 0
	}
	return uint64(page)
})

func mapPage(hint uintptr) (uintptr, error) {
	const protection = unix.PROT_READ | unix.PROT_WRITE
	const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	const noFile = ^uintptr(0)
	page, _, errno := unix.Syscall6(unix.SYS_MMAP, hint, 1, protection, flags, noFile, 0)
	if errno != 0 {
		return 0, errno
	}
	return page, nil
}

func unmapPage(page uintptr) { _, _, _ = unix.Syscall(unix.SYS_MUNMAP, page, 1, 0) }

func prepareGuard(page uintptr) bool {
	word := unsafe.Slice((*byte)(unsafe.Add(nil, page)), 8)
	binary.NativeEndian.PutUint64(word, uint64(page))
	return unix.Madvise(word, unix.MADV_DONTFORK) == nil
}

// openSelf opens the files through which a daemon that may not trace this process still reaches its memory.
// The daemon can do without either, but a shortage of descriptors is no reason to.
func openSelf() (fds []int, err error) {
	mem, memErr := unix.Open("/proc/thread-self/mem", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if memErr == nil {
		fds = append(fds, mem)
	}
	maps, mapsErr := openMaps()
	if mapsErr == nil {
		fds = append(fds, maps)
	}
	if errors.Is(errors.Join(memErr, mapsErr), unix.EMFILE) {
		proto.CloseAll(fds...)
		return nil, unix.EMFILE
	}
	return fds, nil
}

// openMaps prefers the process's file, since a thread's stops working when the thread ends.
// But the process's is empty if the main thread had ended.
func openMaps() (int, error) {
	fd, err := openIn("/proc/self", "maps")
	if err == nil {
		if n, _ := unix.Pread(fd, make([]byte, 1), 0); n == 1 {
			return fd, nil
		}
		proto.CloseAll(fd)
	}
	return unix.Open("/proc/thread-self/maps", unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// openIn goes by way of the folder, because qemu-user makes up a file that is opened as /proc/self/maps.
func openIn(folder, name string) (int, error) {
	dir, err := unix.Open(folder, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer proto.CloseAll(dir)
	return unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}
