package server

import (
	"fmt"
	"io"
	"math"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/node"
)

// Memory implements [node.System].
func (p *process) Memory() node.Memory { return p.memory }

// Bell implements [node.System].
func (p *process) Bell() *proto.Bell { return &p.shared.Bell }

// LockLimit implements [node.System].
func (p *process) LockLimit() (bytes uint64, limited bool) {
	var limit unix.Rlimit
	if p.pid == 0 || unix.Prlimit(p.pid, unix.RLIMIT_MEMLOCK, nil, &limit) != nil {
		return 0, false
	}
	var caps [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(p.pid)}
	exempt := unix.Capget(&header, &caps[0]) == nil && caps[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0
	return limit.Cur, !exempt
}

// CheckRoom implements [node.System].
func (p *process) CheckRoom() error { return limits.CheckAddressSpace(0) }

// deviceFile is the memfd behind one open of a device.
type deviceFile struct{ *procmem.Arena }

// Abandoned tries the lock that the client's description holds until its last close and unmap.
func (f deviceFile) Abandoned() bool { return unix.Flock(f.FD(), unix.LOCK_EX|unix.LOCK_NB) == nil }

// NewDeviceFile implements [node.System].
func (p *process) NewDeviceFile(name string) (node.DeviceFile, node.Descriptor, error) {
	arena, err := procmem.NewArena("rxed-"+name, &p.quota)
	if err != nil {
		return nil, nil, err
	}
	fd, err := reopenForClient(arena.FD())
	if err != nil {
		arena.Close()
		return nil, nil, limits.Explain(limits.Daemon, fmt.Errorf("open %s: %w", name, err), 0)
	}
	return deviceFile{arena}, descriptor(fd), nil
}

// reopenForClient opens a memfd again: locked, marked, and at an offset where a real write() fails.
func reopenForClient(memfd int) (int, error) {
	fd, err := unix.Open("/proc/thread-self/fd/"+strconv.Itoa(memfd), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	_, err = unix.Seek(fd, math.MaxInt64, io.SeekStart)
	if err == nil {
		err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	}
	if err == nil {
		err = markAsNode(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, err
}

// markAsNode prefers the mode that every shim knows.
func markAsNode(fd int) error {
	if unix.Fchmod(fd, proto.MarkerMode) == nil {
		return nil
	}
	return unix.Fchmod(fd, proto.MarkerModeNoexec)
}
