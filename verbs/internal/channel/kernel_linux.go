package channel

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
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

func listKernel() (devices []proto.Device) {
	names, _ := kernelNodes()
	for _, name := range names {
		devices = append(devices, describeKernel(name))
	}
	return devices
}

// describeKernel leaves Model empty unless the device is Soft-RoCE, which alone has a parent attribute.
func describeKernel(name string) proto.Device {
	d := proto.Device{Name: name}
	if _, err := readAttribute(deviceFolder, name, "parent"); err != nil {
		return d
	}
	d.Model = "rxe"
	// The table has a thousand slots and fills from the front.
	const maxGap = 16
	var slots []string
	for len(slots) < len(d.GIDs)+maxGap {
		text, _ := readAttribute(deviceFolder, name, "ports/1/gids", strconv.Itoa(len(slots)))
		if gid, err := netip.ParseAddr(text); err == nil && !gid.IsUnspecified() {
			slots = append(slots, gid.Unmap().String())
			d.GIDs = slots
		} else {
			slots = append(slots, "")
		}
	}
	return d
}

// kernelFile is a node under /dev/infiniband.
type kernelFile struct {
	linuxFile
	node node
	raw  syscall.RawConn
	fd   int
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
		return nil, &Refusal{Errno: unix.ENODEV, Reason: fmt.Sprintf("the kernel has no RDMA device %q", name)}
	}
	path := filepath.Join(nodeFolder, file)
	fd, err := unix.Open(path, flags, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	f := &kernelFile{node: newNode(fd, name), fd: fd, rung: new(abi.PostSendResp)}
	f.raw, _ = f.node.SyscallConn() // fails only on a closed file
	return f, nil
}

func (f *kernelFile) Write(ctx context.Context, command, response []byte) error {
	defer runtime.KeepAlive(response)
	var failure error
	try := func(fd uintptr) bool {
		failure = write(int(fd), command)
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

func (f *kernelFile) Describe() (proto.Device, error) { return describeKernel(f.node.Name()), nil }

func (f *kernelFile) Map(offset uint64, size int) (*Memory, error) {
	return mapShared(f.fd, offset, size)
}

func (f *kernelFile) Alloc(size int) (*Memory, error) {
	return mapMemory(-1, 0, size, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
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

func (f *kernelFile) Posting(abi.Handle) {}

func (f *kernelFile) RingIfFailed(abi.Handle) {}

func (f *kernelFile) Idle() {}

func (f *kernelFile) Explain(abi.Handle) string { return "" }

func (f *kernelFile) Close() { f.node.Close() }
