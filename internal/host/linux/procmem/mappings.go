package procmem

import (
	"bufio"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/ib"
)

// mapping is a line of a maps file.
type mapping struct {
	start, end         uint64
	readable, writable bool
}

func isProcessFile(fd int) bool {
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
		return false
	}
	target, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	name := filepath.Base(strings.TrimSuffix(target, " (deleted)"))
	return err == nil && (name == "mem" || name == "maps")
}

// CheckRange refuses a range that is not mapped with the needed protection. It touches no page.
func (p *Process) CheckRange(addr, length uint64, write bool) error {
	if length == 0 || length <= math.MaxInt && p.View(addr, int(length)) != nil {
		return nil
	}
	if p.maps < 0 {
		return ib.Refuse(unix.EPERM, "the process could not open /proc/self/maps").
			Hint("Mount /proc, and keep the process dumpable: no setuid bit, file capability or PR_SET_DUMPABLE.")
	}
	find := p.mappingFinder()
	for at, end := addr, addr+length; at < end; {
		m, found := find(at)
		switch {
		case !found:
			return ib.Refuse(unix.EFAULT, "address %#x of the range %#x..%#x is not mapped", at, addr, end).
				Hint("Check the address and the length.")
		case write && !m.writable:
			return ib.Refuse(unix.EFAULT, "%#x..%#x is not writable, and the access flags allow writing", m.start, m.end).
				Hint("Register read-only memory without the write and atomic flags.")
		case !m.readable && !m.writable:
			return ib.Refuse(unix.EFAULT, "%#x..%#x is mapped with PROT_NONE", m.start, m.end)
		}
		at = m.end
	}
	return nil
}

// mappingFinder returns a function that finds the mappings that cover ascending addresses.
func (p *Process) mappingFinder() func(addr uint64) (mapping, bool) {
	var lines *bufio.Scanner
	return func(addr uint64) (mapping, bool) {
		if lines == nil {
			m, errno := queryMapping(p.maps, addr)
			if errno == 0 || errno == unix.ENOENT {
				return m, errno == 0
			}
			lines = bufio.NewScanner(io.NewSectionReader(descriptor(p.maps), 0, math.MaxInt64))
		}
		return scanMappings(lines, addr)
	}
}

func scanMappings(lines *bufio.Scanner, addr uint64) (mapping, bool) {
	for lines.Scan() {
		from, rest, _ := strings.Cut(lines.Text(), "-")
		to, rights, _ := strings.Cut(rest, " ")
		start, _ := strconv.ParseUint(from, 16, 64)
		if end, _ := strconv.ParseUint(to, 16, 64); end > addr && len(rights) > 1 {
			return mapping{start, end, rights[0] == 'r', rights[1] == 'w'}, start <= addr
		}
	}
	return mapping{}, false
}

type descriptor int

func (d descriptor) ReadAt(b []byte, offset int64) (int, error) {
	n, err := unix.Pread(int(d), b, offset)
	if n <= 0 {
		return 0, io.EOF
	}
	return n, err
}
