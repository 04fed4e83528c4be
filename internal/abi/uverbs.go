package abi

import "structs"

// From <rdma/ib_user_verbs.h>: framing, devices, memory and completion queues.

// CommandHeader is struct ib_uverbs_cmd_hdr.
type CommandHeader struct {
	_        structs.HostLayout
	Command  Command
	InWords  uint16
	OutWords uint16
}

// ExtendedHeader is struct ib_uverbs_ex_cmd_hdr.
type ExtendedHeader struct {
	_                structs.HostLayout
	Response         uint64
	ProviderInWords  uint16
	ProviderOutWords uint16
	CmdHdrReserved   uint32
}

// AsyncEvent is struct ib_uverbs_async_event_desc.
type AsyncEvent struct {
	_         structs.HostLayout
	Element   uint64
	EventType uint32
	_         uint32
}

// CompletionEvent is struct ib_uverbs_comp_event_desc.
type CompletionEvent struct {
	_        structs.HostLayout
	CQHandle uint64
}

// ResponseOnly is struct ib_uverbs_get_context, and the other requests that hold only a response address.
type ResponseOnly struct {
	_        structs.HostLayout
	Response uint64
}

// HandleOnly is struct ib_uverbs_dealloc_pd, and the other requests and responses that hold only a handle.
type HandleOnly struct {
	_      structs.HostLayout
	Handle Handle
}

// HandleRequest is struct ib_uverbs_destroy_qp, and the other requests that hold a response address and a handle.
type HandleRequest struct {
	_        structs.HostLayout
	Response uint64
	Handle   Handle
	Reserved uint32
}

// GetContextResp is struct ib_uverbs_get_context_resp.
type GetContextResp struct {
	_              structs.HostLayout
	AsyncFD        int32
	NumCompVectors uint32
}

// QueryDeviceResp is struct ib_uverbs_query_device_resp.
type QueryDeviceResp struct {
	_                     structs.HostLayout
	FWVer                 uint64
	NodeGUID              [8]byte
	SysImageGUID          [8]byte
	MaxMRSize             uint64
	PageSizeCap           uint64
	VendorID              uint32
	VendorPartID          uint32
	HWVer                 uint32
	MaxQP                 uint32
	MaxQPWR               uint32
	DeviceCapFlags        uint32
	MaxSGE                uint32
	MaxSGERd              uint32
	MaxCQ                 uint32
	MaxCQE                uint32
	MaxMR                 uint32
	MaxPD                 uint32
	MaxQPRdAtom           uint32
	MaxEERdAtom           uint32
	MaxResRdAtom          uint32
	MaxQPInitRdAtom       uint32
	MaxEEInitRdAtom       uint32
	AtomicCap             uint32
	MaxEE                 uint32
	MaxRDD                uint32
	MaxMW                 uint32
	MaxRawIPv6QP          uint32
	MaxRawEthyQP          uint32
	MaxMcastGrp           uint32
	MaxMcastQPAttach      uint32
	MaxTotalMcastQPAttach uint32
	MaxAH                 uint32
	MaxFMR                uint32
	MaxMapPerFMR          uint32
	MaxSRQ                uint32
	MaxSRQWR              uint32
	MaxSRQSGE             uint32
	MaxPKeys              uint16
	LocalCAAckDelay       uint8
	PhysPortCnt           uint8
	_                     [4]byte
}

// ExQueryDevice is struct ib_uverbs_ex_query_device.
type ExQueryDevice struct {
	_        structs.HostLayout
	CompMask uint32
	Reserved uint32
}

// ODPCaps is struct ib_uverbs_odp_caps.
type ODPCaps struct {
	_           structs.HostLayout
	GeneralCaps uint64
	RC          uint32
	UC          uint32
	UD          uint32
	_           uint32
}

// ExQueryDeviceResp is struct ib_uverbs_ex_query_device_resp.
type ExQueryDeviceResp struct {
	_                structs.HostLayout
	Base             QueryDeviceResp
	CompMask         uint32
	ResponseLength   uint32
	ODPCaps          ODPCaps
	TimestampMask    uint64
	HCACoreClock     uint64
	DeviceCapFlagsEx uint64
	RSSCaps          [4]uint32
	MaxWQTypeRQ      uint32
	RawPacketCaps    uint32
	TMCaps           [6]uint32
	CQModerationCaps CQModerationCaps
	MaxDMSize        uint64
	XRCODPCaps       uint32
	_                uint32
}

// CQModerationCaps is struct ib_uverbs_cq_moderation_caps.
type CQModerationCaps struct {
	_         structs.HostLayout
	MaxCount  uint16
	MaxPeriod uint16
	_         uint32
}

// QueryPort is struct ib_uverbs_query_port.
type QueryPort struct {
	_        structs.HostLayout
	Response uint64
	PortNum  uint8
	_        [7]byte
}

