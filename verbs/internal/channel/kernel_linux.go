package channel

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
)

const (
	nodeFolder   = "/dev/infiniband"
	uverbsFolder = "/sys/class/infiniband_verbs"
	deviceFolder = "/sys/class/infiniband"
)

func readAttribute(path ...string) (string, error) {
	text, err := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text)), err
}

// kernelNodes returns the name of each device, and that of its node.
func kernelNodes() (names, nodes []string) {
	entries, _ := os.ReadDir(uverbsFolder) // absent without the kernel's RDMA modules
	for _, entry := range entries {
		if name, err := readAttribute(uverbsFolder, entry.Name(), "ibdev"); err == nil {
			names, nodes = append(names, name), append(nodes, entry.Name())
		}
	}
	return names, nodes
}

// listKernel leaves Model empty unless the device is Soft-RoCE, which alone has a parent attribute.
func listKernel() (devices []proto.Device) {
	names, _ := kernelNodes()
	for _, name := range names {
		d := proto.Device{Name: name}
		if _, err := readAttribute(deviceFolder, name, "parent"); err == nil {
			d.Model = "rxe"
		}
		devices = append(devices, d)
	}
	return devices
}

// kernelFile is a node under /dev/infiniband.
type kernelFile struct {
	Hardware
	node  node
	raw   syscall.RawConn
	fd    int
	write func(command []byte) error
	// rung takes the doorbell's response, which nobody reads.
	rung *abi.PostSendResp
}

func openKernel(name string) (File, error) {
	file, flags := "", unix.O_RDWR|unix.O_CLOEXEC
	if name == proto.NodeCM {
		file, flags = name, flags|unix.O_NONBLOCK
	}
	names, nodes := kernelNodes()
	for i := range names {
		if names[i] == name {
			file = nodes[i]
		}
	}
	if file == "" {
		return nil, Refuse(unix.ENODEV, "the kernel has no RDMA device %q", name)
	}
	path := filepath.Join(nodeFolder, file)
	fd, err := unix.Open(path, flags, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	f := newKernelFile(os.NewFile(uintptr(fd), name), func(command []byte) error { return write(fd, command) })
	f.fd, f.rung = fd, new(abi.PostSendResp)
	return f, nil
}

func newKernelFile(file *os.File, write func(command []byte) error) *kernelFile {
	f := &kernelFile{node: newNode(file), write: write}
	f.raw, _ = file.SyscallConn() // fails only on a closed file
	return f
}

// NewCM returns an open rdma_cm node, which does not block and is named [proto.NodeCM], as a File.
// Its commands go to write, which Close waits for.
func NewCM(node *os.File, write func(command []byte) error) File { return newKernelFile(node, write) }

func (f *kernelFile) Write(ctx context.Context, command, response []byte) error {
	defer runtime.KeepAlive(response)
	var failure error
	try := func(uintptr) bool {
		failure = f.write(command)
		return !errors.Is(failure, unix.EAGAIN)
	}
	done := false
	if f.raw.Control(func(fd uintptr) { done = try(fd) }) != nil {
		return ErrClosed
	}
	if !done && f.node.Name() == proto.NodeCM {
		if err := f.node.await(ctx, try); err != nil {
			return err
		}
	}
	return failure
}

func write(fd int, command []byte) error {
	for {
		_, err := unix.Write(fd, command)
		errno, failed := errors.AsType[syscall.Errno](err)
		switch {
		case !failed:
			return nil
		case errno != unix.EINTR:
			return &Refusal{Errno: errno}
		}
	}
}

func (f *kernelFile) GIDs(port uint8) (gids []proto.GID, err error) {
	// The table has a thousand slots and fills from the front.
	const maxGap = 16
	var slots []proto.GID
	for len(slots) < len(gids)+maxGap {
		text, _ := readAttribute(deviceFolder, f.node.Name(), fmt.Sprintf("ports/%d/gids/%d", port, len(slots)))
		if gid, err := netip.ParseAddr(text); err == nil && !gid.IsUnspecified() {
			slots = append(slots, proto.GID{Addr: gid.Unmap()})
			gids = slots
		} else {
			slots = append(slots, proto.GID{})
		}
	}
	return gids, nil
}

func (f *kernelFile) Counters(port uint8) (map[string]uint64, error) {
	return ReadCounters(filepath.Join(deviceFolder, f.node.Name()), port, os.Open), nil
}

func (f *kernelFile) Map(offset uint64, size int) (*Memory, error) {
	return mapShared(f.fd, offset, size)
}

// Ring posts an empty list of work requests, which is Soft-RoCE's doorbell.
func (f *kernelFile) Ring(qp abi.Handle) error {
	const wireRequestSize = 56 // struct ib_uverbs_send_wr
	doorbell := struct {
		abi.CommandHeader
		abi.PostSend
	}{
		abi.CommandHeader{Command: abi.CmdPostSend, InWords: 8, OutWords: 1},
		abi.PostSend{Response: abi.Address(abi.Bytes(f.rung)), QPHandle: qp, WQESize: wireRequestSize},
	}
	return write(f.fd, abi.Bytes(&doorbell))
}

func (f *kernelFile) Close() { f.node.Close() }
