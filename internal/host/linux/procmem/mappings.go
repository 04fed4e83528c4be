package procmem

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
)

// maxLookups bounds the mappings that one check looks at, to about a millisecond's worth.
const maxLookups = 2048

// lookup is the result of looking for the mapping that covers an address.
type lookup uint8

const (
	found lookup = iota
	unmapped
	// unknown is for a process with very many mappings, and for the maps file of a thread that has ended.
	unknown
)

func pathOf(fd int) string {
	target, _ := os.Readlink("/proc/thread-self/fd/" + strconv.Itoa(fd))
	return strings.TrimSuffix(target, " (deleted)")
}

// OwnerOf returns the pid in the name of the mem file among a greeting's files, or 0.
func OwnerOf(files []int) int {
	for _, fd := range files {
		var pid int
		_, err := fmt.Sscanf(pathOf(fd), "/proc/%d/", &pid)
		if err == nil && procFileName(fd) == "mem" {
			return pid
		}
	}
	return 0
}

// procFileName returns "mem" or "maps" for those files of /proc, and "" for any other.
func procFileName(fd int) string {
	name := filepath.Base(pathOf(fd))
	var fs unix.Statfs_t
	if name != "mem" && name != "maps" || unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
		return ""
	}
	return name
}

// CheckRange refuses a range that is not mapped with the needed protection.
// It touches no page, unless the mappings cannot be looked up.
func (p *Process) CheckRange(addr, length uint64, write bool) error {
	if length == 0 || length <= math.MaxInt && p.View(addr, int(length)) != nil {
		return nil
	}
	const remedy = "Mount /proc, and keep the process dumpable: no setuid bit, file capability or PR_SET_DUMPABLE."
	switch {
	case p.method == Descriptor && p.mem < 0:
		return ib.Refuse(unix.EPERM, "%v", errUnreachable).Hint(remedy)
	case p.maps < 0:
		return ib.Refuse(unix.EPERM, "the process could not open /proc/self/maps").Hint(remedy)
	}
	finder := mappingFinder{maps: p.maps}
	for at, end := addr, addr+length; at < end; {
		m, result := finder.find(at)
		switch {
		case result == unknown:
			return p.checkEnds(addr, end)
		case result == unmapped:
			return notMapped(at, addr, end)
		case write && !m.Writable:
			return ib.Refuse(unix.EFAULT, "%#x..%#x is not writable, and the access flags allow writing",
				m.Start, m.End).
				Hint("Register read-only memory without the write and atomic flags.")
		case !m.Readable && !m.Writable:
			return ib.Refuse(unix.EFAULT, "%#x..%#x is mapped with PROT_NONE", m.Start, m.End)
		}
		at = m.End
	}
	return nil
}

func notMapped(at, start, end uint64) error {
	return ib.Refuse(unix.EFAULT, "address %#x of the range %#x..%#x is not mapped", at, start, end).
		Hint("Check the address and the length.")
}

// checkEnds reads the first and the last byte of a range. A fault between them fails the request that meets it.
func (p *Process) checkEnds(start, end uint64) error {
	ends := []memory.Span{{Addr: start, Data: []byte{0}}, {Addr: end - 1, Data: []byte{0}}}
	n, err := p.Read(ends)
	if err != nil {
		return notMapped(ends[n].Addr, start, end)
	}
	return nil
}

// Mappings returns the mappings that cover a range, up to its first gap or as far as they can be looked up.
func (p *Process) Mappings(addr, length uint64) (all []memory.Mapping) {
	finder := mappingFinder{maps: p.maps}
	for end := addr + length; addr < end; {
		m, result := finder.find(addr)
		if result != found {
			break
		}
		all, addr = append(all, m), m.End
	}
	return all
}

// describe reads what follows the addresses in a line of a maps file.
func describe(start, end uint64, rest string) memory.Mapping {
	m := memory.Mapping{Start: start, End: end}
	var rights string
	_, _ = fmt.Sscanf(rest, "%s %x %x:%x %d", &rights, &m.Offset, &m.File.Major, &m.File.Minor, &m.File.Inode)
	has := func(right string) bool { return strings.Contains(rights, right) }
	m.Readable, m.Writable, m.Shared = has("r"), has("w"), has("s")
	return m
}

// mappingFinder finds the mappings that cover ascending addresses.
type mappingFinder struct {
	maps    int
	lookups int
	// lines is nil for as long as the kernel answers queries, as it does from Linux 6.11 on.
	lines *bufio.Scanner
}

func (f *mappingFinder) find(addr uint64) (memory.Mapping, lookup) {
	for f.lookups < maxLookups {
		f.lookups++
		if f.lines == nil {
			switch m, errno := queryMapping(f.maps, addr); errno {
			case 0:
				return m, found
			case unix.ENOENT:
				return m, unmapped
			}
			f.lines = bufio.NewScanner(readFromStart(f.maps))
		}
		if !f.lines.Scan() {
			if f.lines.Err() != nil {
				break
			}
			return memory.Mapping{}, unmapped
		}
		start, end, rest := limits.ParseMapping(f.lines.Text())
		switch {
		case start > addr:
			return memory.Mapping{}, unmapped
		case end > addr:
			return describe(start, end, rest), found
		}
	}
	return memory.Mapping{}, unknown
}

// OpenMaps returns the text of the process's maps file, which another goroutine may read.
func (p *Process) OpenMaps() (io.ReadCloser, error) {
	fd, err := unix.FcntlInt(uintptr(p.maps), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{readFromStart(fd), descriptor(fd)}, nil
}

func readFromStart(fd int) io.Reader { return io.NewSectionReader(descriptor(fd), 0, math.MaxInt64) }

type descriptor int

func (d descriptor) ReadAt(b []byte, offset int64) (int, error) {
	n, err := unix.Pread(int(d), b, offset)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return max(n, 0), err
}

func (d descriptor) Close() error { return unix.Close(int(d)) }
