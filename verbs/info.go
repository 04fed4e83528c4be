package verbs

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// largestInline is more than any device takes.
const largestInline = 4096

// DeviceInfo is a device's identity, features and limits.
type DeviceInfo struct {
	Name string
	// Model is "rxe", "mlx4", "mlx5" or "erdma", or with libibverbs the name of any other provider, such as "efa".
	Model            string
	GUID             uint64
	VendorID, PartID uint32
	// IWARP says that the device presents itself as an iWARP RNIC.
	IWARP bool
	// Ports counts the ports, which are numbered from 1.
	Ports int

	// QPTypes and Ops list what can be created and posted. Address handles and
	// multicast come with [UD], and memory windows with [OpBind].
	QPTypes []QPType
	Ops     []Op
	// The optional features of CQs, SRQs and memory regions.
	ResizeCQ, Timestamps, ResizeSRQ, Reregister, OnDemandPaging bool
	// RawChecksums and UDChecksums say that [Checksum] works on raw packet QPs, and on UD QPs of InfiniBand ports.
	RawChecksums, UDChecksums bool

	MaxQueueDepth, MaxCQDepth int
	// MaxSRQDepth is 0 without SRQs.
	MaxSRQDepth                      int
	MaxSGEs, MaxReadSGEs, MaxSRQSGEs int
	// MaxInline is a size that works. With libibverbs, which does not tell the limit, a device may take more.
	MaxInline int
	// MaxReads bounds the outstanding reads and atomics of a QP, in either direction. mlx4 can issue more than
	// it answers: 128.
	MaxReads int
}

// Info returns what the device is and can do.
func (d *Device) Info() DeviceInfo {
	info := d.info
	info.QPTypes, info.Ops = slices.Clone(info.QPTypes), slices.Clone(info.Ops)
	return info
}

func newDeviceInfo(described proto.Device, attributes *abi.ExQueryDeviceResp, traits provider.Traits) DeviceInfo {
	base := &attributes.Base
	caps := abi.DeviceCaps(base.DeviceCapFlags) | abi.DeviceCaps(attributes.DeviceCapFlagsEx)
	info := DeviceInfo{
		Name: described.Name, Model: cmp.Or(traits.Model, described.Model), IWARP: described.RNIC,
		Ports: int(base.PhysPortCnt),
		GUID:  binary.BigEndian.Uint64(base.NodeGUID[:]), VendorID: base.VendorID, PartID: base.VendorPartID,

		ResizeCQ: traits.ResizeCQ, Timestamps: traits.Timestamps, Reregister: traits.Reregister,
		ResizeSRQ: caps&abi.CapSRQResize != 0, OnDemandPaging: attributes.ODPCaps.GeneralCaps != 0,
		RawChecksums: caps&abi.CapRawChecksum != 0, UDChecksums: caps&abi.CapUDChecksum != 0,

		MaxQueueDepth: int(base.MaxQPWR), MaxCQDepth: int(base.MaxCQE), MaxSRQDepth: int(base.MaxSRQWR),
		MaxSGEs: int(base.MaxSGE), MaxReadSGEs: int(base.MaxSGERd), MaxSRQSGEs: int(base.MaxSRQSGE),
		MaxInline: int(traits.MaxInline), MaxReads: int(min(base.MaxQPRdAtom, base.MaxQPInitRdAtom)),
	}
	for t := range QPType(len(qpTypes)) {
		if slices.Contains(traits.QPTypes, qpTypes[t]) {
			info.QPTypes = append(info.QPTypes, t)
		}
	}
	for op := range Op(len(operations)) {
		if spec := operations[op]; slices.Contains(traits.Opcodes, spec.opcode) && caps&spec.caps == spec.caps {
			info.Ops = append(info.Ops, op)
		}
	}
	return info
}
