// Package limits names the machine's limit behind a failed system call, and keeps
// clients from using up the last of what the daemon itself needs.
package limits

import (
	"bufio"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/ib"
)

// Party is whose limit it is, as a message names it.
type Party string

// The parties.
const (
	Daemon Party = "the daemon"
	Client Party = "the process"
)

// Soft returns this process's limit on a resource, such as [unix.RLIMIT_NOFILE].
func Soft(resource int) uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(resource, &limit) // fails only for an unknown resource
	return limit.Cur
}

// OpenFiles is the refusal for want of descriptors.
func OpenFiles(who Party, limit uint64) *ib.Refusal {
	return ib.Refuse(unix.EMFILE, "%s has reached its limit of %d open files; start it under a higher ulimit -n",
		who, limit)
}

func addressSpace(who Party, limit uint64) *ib.Refusal {
	return ib.Refuse(unix.ENOMEM, "%s has reached its limit of %d MiB of address space; "+
		"start it under a higher ulimit -v", who, limit>>20)
}

func mappings(who Party, limit int) *ib.Refusal {
	return ib.Refuse(unix.ENOMEM, "%s has reached the limit of %d memory mappings; raise the sysctl vm.max_map_count",
		who, limit)
}

// Explain names the limit of this process that an error stands for, and returns any other
// error as it is. mapping is how many bytes the call was to map, or 0.
func Explain(who Party, err error, mapping int) error {
	switch {
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ETOOMANYREFS):
		return OpenFiles(who, Soft(unix.RLIMIT_NOFILE))
	case errors.Is(err, unix.ENFILE):
		return ib.Refuse(unix.ENFILE,
			"the machine has no open file or pipe to spare; raise the sysctl fs.file-max or fs.pipe-user-pages-hard")
	case errors.Is(err, unix.EFBIG):
		return ib.Refuse(unix.ENOMEM, "shared memory is a file, and %s may make none above %d KiB; "+
			"start it under a higher ulimit -f", who, Soft(unix.RLIMIT_FSIZE)>>10)
	case errors.Is(err, unix.ENOMEM) && mapping > 0:
		maps, openErr := os.Open("/proc/thread-self/maps")
		if openErr != nil {
			return err
		}
		defer maps.Close()
		if refusal := Mapping(who, maps, Soft(unix.RLIMIT_AS), mapping); refusal != nil {
			return refusal
		}
	}
	return err
}

// Mapping returns the limit that keeps the process with the given maps file from mapping size more bytes, or nil.
func Mapping(who Party, maps io.Reader, addressLimit uint64, size int) error {
	// A caller that has failed to map several rings gives back the others before we look.
	const givenBack = 4
	count, total := 0, uint64(0)
	for lines := bufio.NewScanner(maps); lines.Scan(); count++ {
		start, end, _ := ParseMapping(lines.Text())
		total += end - start
	}
	if limit := maxMappings(); count+givenBack >= limit {
		return mappings(who, limit)
	}
	if total+uint64(size) > addressLimit {
		return addressSpace(who, addressLimit)
	}
	return nil
}

// ParseMapping takes apart a line of a maps file. rest starts with the protections.
func ParseMapping(line string) (start, end uint64, rest string) {
	from, rest, _ := strings.Cut(line, "-")
	to, rest, _ := strings.Cut(rest, " ")
	start, _ = strconv.ParseUint(from, 16, 64)
	end, _ = strconv.ParseUint(to, 16, 64)
	return start, end, rest
}

func maxMappings() int {
	const kernelDefault = 65530
	text, _ := os.ReadFile("/proc/sys/vm/max_map_count")
	limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return kernelDefault
	}
	return limit
}
