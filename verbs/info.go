package verbs

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// portNumber is that of every device's only port.
const portNumber = 1

// DeviceInfo is a device's identity, features and limits.
type DeviceInfo struct {
	Name string
	// Model is "rxe", "mlx4" or "erdma".
	Model            string
	GUID             uint64
	VendorID, PartID uint32
	// IWARP says that the device presents itself as an iWARP RNIC.
	IWARP bool

	// QPTypes and Ops list what can be created and posted. Address handles and
	// multicast come with [UD], and memory windows with [OpBind].
	QPTypes []QPType
	Ops     []Op
	// The optional features of CQs, SRQs and memory regions.
	ResizeCQ, Timestamps, ResizeSRQ, Reregister, OnDemandPaging bool

	MaxQueueDepth, MaxCQDepth int
	// MaxSRQDepth is 0 without SRQs.
	MaxSRQDepth                      int
	MaxSGEs, MaxReadSGEs, MaxSRQSGEs int
	MaxInline                        int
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
		Name: described.Name, Model: described.Model, IWARP: described.RNIC,
		GUID: binary.BigEndian.Uint64(base.NodeGUID[:]), VendorID: base.VendorID, PartID: base.VendorPartID,

		ResizeCQ: traits.ResizeCQ, Timestamps: traits.Timestamps, Reregister: traits.Reregister,
		ResizeSRQ: caps&abi.CapSRQResize != 0, OnDemandPaging: attributes.ODPCaps.GeneralCaps != 0,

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

// Port is the state of a device's port.
type Port struct {
	Active bool
	// MTU is the largest payload of a packet, and so of a datagram.
	MTU int
	// LID is 0 unless the link layer is InfiniBand.
	LID uint16
	// GIDs is the table of the port's addresses. An empty slot is the zero Addr.
	GIDs []netip.Addr
}

// Port returns the present state of the device's port.
func (d *Device) Port() (port Port, err error) {
	err = d.do("query the port of "+d.info.Name, func() (err error) {
		port, err = d.port()
		return err
	})
	return port, err
}

func (d *Device) port() (Port, error) {
	state, err := ask[abi.QueryPortResp](d, abi.CmdQueryPort, abi.QueryPort{PortNum: portNumber}, channel.DriverData{})
	if err != nil {
		return Port{}, err
	}
	gids, err := d.gids()
	return Port{
		Active: state.State == abi.PortActive, MTU: ib.MTU(state.ActiveMTU).Bytes(), LID: state.LID, GIDs: gids,
	}, err
}

func (d *Device) gids() ([]netip.Addr, error) {
	described, err := d.file.Describe()
	gids := make([]netip.Addr, len(described.GIDs))
	for i, text := range described.GIDs {
		gid, _ := netip.ParseAddr(text) // an empty slot does not parse
		gids[i] = gid.Unmap()
	}
	return gids, err
}
