package uverbs

import (
	"math"
	"slices"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/transport"
)

// portNumber is that of a device's only port.
const portNumber = 1

func (c *Context) hasDatagrams() bool { return slices.Contains(c.profile.QPTypes, ib.UD) }

func (c *Context) queryDevice(_ *exchange, _ *abi.ResponseOnly, out *abi.QueryDeviceResp) error {
	const atomicHCA, ackDelay, everyPageSize = 1, 15, 0xfffff000
	p := c.profile
	*out = abi.QueryDeviceResp{
		FWVer: p.Firmware, NodeGUID: c.Device.GUID, SysImageGUID: c.Device.GUID,
		VendorID: p.VendorID, VendorPartID: p.PartID, HWVer: p.HardwareVersion,
		MaxMRSize: math.MaxUint64, PageSizeCap: everyPageSize, DeviceCapFlags: uint32(p.Caps),
		MaxQP: maxQPs, MaxQPWR: min(p.MaxSendDepth, p.MaxReceiveDepth), MaxSGE: min(p.MaxSendSGEs, p.MaxReceiveSGEs), MaxSGERd: p.MaxReadSGEs,
		MaxCQ: maxCQs, MaxCQE: p.MaxCQDepth, MaxMR: maxMRs, MaxPD: maxPDs,
		MaxQPRdAtom: uint32(p.MaxReads), MaxQPInitRdAtom: uint32(p.MaxReads), MaxResRdAtom: uint32(p.MaxReads) * maxQPs,
		AtomicCap: atomicHCA, MaxPKeys: 1, LocalCAAckDelay: ackDelay, PhysPortCnt: 1,
	}
	if p.Caps&abi.CapWindows != 0 {
		out.MaxMW = maxMWs
	}
	if c.hasDatagrams() {
		out.MaxAH, out.MaxMcastGrp, out.MaxMcastQPAttach, out.MaxTotalMcastQPAttach = maxAHs, maxGroups, maxGroups, maxGroups*maxGroups
	}
	if p.MaxSRQDepth > 0 {
		out.MaxSRQ, out.MaxSRQWR, out.MaxSRQSGE = maxSRQs, p.MaxSRQDepth, p.MaxSRQSGEs
	}
	return nil
}

func (c *Context) queryDeviceExtended(x *exchange, in *abi.ExQueryDevice, out *abi.ExQueryDeviceResp) error {
	if in.CompMask != 0 || in.Reserved != 0 {
		return ib.Refuse(syscall.EINVAL, "comp_mask must be 0")
	}
	p := c.profile
	out.ResponseLength = responseLength[abi.ExQueryDeviceResp](x)
	out.ODPCaps, out.TimestampMask, out.HCACoreClock, out.DeviceCapFlagsEx = p.ODP, p.TimestampMask, p.ClockKHz, uint64(p.Caps)
	c.model.Annotate(abi.CmdExtended|abi.CmdQueryDevice, 0, &x.driver)
	return c.queryDevice(x, nil, &out.Base)
}

func (c *Context) checkPort(port uint8) error {
	if port != portNumber {
		return ib.Refuse(syscall.EINVAL, "%s has no port %d", c.Device.Name, port).Hint("Its only port is number 1.")
	}
	return nil
}

func (c *Context) queryPort(_ *exchange, in *abi.QueryPort, out *abi.QueryPortResp) error {
	if err := c.checkPort(in.PortNum); err != nil {
		return err
	}
	p, port := c.profile, c.Device.Port
	*out = abi.QueryPortResp{
		PortCapFlags: p.PortCaps, MaxMsgSz: transport.MaxMessage, GIDTblLen: link.GIDTableSize, PKeyTblLen: 1,
		BadPKeyCntr: uint32(port.Counters.Drops[link.DropPKey]), QKeyViolCntr: uint32(port.Counters.Drops[link.DropQKey]),
		State: abi.PortActive, PhysState: abi.PhysLinkUp, MaxMTU: uint8(ib.MTU4096), ActiveMTU: uint8(port.MTU()), MaxVLNum: 1,
		ActiveWidth: p.Width, ActiveSpeed: p.Speed, LinkLayer: abi.LinkEthernet, Flags: abi.PortFlagGRH,
	}
	if port.LID != 0 {
		out.LID, out.SMLID, out.LinkLayer, out.Flags = port.LID, 1, abi.LinkInfiniBand, 0
	}
	if !port.Up() || c.failure != nil {
		out.State, out.PhysState = abi.PortDown, abi.PhysDisabled
	}
	return nil
}
