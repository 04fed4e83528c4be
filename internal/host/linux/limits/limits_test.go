package limits

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMappingNamesTheLimitThatWasReached(t *testing.T) {
	const page = "1000-2000 rw-p 0 0:0 0\n"
	if refusal := Mapping(Client, strings.NewReader(page), 0x2000, 0x1000); refusal != nil {
		t.Errorf("within both limits: %v", refusal)
	}
	refusal := Mapping(Client, strings.NewReader(page), 0x2000, 0x1001)
	if refusal == nil || !strings.Contains(refusal.Error(), "ulimit -v") {
		t.Errorf("beyond the address space: %v", refusal)
	}
	if maxMappings() > 1<<21 {
		t.Skip("this machine allows too many mappings to list")
	}
	refusal = Mapping(Client, strings.NewReader(strings.Repeat(page, maxMappings())), unix.RLIM_INFINITY, 1)
	if refusal == nil || !strings.Contains(refusal.Error(), "vm.max_map_count") {
		t.Errorf("with every mapping used: %v", refusal)
	}
}

func TestExplain(t *testing.T) {
	for errno, want := range map[unix.Errno]string{
		unix.EMFILE: "ulimit -n", unix.ETOOMANYREFS: "ulimit -n", unix.ENFILE: "fs.file-max", unix.EFBIG: "ulimit -f",
	} {
		err := Explain(Daemon, fmt.Errorf("wrapped: %w", errno), 0)
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%v became %q, which lacks %q", errno, err, want)
		}
	}
	if err := Explain(Daemon, io.EOF, 1); !errors.Is(err, io.EOF) {
		t.Errorf("another error became %v", err)
	}
}

func TestTheDaemonKeepsAReserve(t *testing.T) {
	last := int(Soft(unix.RLIMIT_NOFILE)) - reservedFiles
	if CheckDescriptor(last-1) != nil || CheckDescriptor(last) == nil || CheckConnection(last) != nil {
		t.Error("clients should get all descriptors but the reserve, and an administrator part of that")
	}
	if CheckMappings(0) != nil || CheckMappings(maxMappings()-1) == nil {
		t.Error("clients should get the first mapping, and not the last")
	}
}
