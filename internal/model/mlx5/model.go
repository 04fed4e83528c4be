// Package mlx5 is the ConnectX-5 and its successors, as libmlx5 sees them without DEVX. Its rings and
// records lie in the client's own memory, and its doorbells are plain stores. Many programs write both themselves.
package mlx5

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/internal/transport"
)

const (
	maxSendBlocks    = 1 << 15
	maxReceiveDepth  = 1 << 15
	maxReceiveStride = 512
	// clockKHz is the hardware's, so that code which takes ticks for nanoseconds goes wrong here too.
	clockKHz = 156_250
)

// Kind returns the family of mlx5 devices. Middleware prefers one to any other device, so none is there by default.
func Kind() *device.Kind {
	return &device.Kind{
		Name: "mlx5", Prefix: "mlx5_", Driver: abi.DriverMLX5, Optional: true,
		Keys: []string{"mode", "part", "lmc"}, Configure: newModel,
	}
}

// part is what tells one card from another. Here they all work alike.
type part struct {
	name, boardID string
	id            uint16
	firmware      uint64
	// speed is the port query's code for a lane, of which there are four.
	speed uint8
	rate  string
}

const (
	edr, edrRate = 32, "100 Gb/sec (4X EDR)"
	hdr, hdrRate = 64, "200 Gb/sec (4X HDR)"
	ndr, ndrRate = 128, "400 Gb/sec (4X NDR)"
)

var parts = map[string]part{
	"cx5":   {"ConnectX-5", "MT_0000000010", 0x1017, 16<<32 | 35<<16 | 3006, edr, edrRate},
	"cx6":   {"ConnectX-6", "MT_0000000223", 0x101b, 20<<32 | 39<<16 | 1002, hdr, hdrRate},
	"cx6dx": {"ConnectX-6 Dx", "MT_0000000359", 0x101d, 22<<32 | 39<<16 | 1002, edr, edrRate},
	"cx7":   {"ConnectX-7", "MT_0000000838", 0x1021, 28<<32 | 39<<16 | 1002, ndr, ndrRate},
}

type model struct{ profile device.Profile }

func newModel(options map[string]string) (device.Model, error) {
	card, known := parts[cmp.Or(options["part"], "cx5")]
	if !known {
		return nil, fmt.Errorf("part is %q; mlx5 has %s", options["part"],
			strings.Join(slices.Sorted(maps.Keys(parts)), ", "))
	}
	p := ethernetProfile(card)
	if err := connectx.ConfigureLink(&p, "mlx5", options); err != nil {
		return nil, err
	}
	if p.InfiniBand {
		const infiniBandController = 0x020700
		p.PairedGIDs, p.PortCaps, p.PCI.Class = false, abi.PortCapCM, infiniBandController
	}
	return &model{p}, nil
}

func ethernetProfile(card part) device.Profile {
	const fourLanes, ethernetController = 2, 0x020000
	return device.Profile{
		ABIVersion: abi.Mlx5Version, Description: card.name + ", emulated by rxed", BoardID: card.boardID,
		Firmware: card.firmware, VendorID: connectx.VendorID, PartID: uint32(card.id),
		HCAType: fmt.Sprintf("MT%d", card.id),
		PCI: &device.PCI{
			Vendor: connectx.PCIVendor, Device: card.id, SubsystemVendor: connectx.PCIVendor, SubsystemDevice: 0x0007,
			Class: ethernetController, Driver: "mlx5_core",
		},

		PairedGIDs: true, PortCaps: abi.PortCapCM | abi.PortCapIPBasedGIDs,
		Width: fourLanes, Speed: card.speed, Rate: card.rate,

		Caps: abi.CapBadPKeyCounter | abi.CapBadQKeyCounter | abi.CapPortActiveEvent | abi.CapSysImageGUID |
			abi.CapRNRNak | abi.CapWindows | abi.CapWindowsType2B | abi.CapMemoryManagement | abi.CapXRC,
		QPTypes: []ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator, ib.XRCTarget, ib.DCInitiator, ib.DCTarget},
		ODP:     abi.ODPCaps{GeneralCaps: 0x3, RC: 0x3f, UD: 0x1}, XRCODP: 0x3d,

		BlocksOwnMulticast: true, Reregister: true, ModeratesCQs: true, IgnoresOverruns: true, CompletionVectors: 8,
		Quirks:        transport.Quirks{IndexedWork: true, HasSQE: true, HasStaticRates: true},
		TimestampMask: math.MaxInt64, ClockKHz: clockKHz,

		MaxSendDepth: maxSendBlocks, MaxReceiveDepth: maxReceiveDepth,
		MaxSendSGEs: 30, MaxReceiveSGEs: maxReceiveStride / mlx5entry.Unit, MaxReadSGEs: 30,
		MaxInline:   mlx5entry.MaxSendSize - mlx5entry.Unit - mlx5entry.InlineHeader,
		MaxCQDepth:  1<<22 - 1,
		MaxSRQDepth: 1<<15 - 1, MaxSRQSGEs: maxReceiveStride/mlx5entry.Unit - 1,
		MaxInitiatorReads: 16, MaxResponderReads: 16, MaxMessage: 1 << 30,
		ZeroReadDepthIsOne: true, TakesEmptySRQs: true,
	}
}

func (m *model) Profile() *device.Profile { return &m.profile }
