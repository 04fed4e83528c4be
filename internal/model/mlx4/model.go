// Package mlx4 is the Mellanox ConnectX-3 Pro, as libmlx4 sees it. Its rings
// and records lie in the client's own memory, and its doorbells are plain stores.
package mlx4

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/internal/transport"
	"github.com/rxed-project/rxed/queue/mlx4ring"
)

const (
	vendor = connectx.PCIVendor
	part   = 0x1007

	// maxSendSlots includes the slots that stay spare.
	maxSendSlots = 1 << 14
	// clockMHz is the hardware's, so that code which takes ticks for nanoseconds goes wrong here too.
	clockMHz = 427

	ethernetCaps = abi.CapRawChecksum | abi.CapFlowSteering
)

// Kind returns the family of mlx4 devices.
func Kind() *device.Kind {
	return &device.Kind{
		Name: "mlx4", Prefix: "mlx4_", Driver: abi.DriverMLX4,
		Keys: []string{"mode", "cqe", "gids", "lmc"}, MaxPorts: 2, Configure: newModel,
	}
}

type model struct {
	profile device.Profile
	cqeSize uint32
}

func newModel(options map[string]string) (device.Model, error) {
	m := &model{profile: ethernetProfile()}
	if err := connectx.ConfigureLink(&m.profile, "mlx4", options); err != nil {
		return nil, err
	}
	if m.profile.InfiniBand {
		useInfiniBand(&m.profile)
	}
	switch gids := cmp.Or(options["gids"], "default"); {
	case gids == "default":
	case gids != "connectx" && gids != "mac":
		return nil, fmt.Errorf("gids is %q; mlx4 has default, connectx and mac", gids)
	case m.profile.InfiniBand:
		return nil, fmt.Errorf("gids=%s is a table for RoCE, and the mode is infiniband", gids)
	case gids == "mac":
		m.profile.MACBasedGIDs = true
		m.profile.PortCaps &^= abi.PortCapIPBasedGIDs
	default:
		m.profile.PairedGIDs = true
	}
	switch size := cmp.Or(options["cqe"], "64"); size {
	case "32":
		m.cqeSize = 32
	case "64":
		m.cqeSize = 64
	default:
		return nil, fmt.Errorf("cqe is %q; an mlx4 completion entry has 32 or 64 bytes", size)
	}
	return m, nil
}

func ethernetProfile() device.Profile {
	const fourLanes, tenGigabits, networkController = 2, 4, 0x028000
	return device.Profile{
		ABIVersion: abi.Mlx4Version, Description: "ConnectX-3 Pro, emulated by rxed", BoardID: "MT_1090111019",
		Firmware: 2<<32 | 42<<16 | 5000, VendorID: connectx.VendorID, PartID: part, HCAType: fmt.Sprintf("MT%d", part),
		PCI: &device.PCI{
			Vendor: vendor, Device: part, SubsystemVendor: vendor, SubsystemDevice: 0x0003, Class: networkController,
			Driver: "mlx4_core",
		},

		PortCaps: abi.PortCapCM | abi.PortCapIPBasedGIDs,
		Width:    fourLanes, Speed: tenGigabits, Rate: "40 Gb/sec (4X QDR)",

		Caps: abi.CapBadPKeyCounter | abi.CapBadQKeyCounter | abi.CapUDPortEnforce | abi.CapPortActiveEvent |
			abi.CapSysImageGUID | abi.CapRNRNak | abi.CapWindows | abi.CapWindowsType2B |
			abi.CapMemoryManagement | abi.CapXRC | ethernetCaps,
		QPTypes:            []ib.QPType{ib.RC, ib.UC, ib.UD, ib.RawPacket, ib.XRCInitiator, ib.XRCTarget},
		BlocksOwnMulticast: true, Reregister: true, ModeratesCQs: true, CompletionVectors: 8,
		Quirks:        transport.Quirks{IndexedWork: true, HasSQE: true, HasStaticRates: true},
		TimestampMask: mlx4ring.TimestampMask, ClockKHz: clockMHz * 1000,

		FlowFields: ethernet.Fields{
			Dst: ethernet.Broadcast(), Tag: math.MaxUint16, Layers: ethernet.IPv4 | ethernet.TCP | ethernet.UDP,
			SrcIP: math.MaxUint32, DstIP: math.MaxUint32, SrcPort: math.MaxUint16, DstPort: math.MaxUint16,
		},
		FlowAdvice:      "A ConnectX-3 compares neither src_mac nor ether_type; check those in the program.",
		MaxFlowPriority: 0xfff,

		MaxSendDepth: 16351, MaxReceiveDepth: 16351,
		MaxSendSGEs: 32, MaxReceiveSGEs: 32, MaxReadSGEs: 30,
		MaxInline:   mlx4ring.Shape{Stride: mlx4ring.MaxSendStride}.SendCapacities(ib.RC).Inline,
		MaxCQDepth:  1<<22 - 1,
		MaxSRQDepth: 1<<14 - 1, MaxSRQSGEs: 31,
		MaxInitiatorReads: 128, MaxResponderReads: 16, MaxMessage: 1 << 30,
		ZeroReadDepthIsOne: true, BoundRegionIsBusy: true,
	}
}

func useInfiniBand(p *device.Profile) {
	const fourteenGigabits = 16
	p.PortCaps = abi.PortCapCM
	p.Speed, p.Rate = fourteenGigabits, "56 Gb/sec (4X FDR)"
	p.Caps = p.Caps&^ethernetCaps | abi.CapUDChecksum
	p.QPTypes = slices.DeleteFunc(p.QPTypes, func(t ib.QPType) bool { return t == ib.RawPacket })
}

func (m *model) Profile() *device.Profile { return &m.profile }
