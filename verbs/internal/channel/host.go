package channel

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/wire/roce"
)

// Host is an emulator in this process, else a daemon, else the kernel. All files
// that a process opens on equal Hosts belong to one owner.
type Host struct {
	Socket, Token string
	InProcess     *InProcess
}

// InProcess is an emulator inside the process, which is reached without a socket.
type InProcess struct{ source Source }

// NewInProcess wraps a source, so that the library can hold one without depending on the emulator.
func NewInProcess(source Source) *InProcess { return &InProcess{source} }

// Source is where a host's devices come from.
type Source interface {
	List() ([]proto.Device, error)
	// Open opens a device by name, or [proto.NodeCM].
	Open(name string) (File, error)
	// OpenFiles names the nodes that this process has open on an emulator.
	OpenFiles() []string
	// RandomPSN draws the first PSN of a QP.
	RandomPSN() roce.PSN
}

// Source returns the source of the host's devices.
func (h Host) Source() Source {
	if h.InProcess != nil {
		return h.InProcess.source
	}
	return systemSource(h)
}

// Emulated is false for the kernel.
func (h Host) Emulated() bool { return h.InProcess != nil || h.Socket != "" }

// systemSource is a daemon or the kernel.
type systemSource Host

func (systemSource) RandomPSN() roce.PSN { return rand.N(roce.MaxPSN) }

// FindGIDs returns the table of a port in a list of devices.
func FindGIDs(devices []proto.Device, name string, port uint8) ([]proto.GID, error) {
	i := slices.IndexFunc(devices, func(d proto.Device) bool { return d.Name == name })
	if i < 0 {
		return nil, ErrLost
	}
	if ports := devices[i].Ports; ports != nil {
		return ports[port-1].GIDs, nil
	}
	// An older daemon has one port.
	gids := make([]proto.GID, len(devices[i].GIDs))
	for slot, text := range devices[i].GIDs {
		gids[slot].Addr, _ = netip.ParseAddr(text) // an empty slot does not parse
	}
	return gids, nil
}
