package abi

import "structs"

// From <rdma/mlx4-abi.h>.

// The numbers in mlx4's commands.
const (
	Mlx4Version = 4
	// Mlx4CapCQESize tells the provider to heed the CQE size of the context's response.
	Mlx4CapCQESize = 1 << 0
	// Mlx4HasClock says that the device query's clock offset is valid.
	Mlx4HasClock = 1 << 0
)

// Mlx4ContextResp is struct mlx4_ib_alloc_ucontext_resp.
type Mlx4ContextResp struct {
	_             structs.HostLayout
	DevCaps       uint32
	QPTabSize     uint32
	BFRegSize     uint16
	BFRegsPerPage uint16
	CQESize       uint32
}

// Mlx4QueryDeviceResp is struct mlx4_uverbs_ex_query_device_resp, with its RSS and TSO capabilities as padding.
type Mlx4QueryDeviceResp struct {
	_                  structs.HostLayout
	CompMask           uint32
	ResponseLength     uint32
	HCACoreClockOffset uint64
	MaxInlRecvSz       uint32
	_                  [7]uint32
}

// Mlx4NumberResp is the response to creating a PD, a CQ or an SRQ.
type Mlx4NumberResp struct {
	_      structs.HostLayout
	Number uint32
	_      uint32
}

// Mlx4CreateQueue is the request to create a CQ or an SRQ.
type Mlx4CreateQueue struct {
	_       structs.HostLayout
	BufAddr uint64
	DBAddr  uint64
}

// Mlx4ResizeCQ is struct mlx4_ib_resize_cq.
type Mlx4ResizeCQ struct {
	_       structs.HostLayout
	BufAddr uint64
}

// Mlx4CreateQP is struct mlx4_ib_create_qp.
type Mlx4CreateQP struct {
	_            structs.HostLayout
	BufAddr      uint64
	DBAddr       uint64
	LogSQBBCount uint8
	LogSQStride  uint8
	SQNoPrefetch uint8
	_            uint8
	InlRecvSz    uint32
}

// From <infiniband/mlx4dv.h>. Each array of bytes is a big-endian number, except GIDs and MACs.

// The opcodes of send WQEs, which their CQEs repeat.
const (
	Mlx4OpSendInvalidate  = 0x01
	Mlx4OpWrite           = 0x08
	Mlx4OpWriteImmediate  = 0x09
	Mlx4OpSend            = 0x0a
	Mlx4OpSendImmediate   = 0x0b
	Mlx4OpRead            = 0x10
	Mlx4OpCompareSwap     = 0x11
	Mlx4OpFetchAdd        = 0x12
	Mlx4OpBindWindow      = 0x18
	Mlx4OpLocalInvalidate = 0x1b
)

// The last byte of a CQE.
const (
	Mlx4RecvWriteImmediate = 0x00
	Mlx4RecvSend           = 0x01
	Mlx4RecvSendImmediate  = 0x02
	Mlx4RecvSendInvalidate = 0x03
	Mlx4CQEResize          = 0x16
	Mlx4CQEError           = 0x1e

	Mlx4OpcodeMask = 0x1f
	Mlx4CQEIsSend  = 0x40
	Mlx4Owner      = 0x80
)

// Mlx4ChecksumsOK is the status of a CQE whose packet is IPv4, with a right header and a right TCP or UDP checksum.
const Mlx4ChecksumsOK = 1<<22 | 1<<28 | 1<<2

// Mlx4VLANPresent is a flag in the first word of a CQE, and in that of a datagram segment.
const Mlx4VLANPresent = 1 << 29

// The syndromes of an error CQE.
const (
	Mlx4LocalLength      = 0x01
	Mlx4LocalQP          = 0x02
	Mlx4LocalProtection  = 0x04
	Mlx4Flushed          = 0x05
	Mlx4BindError        = 0x06
	Mlx4BadResponse      = 0x10
	Mlx4LocalAccess      = 0x11
	Mlx4RemoteInvalid    = 0x12
	Mlx4RemoteAccess     = 0x13
	Mlx4RemoteOperation  = 0x14
	Mlx4RetryExceeded    = 0x15
	Mlx4RNRRetryExceeded = 0x16
	Mlx4RemoteAborted    = 0x22
)

