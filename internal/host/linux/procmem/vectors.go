package procmem

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/memory"
)

// maxVectors is the kernel's limit for one call.
const maxVectors = 1024

// storesInOrder says that other processors see the copies of one system call in their order.
const storesInOrder = runtime.GOARCH == "amd64"

var fenceWord atomic.Uint32

// fence orders earlier accesses before later ones.
func fence() {
	fenceWord.Add(1)
	fenceWord.Load()
}

// vectors is the reusable argument lists of process_vm_readv and process_vm_writev.
type vectors struct {
	local  []unix.Iovec
	remote []unix.RemoteIovec
}

// transfer moves spans in one call and returns how many bytes it moved. The
// kernel pins pages once for each remote range, so neighbours are merged.
func (v *vectors) transfer(pid int, spans []memory.Span, d direction) (int, unix.Errno) {
	local, remote := v.local[:0], v.remote[:0]
	for i := range spans {
		s := &spans[i]
		if len(s.Data) == 0 {
			continue
		}
		if len(remote) > 0 && len(spans[i-1].Data) > 0 && continues(&spans[i-1], s) {
			remote[len(remote)-1].Len += len(s.Data)
		} else {
			remote = append(remote, unix.RemoteIovec{Base: uintptr(s.Addr), Len: len(s.Data)})
		}
		if len(local) > 0 && len(spans[i-1].Data) > 0 && adjacent(spans[i-1].Data, s.Data) {
			last := &local[len(local)-1]
			last.SetLen(int(last.Len) + len(s.Data))
		} else {
			local = append(local, unix.Iovec{Base: &s.Data[0]})
			local[len(local)-1].SetLen(len(s.Data))
		}
	}
	v.local, v.remote = local, remote
	if len(local) == 0 {
		return 0, 0
	}
	call := uintptr(unix.SYS_PROCESS_VM_READV)
	if d == writing {
		call = unix.SYS_PROCESS_VM_WRITEV
	}
	moved, _, errno := unix.RawSyscall6(call, uintptr(pid), uintptr(unsafe.Pointer(&local[0])), uintptr(len(local)),
		uintptr(unsafe.Pointer(&remote[0])), uintptr(len(remote)), 0)
	if errno != 0 {
		return 0, errno
	}
	return int(moved), 0
}

// mappingQuery is struct procmap_query, of Linux 6.11 and later.
type mappingQuery struct {
	size, flags, addr    uint64
	start, end, vmaFlags uint64
	_                    [7]uint64
}

// queryMapping asks a maps file for the mapping that covers addr.
func queryMapping(maps int, addr uint64) (mapping, unix.Errno) {
	const request, readable, writable = 0xc0686611, 1, 2
	q := mappingQuery{size: uint64(unsafe.Sizeof(mappingQuery{})), addr: addr}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(maps), request, uintptr(unsafe.Pointer(&q)))
	return mapping{q.start, q.end, q.vmaFlags&readable != 0, q.vmaFlags&writable != 0}, errno
}
