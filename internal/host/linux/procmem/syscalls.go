package procmem

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/memory"
)

// maxSpans is the kernel's limit on the vectors of one call, less the guard's.
const maxSpans = 1024 - 1

// guardSize is the size of the word in the guard page.
const guardSize = 8

// errNoGuard means that the pid does not stand for the address space that has the guard page.
var errNoGuard = errors.New("the guard page has gone")

// crossMemory reaches a process by its pid, with process_vm_readv and process_vm_writev.
//
// A pid may come to mean another address space at any moment. But one call deals with one
// address space, and stops at the first fault, so each call starts with the guard page.
type crossMemory struct {
	pid   int
	guard uint64
	// keepProcessor hides the calls from Go's scheduler.
	keepProcessor bool

	word   [guardSize]byte
	local  []unix.Iovec
	remote []unix.RemoteIovec
	pages  pagewise
}

// transfer moves spans in one call and returns how many bytes it moved.
func (v *crossMemory) transfer(spans []memory.Span, d direction) (int, error) {
	if d == writing || len(spans) < 2 {
		return v.transferRanges(spans, d)
	}
	read, err := v.transferRanges(v.pages.join(spans), d)
	return v.pages.split(spans, read), err
}

// transferRanges merges neighbours, since the kernel pins pages once for each remote range.
// It writes each local range by a copy of its own, which is enough to keep a span last.
func (v *crossMemory) transferRanges(spans []memory.Span, d direction) (int, error) {
	binary.NativeEndian.PutUint64(v.word[:], v.guard)
	local, remote := v.local[:0], v.remote[:0]
	local = append(local, unix.Iovec{Base: &v.word[0], Len: guardSize})
	remote = append(remote, unix.RemoteIovec{Base: uintptr(v.guard), Len: guardSize})
	for i := range spans {
		s := &spans[i]
		if len(s.Data) == 0 {
			continue
		}
		follows := i > 0 && len(spans[i-1].Data) > 0
		touches := follows && spans[i-1].Addr+uint64(len(spans[i-1].Data)) == s.Addr
		ordered := follows && (spans[i-1].Last || s.Last)
		if touches && (!ordered || d == writing) {
			remote[len(remote)-1].Len += len(s.Data)
		} else {
			remote = append(remote, unix.RemoteIovec{Base: uintptr(s.Addr), Len: len(s.Data)})
		}
		if follows && !ordered && adjacent(spans[i-1].Data, s.Data) {
			last := &local[len(local)-1]
			last.SetLen(int(last.Len) + len(s.Data))
		} else {
			local = append(local, unix.Iovec{Base: &s.Data[0]})
			local[len(local)-1].SetLen(len(s.Data))
		}
	}
	v.local, v.remote = local, remote
	moved, errno := v.call(d)
	switch {
	case errno != 0 && errno != unix.EFAULT:
		return 0, errno
	case errno != 0, moved < guardSize, binary.NativeEndian.Uint64(v.word[:]) != v.guard:
		return 0, errNoGuard
	}
	return int(moved) - guardSize, nil
}

func (v *crossMemory) call(d direction) (moved uintptr, errno unix.Errno) {
	number := uintptr(unix.SYS_PROCESS_VM_READV)
	if d == writing {
		number = unix.SYS_PROCESS_VM_WRITEV
	}
	pid, local, remote := uintptr(v.pid), unsafe.Pointer(&v.local[0]), unsafe.Pointer(&v.remote[0])
	locals, remotes := uintptr(len(v.local)), uintptr(len(v.remote))
	if v.keepProcessor {
		moved, _, errno = unix.RawSyscall6(number, pid, uintptr(local), locals, uintptr(remote), remotes, 0)
	} else {
		moved, _, errno = unix.Syscall6(number, pid, uintptr(local), locals, uintptr(remote), remotes, 0)
	}
	return moved, errno
}

// mappingQuery is struct procmap_query, of Linux 6.11 and later.
type mappingQuery struct {
	size, flags, addr    uint64
	start, end, vmaFlags uint64
	_, offset, inode     uint64
	major, minor         uint32
	_                    [3]uint64
}

// queryMapping asks a maps file for the mapping that covers addr.
func queryMapping(maps int, addr uint64) (memory.Mapping, unix.Errno) {
	const request, readable, writable, shared = 0xc0686611, 1, 2, 8
	q := mappingQuery{size: uint64(unsafe.Sizeof(mappingQuery{})), addr: addr}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(maps), request, uintptr(unsafe.Pointer(&q)))
	return memory.Mapping{
		Start: q.start, End: q.end, Offset: q.offset, File: memory.File{Major: q.major, Minor: q.minor, Inode: q.inode},
		Readable: q.vmaFlags&readable != 0, Writable: q.vmaFlags&writable != 0, Shared: q.vmaFlags&shared != 0,
	}, errno
}
