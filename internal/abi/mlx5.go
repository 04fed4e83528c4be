package abi

import "structs"

// From <rdma/mlx5-abi.h>.

// The numbers in mlx5's commands.
const (
	Mlx5Version = 1

	// Mlx5ContextDEVX asks for a context that takes firmware commands.
	Mlx5ContextDEVX = 1 << 0
	// Mlx5HasClock says that the context's clock offset is valid.
	Mlx5HasClock = 1 << 0
	// These say which commands have a driver's part.
	Mlx5QueryDeviceData = 1 << 0
	Mlx5CreateAHData    = 1 << 1
	Mlx5InlineModeNone  = 1
	// Mlx5ClockInfoV1 is the number of a bit among the versions of [Mlx5ClockInfo].
	Mlx5ClockInfoV1 = 0

	// Mlx5CanPadCQEs is a flag of the device query, and Mlx5CQPadded of a new CQ.
	Mlx5CanPadCQEs = 1 << 1
	Mlx5CQPadded   = 1 << 0
)

// The flags of a new QP.
const (
	Mlx5QPSignature     = 1 << 0
	Mlx5QPScatter       = 1 << 1
	Mlx5QPRegisterGiven = 1 << 3
	Mlx5QPDCT           = 1 << 4
	Mlx5QPDCI           = 1 << 5
	Mlx5QPAllowScatter  = 1 << 8
)

// The kinds of page that the provider maps. A page's number is its kind, shifted, and an index.
const (
	Mlx5PageKindShift = 8

	Mlx5UARPages         = 0
	Mlx5UncachedUARPages = 3
	Mlx5ClockPage        = 5
	Mlx5DynamicUARPages  = 6
	Mlx5ClockInfoPage    = 7
)

// Mlx5Context is struct mlx5_ib_alloc_ucontext_req_v2.
type Mlx5Context struct {
	_                   structs.HostLayout
	TotalNumBFRegs      uint32
	NumLowLatencyBFRegs uint32
	Flags               uint32
	CompMask            uint32
	MaxCQEVersion       uint8
	_                   [7]uint8
	LibCaps             uint64
}

// Mlx5ContextResp is struct mlx5_ib_alloc_ucontext_resp.
type Mlx5ContextResp struct {
	_                  structs.HostLayout
	QPTabSize          uint32
	BFRegSize          uint32
	TotBFRegs          uint32
	CacheLineSize      uint32
	MaxSQDescSz        uint16
	MaxRQDescSz        uint16
	MaxSendWQEBB       uint32
	MaxRecvWR          uint32
	MaxSRQRecvWR       uint32
	NumPorts           uint16
	_                  uint16
	CompMask           uint32
	ResponseLength     uint32
	CQEVersion         uint8
	CmdsSuppUHW        uint8
	EthMinInline       uint8
	ClockInfoVersions  uint8
	HCACoreClockOffset uint64
	LogUARSize         uint32
	NumUARsPerPage     uint32
	NumDynBFRegs       uint32
	_                  uint32
}

// Mlx5QueryDeviceResp is the start of struct mlx5_ib_query_device_resp, with the offloads of Ethernet as padding.
type Mlx5QueryDeviceResp struct {
	_              structs.HostLayout
	CompMask       uint32
	ResponseLength uint32
	_              [13]uint32
	Flags          uint32
}

// Mlx5AllocPDResp is struct mlx5_ib_alloc_pd_resp.
type Mlx5AllocPDResp struct {
	_   structs.HostLayout
	PDN uint32
}

// Mlx5NumberResp is the response to creating a CQ or an SRQ.
type Mlx5NumberResp struct {
	_      structs.HostLayout
	Number uint32
	_      uint32
}

// Mlx5CreateAHResp is struct mlx5_ib_create_ah_resp.
type Mlx5CreateAHResp struct {
	_              structs.HostLayout
	ResponseLength uint32
	DMAC           [6]byte
	_              [6]byte
}

// Mlx5CreateCQ is the start of struct mlx5_ib_create_cq.
type Mlx5CreateCQ struct {
	_         structs.HostLayout
	BufAddr   uint64
	DBAddr    uint64
	CQESize   uint32
	CQECompEn uint8
	_         uint8
	Flags     uint16
}

// Mlx5ResizeCQ is struct mlx5_ib_resize_cq.
type Mlx5ResizeCQ struct {
	_       structs.HostLayout
	BufAddr uint64
	CQESize uint16
	_       [3]uint16
}

// Mlx5CreateSRQ is struct mlx5_ib_create_srq.
type Mlx5CreateSRQ struct {
	_       structs.HostLayout
	BufAddr uint64
	DBAddr  uint64
	Flags   uint32
	_       uint32
	UIdx    uint32
	_       uint32
}

// Mlx5CreateQP is the start of struct mlx5_ib_create_qp.
type Mlx5CreateQP struct {
	_          structs.HostLayout
	BufAddr    uint64
	DBAddr     uint64
	SQWQECount uint32
	RQWQECount uint32
	RQWQEShift uint32
	Flags      uint32
	UIdx       uint32
	BFRegIndex uint32
	AccessKey  uint64
}

// Mlx5CreateQPResp is the start of struct mlx5_ib_create_qp_resp.
type Mlx5CreateQPResp struct {
	_          structs.HostLayout
	BFRegIndex uint32
	_          uint32
}

// Mlx5ModifyQPResp is struct mlx5_ib_modify_qp_resp.
type Mlx5ModifyQPResp struct {
	_              structs.HostLayout
	ResponseLength uint32
	DCTN           uint32
	_              [2]uint32
}

