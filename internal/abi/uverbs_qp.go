package abi

import "structs"

// From <rdma/ib_user_verbs.h>: addresses, queue pairs and shared receive queues.

// GlobalRoute is struct ib_uverbs_global_route.
type GlobalRoute struct {
	_            structs.HostLayout
	DGID         [16]byte
	FlowLabel    uint32
	SGIDIndex    uint8
	HopLimit     uint8
	TrafficClass uint8
	_            uint8
}

// AHAttr is struct ib_uverbs_ah_attr.
type AHAttr struct {
	_           structs.HostLayout
	GRH         GlobalRoute
	DLID        uint16
	SL          uint8
	SrcPathBits uint8
	StaticRate  uint8
	IsGlobal    uint8
	PortNum     uint8
	_           uint8
}

// CreateAH is struct ib_uverbs_create_ah.
type CreateAH struct {
	_          structs.HostLayout
	Response   uint64
	UserHandle uint64
	PDHandle   Handle
	_          uint32
	Attr       AHAttr
}

// QPInit is the part that ib_uverbs_create_qp and ib_uverbs_ex_create_qp share.
type QPInit struct {
	_             structs.HostLayout
	UserHandle    uint64
	PDHandle      Handle
	SendCQHandle  Handle
	RecvCQHandle  Handle
	SRQHandle     Handle
	MaxSendWR     uint32
	MaxRecvWR     uint32
	MaxSendSGE    uint32
	MaxRecvSGE    uint32
	MaxInlineData uint32
	SQSigAll      uint8
	QPType        uint8
	IsSRQ         uint8
	Reserved      uint8
}

// CreateQP is struct ib_uverbs_create_qp.
type CreateQP struct {
	_        structs.HostLayout
	Response uint64
	QPInit
}

// ExCreateQP is struct ib_uverbs_ex_create_qp.
type ExCreateQP struct {
	_ structs.HostLayout
	QPInit
	CompMask        uint32
	CreateFlags     uint32
	RWQIndTblHandle uint32
	SourceQPN       uint32
}

// QPBlockOwnMulticast is a flag of [ExCreateQP].
const QPBlockOwnMulticast = 1 << 1

// OpenQP is struct ib_uverbs_open_qp.
type OpenQP struct {
	_          structs.HostLayout
	Response   uint64
	UserHandle uint64
	PDHandle   Handle
	QPN        uint32
	QPType     uint8
	_          [7]byte
}

// CreateQPResp is struct ib_uverbs_create_qp_resp.
type CreateQPResp struct {
	_             structs.HostLayout
	QPHandle      Handle
	QPN           uint32
	MaxSendWR     uint32
	MaxRecvWR     uint32
	MaxSendSGE    uint32
	MaxRecvSGE    uint32
	MaxInlineData uint32
	_             uint32
}

// ExCreateQPResp is struct ib_uverbs_ex_create_qp_resp.
type ExCreateQPResp struct {
	_              structs.HostLayout
	Base           CreateQPResp
	CompMask       uint32
	ResponseLength uint32
}

// QPDest is struct ib_uverbs_qp_dest.
type QPDest struct {
	_            structs.HostLayout
	DGID         [16]byte
	FlowLabel    uint32
	DLID         uint16
	_            uint16
	SGIDIndex    uint8
	HopLimit     uint8
	TrafficClass uint8
	SL           uint8
	SrcPathBits  uint8
	StaticRate   uint8
	IsGlobal     uint8
	PortNum      uint8
}

// QueryQP is struct ib_uverbs_query_qp.
type QueryQP struct {
	_        structs.HostLayout
	Response uint64
	QPHandle Handle
	AttrMask uint32
}

