package procmem

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/memory"
)

// The pin file is sparse. Each piece starts a slot of its own and fills at most half, so a mapping
// that grows behind the shim's back finds zeros. No slot is used twice: a private mapping of it may remain.
const (
	pinFileBytes  = 1 << 62
	slotBytes     = 1 << 33
	maxPieceBytes = slotBytes / 2
)

// pinFile is the memfd into which one process moves its pinned pages. Its size is sealed, so the
// process cannot fault the daemon.
type pinFile struct {
	fd   int
	id   memory.File
	page uint64
	// pieces is by offset. next is the offset of the next.
	pieces map[uint64]*piece
	next   uint64
	// bytes is how much the pieces map.
	bytes, maxBytes uint64
}

// piece is the pages of one move, as the daemon maps them.
type piece struct {
	offset uint64
	bytes  []byte
	// holds counts the holds on each page, and held the pages that have any.
	holds []uint32
	held  int
}

func newPinFile() (*pinFile, error) {
	// There, the first touch of a page may end in SIGBUS.
	if mode, _ := os.ReadFile("/proc/sys/vm/overcommit_memory"); strings.TrimSpace(string(mode)) == "2" {
		return nil, errors.New("the sysctl vm.overcommit_memory is 2, under which shared memory can fail at any time")
	}
	fd, err := newSealedFile("rxed-pinned", pinFileBytes, unix.F_SEAL_GROW)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	var machine unix.Sysinfo_t
	if err := errors.Join(unix.Fstat(fd, &stat), unix.Sysinfo(&machine)); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return &pinFile{
		fd: fd, id: memory.File{Major: unix.Major(stat.Dev), Minor: unix.Minor(stat.Dev), Inode: stat.Ino},
		page: uint64(os.Getpagesize()), pieces: map[uint64]*piece{},
		maxBytes: min(machine.Totalram*uint64(machine.Unit), maxSharedBytes),
	}, nil
}

// mayBeKin reports whether a file may be a pin file: this one, a parent's, or an earlier daemon's.
func (f *pinFile) mayBeKin(other memory.File) bool {
	return other.Major == f.id.Major && other.Minor == f.id.Minor
}

var errTooManyMappings = fmt.Errorf("a process may have %d mappings of pinned memory", proto.MaxPinnedMappings)

// newPiece maps the start of a new slot. Nothing holds its pages yet.
func (f *pinFile) newPiece(length uint64) (*piece, error) {
	switch {
	case len(f.pieces) >= proto.MaxPinnedMappings:
		return nil, errTooManyMappings
	case f.bytes+length > f.maxBytes:
		return nil, fmt.Errorf("a process may pin %d MiB on this machine", f.maxBytes>>20)
	case f.next == pinFileBytes:
		return nil, fmt.Errorf("a process may pin memory %d times", pinFileBytes/slotBytes)
	case limits.CheckMappings(2*int(mapped.Load())) != nil: // Rings need the other half.
		return nil, errors.New("the daemon has used half of the mappings that the sysctl vm.max_map_count allows")
	}
	bytes, err := mapShared(f.fd, int64(f.next), int(length))
	if err != nil {
		return nil, err
	}
	p := &piece{offset: f.next, bytes: bytes, holds: make([]uint32, length/f.page)}
	f.pieces[p.offset] = p
	f.next, f.bytes = f.next+slotBytes, f.bytes+length
	return p, nil
}

// heldParts returns the piece at an offset, and those of the length bytes from there that something holds.
// They are counted from the piece's start.
func (f *pinFile) heldParts(offset, length uint64) (p *piece, parts []interval) {
	p = f.pieces[offset-offset%slotBytes]
	if p == nil {
		return nil, nil
	}
	start := offset - p.offset
	for at, end := start, min(start+length, uint64(len(p.bytes))); at < end; at += f.page {
		if p.holds[at/f.page] > 0 {
			parts = extend(parts, interval{at, at + f.page})
		}
	}
	return p, parts
}

func (f *pinFile) hold(p *piece, part interval) {
	holds := p.holds[part.start/f.page : part.end/f.page]
	for i := range holds {
		if holds[i] == 0 {
			p.held++
		}
		holds[i]++
	}
}

// release undoes hold, and returns the parts that nothing holds any more.
func (f *pinFile) release(p *piece, part interval) (freed []interval) {
	for at, i := part.start, part.start/f.page; at < part.end; at, i = at+f.page, i+1 {
		p.holds[i]--
		if p.holds[i] == 0 {
			p.held--
			freed = extend(freed, interval{at, at + f.page})
		}
	}
	f.dropIfUnheld(p)
	return freed
}

func (f *pinFile) dropIfUnheld(p *piece) {
	if p.held == 0 {
		delete(f.pieces, p.offset)
		f.bytes -= uint64(len(p.bytes))
		release(len(p.bytes), func() { unmap(p.bytes) })
	}
}

// close leaves the pages to the process, which may outlive the daemon. The last close may free much, and take long.
func (f *pinFile) close() {
	pieces := f.pieces
	f.pieces = nil
	go func() {
		for _, p := range pieces {
			unmap(p.bytes)
		}
		_ = unix.Close(f.fd)
	}()
}
