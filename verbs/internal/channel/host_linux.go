package channel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
)

func (h systemSource) List() ([]proto.Device, error) {
	if h.Socket == "" {
		return listKernel(), nil
	}
	c, err := connect(Host(h))
	if err != nil {
		return nil, err
	}
	defer c.release()
	return c.list()
}

func (h systemSource) Open(name string) (File, error) {
	if h.Socket == "" {
		return openKernel(name)
	}
	c, err := connect(Host(h))
	if err != nil {
		return nil, err
	}
	f, err := c.open(name)
	if err != nil {
		c.release()
		return nil, err
	}
	return f, nil
}

// linuxFile is what the kernel's files and the daemon's have in common: addresses and descriptors are the
// process's own.
type linuxFile struct{}

func (linuxFile) Expose(buf []byte, _ uint64) (uint64, func()) { return abi.Address(buf), func() {} }

func (linuxFile) Pass(file *os.File) (number int32, done func(), err error) {
	number = int32(file.Fd())
	if number < 0 {
		return -1, nil, os.ErrClosed
	}
	return number, func() { runtime.KeepAlive(file) }, nil
}

// Events makes reads park in the runtime's poller.
func (linuxFile) Events(fd int32) io.ReadCloser {
	_ = unix.SetNonblock(int(fd), true) // cannot fail on an open descriptor
	return os.NewFile(uintptr(fd), "RDMA events")
}

func mapShared(fd int, offset uint64, size int) (*Memory, error) {
	return mapMemory(fd, offset, size, unix.MAP_SHARED)
}

func mapMemory(fd int, offset uint64, size, flags int) (*Memory, error) {
	b, err := unix.Mmap(fd, int64(offset), size, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes: %w", size, err)
	}
	return &Memory{Bytes: b, free: func() { _ = unix.Munmap(b) }}, nil
}

// node is a descriptor on which goroutines take turns to wait.
type node struct {
	*os.File
	turn chan struct{}
}

func newNode(file *os.File) node { return node{file, make(chan struct{}, 1)} }

// await calls try, and again whenever the descriptor turns readable, until it returns true.
func (n node) await(ctx context.Context, try func(fd uintptr) bool) error {
	select {
	case n.turn <- struct{}{}:
		defer func() { <-n.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	raw, err := n.SyscallConn()
	if err != nil {
		return ErrClosed
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = n.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	err = raw.Read(try)
	if !stop() {
		<-interrupted
		_ = n.SetReadDeadline(time.Time{})
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return ctx.Err()
	default:
		return ErrClosed
	}
}
