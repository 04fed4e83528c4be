package verbs

import (
	"os"
	"strings"
	"syscall"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/libibverbs"
)

// Host is a source of devices: an rxed daemon, an emulator in this process or, as the zero value, the kernel.
// With the build tag libibverbs, the kernel's devices are all those that libibverbs has a provider for.
type Host struct {
	// Socket is the path of the daemon's socket.
	Socket string
	// Token names the run that the process belongs to, if any.
	Token string
	// InProcess, if set, takes the place of Socket and Token.
	InProcess *InProcess `json:"-"`
}

// InProcess is an emulator inside the process, which is reached without a socket. It is opaque:
// only package verbstest can make one.
type InProcess = channel.InProcess

// DefaultHost returns the daemon that "rxed run" or "rxed env" put in the environment, or else the kernel.
// With the build tag libibverbs it is always the zero Host: "rxed run" then reaches the program as it does one in C.
func DefaultHost() Host {
	if libibverbs.Linked {
		return Host{}
	}
	return Host{Socket: os.Getenv(proto.EnvSocket), Token: os.Getenv(proto.EnvToken)}
}

func (h Host) source() channel.Source { return libibverbs.SourceOf(channel.Host(h)) }

// Open opens a device of the [DefaultHost], or its first if name is empty.
func Open(name string) (*Device, error) { return DefaultHost().Open(name) }

// Devices returns the names of the host's devices that this package can open.
func (h Host) Devices() ([]string, error) {
	devices, err := h.source().List()
	return usable(devices), failed("list RDMA devices", err)
}

func usable(devices []proto.Device) (names []string) {
	for _, d := range devices {
		if providers[d.Model] != nil {
			names = append(names, d.Name)
		}
	}
	return names
}

// Open opens a device, or the first if name is empty. Each call gives a separate context.
func (h Host) Open(name string) (*Device, error) {
	d, err := h.open(name)
	if name == "" {
		name = "an RDMA device"
	}
	return d, failed("open "+name, err)
}

const (
	needsRun = `start the program with "rxed run --"`
	needsTag = `for a real NIC, build with cgo and "-tags libibverbs"`
)

func (h Host) open(name string) (*Device, error) {
	devices, err := h.source().List()
	if err != nil {
		return nil, err
	}
	for _, d := range devices {
		switch open := providers[d.Model]; {
		case open != nil && (name == "" || name == d.Name):
			return openDevice(h, d, open)
		case name == d.Name:
			return nil, channel.Refuse(syscall.EOPNOTSUPP, "this build has no provider for it; "+needsTag)
		}
	}
	switch names := usable(devices); {
	case names != nil:
		return nil, channel.Refuse(syscall.ENODEV, "no such device; choose from %s", strings.Join(names, ", "))
	case channel.Host(h).Emulated():
		return nil, channel.Refuse(syscall.ENODEV, "the daemon shows no device that this package can open")
	case libibverbs.Linked:
		return nil, channel.Refuse(syscall.ENODEV, "libibverbs finds no device; install its providers, or "+needsRun)
	default:
		return nil, channel.Refuse(syscall.ENODEV, "the kernel has no Soft-RoCE device; "+needsRun+"; "+needsTag)
	}
}
