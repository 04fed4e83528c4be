package server

import (
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/limits"
	"github.com/rxed-project/rxed/internal/node"
)

// descriptor is a file descriptor of the daemon, as a [node.Descriptor].
type descriptor int

// statOf never waits for a file system. Its result is zero if it fails.
func statOf(fd int) (stat unix.Statx_t) {
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO|unix.STATX_TYPE, &stat)
	return stat
}

func (d descriptor) ID() node.FileID {
	stat := statOf(int(d))
	return node.FileID{Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), Inode: node.Inode(stat.Ino)}
}

func (d descriptor) Duplicate() (node.Descriptor, error) {
	fd, err := unix.FcntlInt(uintptr(d), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, limits.Explain(limits.Daemon, err, 0)
	}
	if err := limits.CheckDescriptor(fd); err != nil {
		descriptor(fd).Close()
		return nil, err
	}
	return descriptor(fd), nil
}

// Close does not wait for a file that may be a client's choice: it could be on a network, or hold
// much memory. A pipe is closed at once, since one of the daemon's would otherwise seem to be in use.
func (d descriptor) Close() {
	if statOf(int(d)).Mode&unix.S_IFMT == unix.S_IFIFO {
		proto.CloseAll(int(d))
	} else {
		go proto.CloseAll(int(d))
	}
}

// numberOf returns the number of a descriptor that this package made.
func numberOf(d node.Descriptor) int {
	fd, _ := d.(descriptor)
	return int(fd)
}
