package channel

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
)

// Hardware is the part of a [File] for a device that is not an emulator's: it reaches all memory alike,
// needs no processor, and gives no reasons.
type Hardware struct{ linuxFile }

// Alloc implements [File].
func (Hardware) Alloc(size int) (*Memory, error) {
	return mapMemory(-1, 0, size, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
}

// Posting implements [File].
func (Hardware) Posting(abi.Handle) {}

// RingIfFailed implements [File].
func (Hardware) RingIfFailed(abi.Handle) {}

// Idle implements [File].
func (Hardware) Idle() {}

// Explain implements [File].
func (Hardware) Explain(abi.Handle) string { return "" }

// ReadCounters returns the counters of a port of the device with the given folder in sysfs.
// It leaves out those that cannot be read: the kernel lists some that a device does not keep.
func ReadCounters(device string, port uint8, open func(path string) (*os.File, error)) map[string]uint64 {
	counters := map[string]uint64{}
	for _, group := range []string{"counters", "hw_counters"} {
		path := fmt.Sprintf("%s/ports/%d/%s/", device, port, group)
		folder, err := open(path)
		if err != nil {
			continue
		}
		names, _ := folder.Readdirnames(0)
		folder.Close()
		for _, name := range names {
			// lifespan is a setting: how long the kernel keeps the values.
			if value, err := readNumber(path+name, open); err == nil && name != "lifespan" {
				counters[name] = value
			}
		}
	}
	return counters
}

func readNumber(path string, open func(string) (*os.File, error)) (uint64, error) {
	file, err := open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
}