// QueryPortResp is struct ib_uverbs_query_port_resp.
type QueryPortResp struct {
	_             structs.HostLayout
	PortCapFlags  uint32
	MaxMsgSz      uint32
	BadPKeyCntr   uint32
	QKeyViolCntr  uint32
	GIDTblLen     uint32
	PKeyTblLen    uint16
	LID           uint16
	SMLID         uint16
	State         uint8
	MaxMTU        uint8
	ActiveMTU     uint8
	LMC           uint8
	MaxVLNum      uint8
	SMSL          uint8
	SubnetTimeout uint8
	InitTypeReply uint8
	ActiveWidth   uint8
	ActiveSpeed   uint8
	PhysState     uint8
	LinkLayer     uint8
	Flags         uint8
	_             uint8
}

// OpenXRCD is struct ib_uverbs_open_xrcd.
type OpenXRCD struct {
	_        structs.HostLayout
	Response uint64
	FD       int32
	OFlags   uint32
}

// RegMR is struct ib_uverbs_reg_mr.
type RegMR struct {
	_           structs.HostLayout
	Response    uint64
	Start       uint64
	Length      uint64
	HCAVA       uint64
	PDHandle    Handle
	AccessFlags uint32
}

// RegMRResp is struct ib_uverbs_reg_mr_resp.
type RegMRResp struct {
	_        structs.HostLayout
	MRHandle Handle
	LKey     uint32
	RKey     uint32
}

// ReregMR is struct ib_uverbs_rereg_mr.
type ReregMR struct {
	_           structs.HostLayout
	Response    uint64
	MRHandle    Handle
	Flags       uint32
	Start       uint64
	Length      uint64
	HCAVA       uint64
	PDHandle    Handle
	AccessFlags uint32
}

// ReregMRResp is struct ib_uverbs_rereg_mr_resp.
type ReregMRResp struct {
	_    structs.HostLayout
	LKey uint32
	RKey uint32
}

// AllocMW is struct ib_uverbs_alloc_mw.
type AllocMW struct {
	_        structs.HostLayout
	Response uint64
	PDHandle Handle
	MWType   uint8
	_        [3]byte
}

// AllocMWResp is struct ib_uverbs_alloc_mw_resp.
type AllocMWResp struct {
	_        structs.HostLayout
	MWHandle Handle
	RKey     uint32
}

// CreateCompChannelResp is struct ib_uverbs_create_comp_channel_resp.
type CreateCompChannelResp struct {
	_  structs.HostLayout
	FD int32
}

// CreateCQ is struct ib_uverbs_create_cq.
type CreateCQ struct {
	_           structs.HostLayout
	Response    uint64
	UserHandle  uint64
	CQE         uint32
	CompVector  uint32
	CompChannel int32
	_           uint32
}

// ExCreateCQ is struct ib_uverbs_ex_create_cq.
type ExCreateCQ struct {
	_           structs.HostLayout
	UserHandle  uint64
	CQE         uint32
	CompVector  uint32
	CompChannel int32
	CompMask    uint32
	Flags       uint32
	Reserved    uint32
}

// CreateCQResp is struct ib_uverbs_create_cq_resp.
type CreateCQResp struct {
	_        structs.HostLayout
	CQHandle Handle
	CQE      uint32
}

// ExCreateCQResp is struct ib_uverbs_ex_create_cq_resp.
type ExCreateCQResp struct {
	_              structs.HostLayout
	Base           CreateCQResp
	CompMask       uint32
	ResponseLength uint32
}

// ResizeCQ is struct ib_uverbs_resize_cq.
type ResizeCQ struct {
	_        structs.HostLayout
	Response uint64
	CQHandle Handle
	CQE      uint32
}

// ResizeCQResp is struct ib_uverbs_resize_cq_resp.
type ResizeCQResp struct {
	_   structs.HostLayout
	CQE uint32
	_   uint32
}

// CQModerate is the one attribute of [ExModifyCQ].
const CQModerate = 1

// ExModifyCQ is struct ib_uverbs_ex_modify_cq. The period is in microseconds.
type ExModifyCQ struct {
	_        structs.HostLayout
	CQHandle Handle
	AttrMask uint32
	CQCount  uint16
	CQPeriod uint16
	Reserved uint32
}

// ReqNotifyCQ is struct ib_uverbs_req_notify_cq.
type ReqNotifyCQ struct {
	_             structs.HostLayout
	CQHandle      Handle
	SolicitedOnly uint32
}

// DestroyCQResp is struct ib_uverbs_destroy_cq_resp.
type DestroyCQResp struct {
	_                   structs.HostLayout
	CompEventsReported  uint32
	AsyncEventsReported uint32
}

// DestroyResp is struct ib_uverbs_destroy_qp_resp, and the same for an SRQ.
type DestroyResp struct {
	_              structs.HostLayout
	EventsReported uint32
}

// WC is struct ib_uverbs_wc.
type WC struct {
	_            structs.HostLayout
	WRID         uint64
	Status       uint32
	Opcode       uint32
	VendorErr    uint32
	ByteLen      uint32
	Ex           [4]byte
	QPNum        uint32
	SrcQP        uint32
	WCFlags      uint32
	PKeyIndex    uint16
	SLID         uint16
	SL           uint8
	DLIDPathBits uint8
	PortNum      uint8
	_            uint8
}
