package limits

import (
	"os"
	"runtime/metrics"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// What the daemon keeps for itself. Go's runtime ends the process if it cannot map memory.
const (
	// reservedFiles serve commands that carry or open a descriptor, and "rxed status".
	reservedFiles        = 32
	reservedMappings     = 1024
	reservedAddressSpace = 128 << 20
)

// CheckDescriptor refuses to let a client have the daemon keep a new descriptor, if too few are left.
// The kernel gives out the lowest free number, so a high one means that all below it are taken.
func CheckDescriptor(fd int) error { return checkDescriptor(fd, reservedFiles) }

// CheckConnection is like [CheckDescriptor] for a connection that may yet prove to be an administrator's.
func CheckConnection(fd int) error { return checkDescriptor(fd, reservedFiles/2) }

func checkDescriptor(fd int, reserved uint64) error {
	limit := Soft(unix.RLIMIT_NOFILE)
	// Under a tiny limit, the reserve shrinks with it.
	reserved = reserved * min(limit, 8*reservedFiles) / (8 * reservedFiles)
	if uint64(fd) >= limit-reserved {
		return OpenFiles(Daemon, limit)
	}
	return nil
}

// CheckMappings refuses one more mapping to a daemon that has made count of them for its clients, if too few are left.
func CheckMappings(count int) error {
	if count < reservedMappings {
		return nil
	}
	if limit := maxMappings(); count >= limit-reservedMappings {
		return mappings(Daemon, limit)
	}
	return nil
}

// CheckAddressSpace refuses to let the daemon take size more bytes, if too few would be left.
func CheckAddressSpace(size int) error {
	limit := Soft(unix.RLIMIT_AS)
	if limit == unix.RLIM_INFINITY {
		return nil
	}
	// Trying would take the reserve for a moment, from under the runtime.
	used, known := addressSpaceUsed()
	if known && used+uint64(size)+reservedAddressSpace+liveHeap() > limit {
		return addressSpace(Daemon, limit)
	}
	return nil
}

func addressSpaceUsed() (bytes uint64, known bool) {
	text, _ := os.ReadFile("/proc/thread-self/statm")
	first, _, _ := strings.Cut(string(text), " ")
	pages, err := strconv.ParseUint(first, 10, 64)
	return pages * uint64(os.Getpagesize()), err == nil
}

// liveHeap is also how much garbage the runtime may gather before it collects.
func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
