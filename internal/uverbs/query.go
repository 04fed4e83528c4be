package uverbs

import (
	"math"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/objects"
)

func getContext(x *exchange, _ *abi.ResponseOnly, out *abi.GetContextResp) (err error) {
	out.NumCompVectors = x.Profile.CompletionVectors
	x.call.Made, err = x.Start(&x.driver)
	return err
}

func queryDevice(x *exchange, _ *abi.ResponseOnly, out *abi.QueryDeviceResp) error {
	const atomicHCA, ackDelay, everyPageSize = 1, 15, 0xfffff000
	p := x.Profile
	*out = abi.QueryDeviceResp{
		FWVer: p.Firmware, NodeGUID: x.Device.GUID, SysImageGUID: x.Device.GUID,
		VendorID: p.VendorID, VendorPartID: p.PartID, HWVer: p.HardwareVersion,
		MaxMRSize: math.MaxUint64, PageSizeCap: everyPageSize, DeviceCapFlags: uint32(p.Caps),
		MaxQP: objects.KindQP.Limit(), MaxCQ: objects.KindCQ.Limit(), MaxMR: objects.KindMR.Limit(),
		MaxPD: objects.KindPD.Limit(), MaxQPWR: min(p.MaxSendDepth, p.MaxReceiveDepth), MaxCQE: p.MaxCQDepth,
		MaxSGE: min(p.MaxSendSGEs, p.MaxReceiveSGEs), MaxSGERd: p.MaxReadSGEs,
		MaxQPRdAtom: uint32(p.MaxResponderReads), MaxQPInitRdAtom: uint32(p.MaxInitiatorReads),
		MaxResRdAtom: uint32(p.MaxResponderReads) * objects.KindQP.Limit(), AtomicCap: atomicHCA, MaxPKeys: p.PKeys(),
		LocalCAAckDelay: ackDelay, PhysPortCnt: uint8(len(x.Device.Ports)),
	}
	if p.Caps&abi.CapWindows != 0 {
		out.MaxMW = objects.KindMW.Limit()
	}
	if x.HasDatagrams() {
		const groups = objects.MaxGroups
		out.MaxAH = objects.KindAH.Limit()
		out.MaxMcastGrp = groups
		out.MaxMcastQPAttach = groups
		out.MaxTotalMcastQPAttach = groups * groups
	}
	if p.MaxSRQDepth > 0 {
		out.MaxSRQ, out.MaxSRQWR, out.MaxSRQSGE = objects.KindSRQ.Limit(), p.MaxSRQDepth, p.MaxSRQSGEs
	}
	return nil
}

func queryDeviceExtended(x *exchange, in *abi.ExQueryDevice, out *abi.ExQueryDeviceResp) error {
	if in.CompMask != 0 || in.Reserved != 0 {
		return ib.Refuse(syscall.EINVAL, "comp_mask must be 0")
	}
	p := x.Profile
	out.ResponseLength = responseLength[abi.ExQueryDeviceResp](x)
	out.ODPCaps, out.XRCODPCaps = p.ODP, p.XRCODP
	out.TimestampMask = p.TimestampMask
	out.HCACoreClock = p.ClockKHz
	out.DeviceCapFlagsEx = uint64(p.Caps)
	if p.ModeratesCQs {
		out.CQModerationCaps = abi.CQModerationCaps{MaxCount: math.MaxUint16, MaxPeriod: math.MaxUint16}
	}
	x.DescribeDevice(&x.driver)
	return queryDevice(x, nil, &out.Base)
}

func queryPort(x *exchange, in *abi.QueryPort, out *abi.QueryPortResp) error {
	port, err := x.Port(in.PortNum)
	if err != nil {
		return err
	}
	p := x.Profile
	*out = abi.QueryPortResp{
		PortCapFlags: p.PortCaps, MaxMsgSz: p.MaxMessage, GIDTblLen: link.GIDTableSize, PKeyTblLen: p.PKeys(),
		BadPKeyCntr:  uint32(port.Counters.Drops[link.DropPKey]),
		QKeyViolCntr: uint32(port.Counters.Drops[link.DropQKey]), State: abi.PortActive,
		PhysState: abi.PhysLinkUp, MaxMTU: uint8(ib.MTU4096), ActiveMTU: uint8(port.MTU()), MaxVLNum: 1,
		ActiveWidth: p.Width, ActiveSpeed: p.Speed, LinkLayer: abi.LinkEthernet, Flags: abi.PortFlagGRH,
	}
	if port.LID != 0 {
		out.LID, out.SMLID, out.LinkLayer, out.Flags = port.LID, link.SubnetManagerLID, abi.LinkInfiniBand, 0
		out.LMC = port.LMC
	}
	if !x.PortActive(port) {
		out.State, out.PhysState = abi.PortDown, abi.PhysDisabled
	}
	return nil
}
