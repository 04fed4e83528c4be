package procmem

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// The limits on what one process may have the daemon map.
const (
	maxSharedRanges = 4096
	maxSharedBytes  = 1 << 38
)

// sharedRange is a memfd that the client has mapped at addr.
type sharedRange struct {
	addr  uint64
	bytes []byte
}

func (r *sharedRange) end() uint64 { return r.addr + uint64(len(r.bytes)) }

// after returns the index of the first range that ends after addr.
func (p *Process) after(addr uint64) int {
	i, _ := slices.BinarySearchFunc(p.shared, addr, func(r sharedRange, addr uint64) int {
		return cmp.Compare(r.end()-1, addr)
	})
	return i
}

// Share maps the memfd that the client has at addr. The caller keeps the descriptor.
func (p *Process) Share(fd int, addr, length uint64) error {
	if len(p.shared) >= maxSharedRanges || length > maxSharedBytes || p.sharedBytes+length > maxSharedBytes {
		return ib.Refuse(unix.ENOMEM, "a process may share %d buffers of %d GiB in all",
			maxSharedRanges, maxSharedBytes>>30).Blamed(ib.Normal)
	}
	// A file that can shrink, or that needs huge pages, could fault the daemon.
	var stat unix.Stat_t
	var fs unix.Statfs_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.TMPFS_MAGIC {
		return ib.Refuse(unix.EINVAL, "a shared buffer must be an ordinary memfd that is sealed against shrinking")
	}
	if unix.Fstat(fd, &stat) != nil || length == 0 || length > uint64(stat.Size) || addr+length < addr {
		return ib.Refuse(unix.EINVAL, "%d bytes at %#x do not fit a memfd of %d bytes", length, addr, stat.Size)
	}
	i := p.after(addr)
	if i < len(p.shared) && p.shared[i].addr < addr+length {
		return ib.Refuse(unix.EEXIST, "%d bytes at %#x overlap a buffer that is shared already", length, addr)
	}
	bytes, err := mapShared(fd, 0, int(length))
	if err != nil {
		return ib.Refuse(unix.ENOMEM, "the daemon cannot map %d shared bytes: %v", length, err)
	}
	p.sharedBytes += length
	p.shared = slices.Insert(p.shared, i, sharedRange{addr, bytes})
	return nil
}

// Unshare undoes Share.
func (p *Process) Unshare(addr uint64) error {
	i := p.after(addr)
	if i == len(p.shared) || p.shared[i].addr != addr {
		return ib.Refuse(unix.EINVAL, "no shared buffer starts at %#x", addr)
	}
	bytes := p.shared[i].bytes
	release(len(bytes), func() { unmap(bytes) })
	p.sharedBytes -= uint64(len(bytes))
	p.shared = slices.Delete(p.shared, i, i+1)
	return nil
}

// View implements [memory.Space].
func (p *Process) View(addr uint64, length int) []byte {
	switch {
	case p.gone:
		return nil
	case len(p.shared) == 0 && p.pins != nil:
		return p.pins.viewRing(addr, length)
	case len(p.shared) == 0:
		return nil
	}
	i := p.after(addr)
	if i == len(p.shared) || p.shared[i].addr > addr || uint64(length) > p.shared[i].end()-addr {
		return nil
	}
	return p.shared[i].bytes[addr-p.shared[i].addr:][:length]
}

func (p *Process) viewSpan(s *memory.Span) []byte {
	if s.Pages != nil {
		return s.Pages.View(s.Addr, len(s.Data))
	}
	return p.View(s.Addr, len(s.Data))
}

func partlyPinned(s *memory.Span) bool {
	run := s.Pages.From(s.Addr)
	return run != nil && run.Addr < s.Addr+uint64(len(s.Data))
}

// moveInParts moves one span that no single run of pinned pages holds, and returns 1 if it has.
func (p *Process) moveInParts(rest memory.Span, d direction) (int, error) {
	for len(rest.Data) > 0 {
		n := uint64(len(rest.Data))
		switch run := rest.Pages.From(rest.Addr); {
		case run == nil:
		case run.Addr > rest.Addr:
			n = min(n, run.Addr-rest.Addr)
		default:
			n = min(n, run.End()-rest.Addr)
		}
		part := [1]memory.Span{rest}
		part[0].Data = rest.Data[:n]
		if !p.moveShared(&part[0], d) {
			if _, err := p.movePrivate(part[:], d); err != nil {
				return 0, err
			}
		}
		rest.Addr, rest.Data = rest.Addr+n, rest.Data[n:]
	}
	return 1, nil
}

func (p *Process) moveShared(s *memory.Span, d direction) bool {
	view := p.viewSpan(s)
	switch {
	case view == nil:
		return false
	case d == reading:
		p.fence()
		copy(s.Data, view)
	default:
		if s.Last {
			p.fence()
		}
		copy(view, s.Data)
	}
	return true
}