// QueryQPResp is struct ib_uverbs_query_qp_resp.
type QueryQPResp struct {
	_               structs.HostLayout
	Dest            QPDest
	AltDest         QPDest
	MaxSendWR       uint32
	MaxRecvWR       uint32
	MaxSendSGE      uint32
	MaxRecvSGE      uint32
	MaxInlineData   uint32
	QKey            uint32
	RQPSN           uint32
	SQPSN           uint32
	DestQPNum       uint32
	QPAccessFlags   uint32
	PKeyIndex       uint16
	AltPKeyIndex    uint16
	QPState         uint8
	CurQPState      uint8
	PathMTU         uint8
	PathMigState    uint8
	SQDraining      uint8
	MaxRdAtomic     uint8
	MaxDestRdAtomic uint8
	MinRNRTimer     uint8
	PortNum         uint8
	Timeout         uint8
	RetryCnt        uint8
	RNRRetry        uint8
	AltPortNum      uint8
	AltTimeout      uint8
	SQSigAll        uint8
	_               [5]byte
}

// ModifyQP is struct ib_uverbs_modify_qp.
type ModifyQP struct {
	_                structs.HostLayout
	Dest             QPDest
	AltDest          QPDest
	QPHandle         Handle
	AttrMask         uint32
	QKey             uint32
	RQPSN            uint32
	SQPSN            uint32
	DestQPNum        uint32
	QPAccessFlags    uint32
	PKeyIndex        uint16
	AltPKeyIndex     uint16
	QPState          uint8
	CurQPState       uint8
	PathMTU          uint8
	PathMigState     uint8
	EnSQDAsyncNotify uint8
	MaxRdAtomic      uint8
	MaxDestRdAtomic  uint8
	MinRNRTimer      uint8
	PortNum          uint8
	Timeout          uint8
	RetryCnt         uint8
	RNRRetry         uint8
	AltPortNum       uint8
	AltTimeout       uint8
	_                [2]byte
}

// ExModifyQP is struct ib_uverbs_ex_modify_qp.
type ExModifyQP struct {
	_         structs.HostLayout
	Base      ModifyQP
	RateLimit uint32
	_         uint32
}

// ExModifyQPResp is struct ib_uverbs_ex_modify_qp_resp.
type ExModifyQPResp struct {
	_              structs.HostLayout
	CompMask       uint32
	ResponseLength uint32
}

// PostSend is struct ib_uverbs_post_send.
type PostSend struct {
	_        structs.HostLayout
	Response uint64
	QPHandle Handle
	WRCount  uint32
	SGECount uint32
	WQESize  uint32
}

// PostSendResp is struct ib_uverbs_post_send_resp.
type PostSendResp struct {
	_     structs.HostLayout
	BadWR uint32
}

// Multicast is struct ib_uverbs_attach_mcast, and the same for detaching.
type Multicast struct {
	_        structs.HostLayout
	GID      [16]byte
	QPHandle Handle
	MLID     uint16
	_        uint16
}

// CreateSRQ is struct ib_uverbs_create_srq.
type CreateSRQ struct {
	_          structs.HostLayout
	Response   uint64
	UserHandle uint64
	PDHandle   Handle
	MaxWR      uint32
	MaxSGE     uint32
	SRQLimit   uint32
}

// CreateXSRQ is struct ib_uverbs_create_xsrq.
type CreateXSRQ struct {
	_          structs.HostLayout
	Response   uint64
	UserHandle uint64
	SRQType    uint32
	PDHandle   Handle
	MaxWR      uint32
	MaxSGE     uint32
	SRQLimit   uint32
	MaxNumTags uint32
	XRCDHandle Handle
	CQHandle   Handle
}

// CreateSRQResp is struct ib_uverbs_create_srq_resp.
type CreateSRQResp struct {
	_         structs.HostLayout
	SRQHandle Handle
	MaxWR     uint32
	MaxSGE    uint32
	SRQN      uint32
}

// ModifySRQ is struct ib_uverbs_modify_srq.
type ModifySRQ struct {
	_         structs.HostLayout
	SRQHandle Handle
	AttrMask  uint32
	MaxWR     uint32
	SRQLimit  uint32
}

// QuerySRQResp is struct ib_uverbs_query_srq_resp.
type QuerySRQResp struct {
	_        structs.HostLayout
	MaxWR    uint32
	MaxSGE   uint32
	SRQLimit uint32
	_        uint32
}