// The flags and marks of WQE segments.
const (
	Mlx4Solicited   = 1 << 1
	Mlx4Signaled    = 3 << 2
	Mlx4Checksums   = 3 << 4
	Mlx4Fence       = 1 << 6
	Mlx4StrongOrder = 1 << 7

	Mlx4BindRead      = 1 << 29
	Mlx4BindWrite     = 1 << 30
	Mlx4BindAtomic    = 1 << 31
	Mlx4BindZeroBased = 1 << 30
	Mlx4BindType2     = 1 << 31

	Mlx4Inline      = 1 << 31
	Mlx4InlineAlign = 64
	// Mlx4EndKey ends a scatter list.
	Mlx4EndKey = 0x100
)

// The doorbells' offsets in the UAR page, and the requests of a CQ's.
const (
	Mlx4SendDoorbell = 0x14
	Mlx4CQDoorbell   = 0x20

	Mlx4ArmSolicited = 1 << 24
	Mlx4ArmAny       = 2 << 24
)

// Mlx4Control is struct mlx4_wqe_ctrl_seg.
type Mlx4Control struct {
	_           structs.HostLayout
	OwnerOpcode [4]byte
	_           [3]byte
	FenceSize   uint8
	SRCRBFlags  [4]byte
	Imm         [4]byte
}

// Mlx4Remote is struct mlx4_wqe_raddr_seg.
type Mlx4Remote struct {
	_     structs.HostLayout
	RAddr [8]byte
	RKey  [4]byte
	_     [4]byte
}

// Mlx4Atomic is struct mlx4_wqe_atomic_seg.
type Mlx4Atomic struct {
	_       structs.HostLayout
	SwapAdd [8]byte
	Compare [8]byte
}

// Mlx4Datagram is struct mlx4_wqe_datagram_seg.
type Mlx4Datagram struct {
	_                 structs.HostLayout
	PortPD            [4]byte
	_                 uint8
	GSLID             uint8
	DLID              [2]byte
	_                 uint8
	GIDIndex          uint8
	StatRate          uint8
	HopLimit          uint8
	SLTClassFlowLabel [4]byte
	DGID              [16]byte
	DQPN              [4]byte
	QKey              [4]byte
	VLAN              [2]byte
	MAC               [6]byte
}

// Mlx4Bind is struct mlx4_wqe_bind_seg.
type Mlx4Bind struct {
	_       structs.HostLayout
	Flags1  [4]byte
	Flags2  [4]byte
	NewRKey [4]byte
	LKey    [4]byte
	Addr    [8]byte
	Length  [8]byte
}

// Mlx4Invalidate is struct mlx4_wqe_local_inval_seg.
type Mlx4Invalidate struct {
	_      structs.HostLayout
	_      [8]byte
	MemKey [4]byte
	_      [20]byte
}

// Mlx4Data is struct mlx4_wqe_data_seg.
type Mlx4Data struct {
	_         structs.HostLayout
	ByteCount [4]byte
	LKey      [4]byte
	Addr      [8]byte
}

// Mlx4Link is struct mlx4_wqe_srq_next_seg.
type Mlx4Link struct {
	_            structs.HostLayout
	_            [2]byte
	NextWQEIndex [2]byte
	_            [12]byte
}

// Mlx4CQE is struct mlx4_cqe. Source holds the SL and the LID, or bits 47 to 16 of a timestamp.
type Mlx4CQE struct {
	_               structs.HostLayout
	VLANMyQPN       [4]byte
	ImmedRSSInvalid [4]byte
	GMLPathRQPN     [4]byte
	Source          [4]byte
	Status          [4]byte
	ByteCnt         [4]byte
	WQEIndex        [2]byte
	Checksum        [2]byte
	_               uint8
	TS158           uint8
	TS70            uint8
	OwnerSROpcode   uint8
}

// Mlx4ErrorCQE is struct mlx4_err_cqe.
type Mlx4ErrorCQE struct {
	_         structs.HostLayout
	_         [26]byte
	VendorErr uint8
	Syndrome  uint8
	_         [4]byte
}
