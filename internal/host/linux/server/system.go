package server

import (
	"fmt"
	"io"
	"math"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
	"github.com/rxed-project/rxed/internal/node"
)

// Memory implements [node.System].
func (p *process) Memory() node.Memory { return p.memory }

// Bell implements [node.System].
func (p *process) Bell() *proto.Bell { return p.bell }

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
		return nil, nil, fmt.Errorf("open %s: %w", name, err)
	}
	return deviceFile{arena}, descriptor(fd), nil
}

// reopenForClient opens a memfd again: locked, marked, and at an offset where a real write() fails.
func reopenForClient(memfd int) (int, error) {
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(memfd), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if _, err = unix.Seek(fd, math.MaxInt64, io.SeekStart); err == nil {
		err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	}
	if err == nil {
		err = unix.Fchmod(fd, proto.MarkerMode)
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, err
}

// NewEventQueue implements [node.System].
func (p *process) NewEventQueue(recordSize int, abandoned func()) (node.EventQueue, node.Descriptor, error) {
	pipe, fd, err := p.newPipe(recordSize, abandoned)
	if err != nil {
		return nil, nil, err
	}
	return &eventQueue{pipe, map[node.Source]uint64{}}, descriptor(fd), nil
}

// eventQueue tells a source's records by their first word.
type eventQueue struct {
	*Pipe
	elements map[node.Source]uint64
}

func (q *eventQueue) Push(source node.Source, record []byte) error {
	q.elements[source] = abi.Decode[uint64](record)
	if !q.Pipe.Push(record) {
		return node.ErrNoReader
	}
	return nil
}

func (q *eventQueue) Withdraw(source node.Source) uint32 {
	element := q.elements[source]
	delete(q.elements, source)
	return q.Remove(func(record []byte) bool { return abi.Decode[uint64](record) == element })
}

// NewReadiness implements [node.System].
func (p *process) NewReadiness(abandoned func()) (node.Readiness, node.Descriptor, error) {
	pipe, fd, err := p.newPipe(1, abandoned)
	if err != nil {
		return nil, nil, err
	}
	if err := unix.Fchmod(fd, proto.MarkerMode); err != nil {
		pipe.Close()
		proto.CloseAll(fd)
		return nil, nil, err
	}
	return pipe, descriptor(fd), nil
}
