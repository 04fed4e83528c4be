package abi

import "structs"

// From <rdma/rdma_user_rxe.h>.

// RxeMapping is struct mminfo.
type RxeMapping struct {
	_      structs.HostLayout
	Offset uint64
	Size   uint32
	_      uint32
}

// RxeCreateQPResp is struct rxe_create_qp_resp.
type RxeCreateQPResp struct {
	_  structs.HostLayout
	RQ RxeMapping
	SQ RxeMapping
}

// RxeCreateSRQResp is struct rxe_create_srq_resp.
type RxeCreateSRQResp struct {
	_       structs.HostLayout
	Mapping RxeMapping
	SRQNum  uint32
	_       uint32
}

// RxeModifySRQ is struct rxe_modify_srq_cmd.
type RxeModifySRQ struct {
	_           structs.HostLayout
	MappingAddr uint64
}

// RxeCreateAHResp is struct rxe_create_ah_resp.
type RxeCreateAHResp struct {
	_     structs.HostLayout
	AHNum uint32
	_     uint32
}

// RxeSGE is struct rxe_sge.
type RxeSGE struct {
	_      structs.HostLayout
	Addr   uint64
	Length uint32
	LKey   uint32
}

// RxeDMA is struct rxe_dma_info, which SGEs or inline data follow.
type RxeDMA struct {
	_         structs.HostLayout
	Length    uint32
	Resid     uint32
	CurSGE    uint32
	NumSGE    uint32
	SGEOffset uint32
	_         uint32
}

// RxeSendWQE is struct rxe_send_wqe, with Operands for the union in its rxe_send_wr.
type RxeSendWQE struct {
	_           structs.HostLayout
	WRID        uint64
	_           uint32
	Opcode      uint32
	SendFlags   uint32
	Ex          [4]byte
	Operands    [120]byte
	Status      uint32
	State       uint32
	IOVA        uint64
	Mask        uint32
	FirstPSN    uint32
	LastPSN     uint32
	AckLength   uint32
	SSN         uint32
	HasRdAtomic uint32
	DMA         RxeDMA
}

// RxeRDMA is the operands of a read, a write or an atomic write.
type RxeRDMA struct {
	_          structs.HostLayout
	RemoteAddr uint64
	RKey       uint32
	_          uint32
}

// RxeAtomic is the operands of an atomic.
type RxeAtomic struct {
	_          structs.HostLayout
	RemoteAddr uint64
	CompareAdd uint64
	Swap       uint64
	RKey       uint32
	_          uint32
}

// RxeUD is the start of the operands of a datagram.
type RxeUD struct {
	_          structs.HostLayout
	RemoteQPN  uint32
	RemoteQKey uint32
	PKeyIndex  uint16
	_          uint16
	AHNum      uint32
}

// RxeAVOffset is where the operands of a datagram hold an [RxeAV], if AHNum is 0.
const RxeAVOffset = 32

// RxeAV is the start of struct rxe_av.
type RxeAV struct {
	_           structs.HostLayout
	PortNum     uint8
	NetworkType uint8
	DMAC        [6]byte
	GRH         RxeGlobalRoute
}

// RxeGlobalRoute is struct rxe_global_route.
type RxeGlobalRoute struct {
	_            structs.HostLayout
	DGID         [16]byte
	FlowLabel    uint32
	SGIDIndex    uint8
	HopLimit     uint8
	TrafficClass uint8
	_            uint8
}

// RxeBind is the operands of a window bind.
type RxeBind struct {
	_      structs.HostLayout
	Addr   uint64
	Length uint64
	MRLKey uint32
	MWRKey uint32
	RKey   uint32
	Access uint32
}

// RxeFlush is the operands of a flush.
type RxeFlush struct {
	_          structs.HostLayout
	RemoteAddr uint64
	Length     uint32
	RKey       uint32
	Type       uint8
	Level      uint8
	_          [6]byte
}

// RxeRecvWQE is struct rxe_recv_wqe.
type RxeRecvWQE struct {
	_    structs.HostLayout
	WRID uint64
	_    [2]uint32
	DMA  RxeDMA
}

// RxeCQE is an ib_uverbs_wc with two times in nanoseconds, which only rxed writes and the stock provider ignores.
type RxeCQE struct {
	_         structs.HostLayout
	WC        WC
	Timestamp uint64
	Realtime  uint64
}