// Mlx5ClockInfo is struct mlx5_ib_clock_info, which turns timestamps into the time of day.
// Sign is odd while it changes.
type Mlx5ClockInfo struct {
	_              structs.HostLayout
	Sign           uint32
	_              uint32
	Nsec           uint64
	Cycles         uint64
	Frac           uint64
	Mult           uint32
	Shift          uint32
	Mask           uint64
	OverflowPeriod uint64
}

// From <infiniband/mlx5dv.h>. Each array of bytes is a big-endian number, except GIDs and MACs.
// Receive WQEs and the syndromes of errors are those of mlx4.

// The opcodes of send WQEs, which their CQEs repeat.
const (
	Mlx5OpNop               = 0x00
	Mlx5OpSendInvalidate    = 0x01
	Mlx5OpWrite             = 0x08
	Mlx5OpWriteImmediate    = 0x09
	Mlx5OpSend              = 0x0a
	Mlx5OpSendImmediate     = 0x0b
	Mlx5OpRead              = 0x10
	Mlx5OpCompareSwap       = 0x11
	Mlx5OpFetchAdd          = 0x12
	Mlx5OpMaskedCompareSwap = 0x14
	Mlx5OpMaskedFetchAdd    = 0x15
	Mlx5OpUMR               = 0x25
)

// The last byte of a CQE: an opcode in its high half, and the owner bit.
const (
	Mlx5CQESend            = 0
	Mlx5RecvWriteImmediate = 1
	Mlx5RecvSend           = 2
	Mlx5RecvSendImmediate  = 3
	Mlx5RecvSendInvalidate = 4
	Mlx5CQEResize          = 5
	Mlx5CQESendError       = 13
	Mlx5CQEReceiveError    = 14
	Mlx5CQEInvalid         = 15

	Mlx5Owner = 1
)

// The flags and marks of WQE segments.
const (
	// Mlx5Block is the unit in which WQEs fill a send queue.
	Mlx5Block = 64

	Mlx5Solicited  = 1 << 1
	Mlx5Signaled   = 2 << 2
	Mlx5SmallFence = 1 << 5
	Mlx5Fence      = 4 << 5

	Mlx5Inline      = 1 << 31
	Mlx5LongAddress = 1 << 31

	Mlx5UMRCheckQPN = 1 << 3
	Mlx5UMRInline   = 1 << 7

	Mlx5KeyFree   = 1 << 6
	Mlx5KeyRead   = 1 << 4
	Mlx5KeyWrite  = 1 << 5
	Mlx5KeyAtomic = 1 << 6
)

// The CQ doorbell's offset in a UAR page, and a flag of its requests.
const (
	Mlx5CQDoorbell   = 0x20
	Mlx5ArmSolicited = 1 << 24
)

// Mlx5Control is struct mlx5_wqe_ctrl_seg.
type Mlx5Control struct {
	_              structs.HostLayout
	OpmodIdxOpcode [4]byte
	QPNDS          [4]byte
	_              [3]byte
	FmCeSe         uint8
	Imm            [4]byte
}

// Mlx5Address is struct mlx5_wqe_av. Key is a DC key, or starts with a Q_Key.
type Mlx5Address struct {
	_          structs.HostLayout
	Key        [8]byte
	DQPDCT     [4]byte
	StatRateSL uint8
	FlMLID     uint8
	RLID       [2]byte
	_          [4]byte
	RMAC       [6]byte
	TClass     uint8
	HopLimit   uint8
	GRHGIDFl   [4]byte
	RGID       [16]byte
}

// Mlx5Remote is struct mlx5_wqe_raddr_seg.
type Mlx5Remote struct {
	_     structs.HostLayout
	RAddr [8]byte
	RKey  [4]byte
	_     [4]byte
}

// Mlx5Atomic is struct mlx5_wqe_atomic_seg.
type Mlx5Atomic struct {
	_       structs.HostLayout
	SwapAdd [8]byte
	Compare [8]byte
}

// Mlx5Data is struct mlx5_wqe_data_seg, and an entry of a UMR's list.
type Mlx5Data struct {
	_         structs.HostLayout
	ByteCount [4]byte
	LKey      [4]byte
	Addr      [8]byte
}

// Mlx5UMRControl is struct mlx5_wqe_umr_ctrl_seg.
type Mlx5UMRControl struct {
	_            structs.HostLayout
	Flags        uint8
	_            [3]byte
	KLMOctowords [2]byte
	_            [2]byte
	MKeyMask     [8]byte
	_            [32]byte
}

// Mlx5KeyContext is struct mlx5_wqe_mkey_context_seg.
type Mlx5KeyContext struct {
	_           structs.HostLayout
	Free        uint8
	_           uint8
	AccessFlags uint8
	_           uint8
	QPNMKey     [4]byte
	_           [8]byte
	StartAddr   [8]byte
	Len         [8]byte
	_           [32]byte
}

// Mlx5CQE is struct mlx5_cqe64.
type Mlx5CQE struct {
	_            structs.HostLayout
	_            [17]byte
	MLPath       uint8
	_            [4]byte
	SLID         [2]byte
	FlagsRQPN    [4]byte
	_            [4]byte
	SRQNUIdx     [4]byte
	ImmInvalPKey [4]byte
	_            [4]byte
	ByteCnt      [4]byte
	Timestamp    [8]byte
	SopDropQPN   [4]byte
	WQECounter   [2]byte
	_            uint8
	OpOwn        uint8
}

// Mlx5ErrorCQE is struct mlx5_err_cqe.
type Mlx5ErrorCQE struct {
	_             structs.HostLayout
	_             [54]byte
	VendorErrSynd uint8
	Syndrome      uint8
	_             [8]byte
}
