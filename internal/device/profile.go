package device

import (
	"fmt"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/internal/transport"
)

// Profile is a device's identity, features and limits. Commands are checked
// against it and queries are answered from it, so what it omits is refused.
type Profile struct {
	// ABIVersion is the driver's.
	ABIVersion  int
	Description string
	BoardID     string
	HCAType     string
	// Firmware packs major, minor and sub-minor numbers at bits 32, 16 and 0.
	Firmware                          uint64
	VendorID, PartID, HardwareVersion uint32
	// PCI is nil for a device that is on no bus.
	PCI *PCI

	// RNIC makes the device present itself as iWARP. Its QPs close on SQD, and
	// the right to read or write also admits atomics.
	RNIC bool
	// InfiniBand gives the port a LID instead of an Ethernet link layer.
	InfiniBand bool
	// LMC is how many low bits of an InfiniBand port's LID are path bits.
	LMC uint8
	// PairedGIDs lists each address as RoCE v1 and v2; see [link.PairedGIDs].
	PairedGIDs bool
	// MACBasedGIDs leaves a port only the link-local GID that is made of its MAC, in both versions.
	MACBasedGIDs bool
	PortCaps     uint32
	// Width and Speed are the port query's codes, and Rate is the text in sysfs.
	Width, Speed uint8
	Rate         string

	Caps abi.DeviceCaps
	// QPTypes lists what can be created. Address handles and multicast come with UD.
	QPTypes []ib.QPType
	// BlocksOwnMulticast lets a QP of any type ask not to hear its own multicast.
	BlocksOwnMulticast bool
	// FlowFields is the bits that flows compare; the device ignores the rest of a filter, as FlowAdvice explains.
	FlowFields      ethernet.Fields
	FlowAdvice      string
	MaxFlowPriority uint16
	// Reregister allows an MR to be changed in place.
	Reregister bool
	ODP        abi.ODPCaps
	XRCODP     uint32
	// TimestampMask and ClockKHz are 0 without completion timestamps.
	TimestampMask, ClockKHz uint64
	// IgnoresOverruns lets a CQ ask that an overrun be no error.
	IgnoresOverruns bool
	// ModeratesCQs lets a program delay a CQ's events.
	ModeratesCQs bool
	// CompletionVectors is how many a CQ can choose from. All are served by the one loop.
	CompletionVectors uint32
	// Quirks are the ways in which the model's transport departs from the specification.
	Quirks transport.Quirks

	MaxSendDepth, MaxReceiveDepth            uint32
	MaxSendSGEs, MaxReceiveSGEs, MaxReadSGEs uint32
	MaxInline                                uint32
	MaxCQDepth                               uint32
	// MaxSRQDepth is 0 without SRQs.
	MaxSRQDepth, MaxSRQSGEs uint32
	// MaxInitiatorReads and MaxResponderReads bound a QP's outstanding reads and atomics.
	MaxInitiatorReads, MaxResponderReads uint8
	// MaxMessage is the length of the longest message.
	MaxMessage uint32
	// LinuxMaxCQDepth and LinuxMaxGroupMembers are the real driver's limits, where the model allows more.
	LinuxMaxCQDepth      uint32
	LinuxMaxGroupMembers int

	// ZeroReadDepthIsOne says that the driver stores the logarithm of a read depth, which cannot express 0.
	ZeroReadDepthIsOne bool
	// RefusesEmptyRegions refuses every MR of length 0. Linux itself refuses only those that start a page.
	RefusesEmptyRegions bool
	// TakesEmptySRQs lets an SRQ have no room for a request.
	TakesEmptySRQs bool
	// BoundRegionIsBusy gives EBUSY, not EINVAL, for an MR that a window is bound to.
	BoundRegionIsBusy bool
}

// Checksums reports whether QPs of a type fill in and check IP checksums.
func (p *Profile) Checksums(t ib.QPType) bool {
	return t == ib.UD && p.Caps&abi.CapUDChecksum != 0 || t == ib.RawPacket && p.Caps&abi.CapRawChecksum != 0
}

// FirmwareVersion returns the firmware's numbers as text.
func (p *Profile) FirmwareVersion() string {
	return fmt.Sprintf("%d.%d.%d", p.Firmware>>32, uint16(p.Firmware>>16), uint16(p.Firmware))
}

// PKeys returns the length of a port's P_Key table.
func (p *Profile) PKeys() uint16 {
	if p.RNIC {
		return 0
	}
	return 1
}

// PCI is a device's place on the bus.
type PCI struct {
	Vendor, Device, SubsystemVendor, SubsystemDevice uint16
	Class                                            uint32
	Driver                                           string
}

// Device is a model with its ports.
type Device struct {
	Name string
	// Host is empty outside a cluster.
	Host  string
	Kind  *Kind
	Model Model
	// Ports holds port 1 first. What concerns the whole device is counted there.
	Ports []*link.Port
	GUID  [8]byte
	// Index is that of no other device that the daemon has had.
	Index uint32
	// Parent is the network interface that the device was added on, if it was.
	Parent string
}

// Port returns the port with a number, or nil.
func (d *Device) Port(number uint8) *link.Port {
	if number == 0 || int(number) > len(d.Ports) {
		return nil
	}
	return d.Ports[number-1]
}

// VisibleTo reports whether a process can see the device.
func (d *Device) VisibleTo(owner *ib.Owner) bool { return owner.Sees(d.FullName()) }

// FullName tells the device from those of its name on other hosts.
func (d *Device) FullName() ib.DeviceName { return ib.DeviceName{Host: d.Host, Name: d.Name} }
