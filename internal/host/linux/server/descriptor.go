package server

import (
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/node"
)

// descriptor is a file descriptor of the daemon, as a [node.Descriptor].
type descriptor int

func (d descriptor) ID() node.FileID {
	var stat unix.Statx_t
	if unix.Statx(int(d), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat) != nil {
		return node.FileID{}
	}
	return node.FileID{Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), Inode: node.Inode(stat.Ino)}
}

func (d descriptor) Duplicate() (node.Descriptor, error) {
	fd, err := unix.FcntlInt(uintptr(d), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return descriptor(fd), nil
}

func (d descriptor) Close() { _ = unix.Close(int(d)) }

// numberOf returns the number of a descriptor that this package made.
func numberOf(d node.Descriptor) int {
	fd, _ := d.(descriptor)
	return int(fd)
}
