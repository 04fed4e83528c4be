package abi

import "structs"

// From <rdma/erdma-abi.h>.

// ErdmaVersion is the driver's ABI version.
const ErdmaVersion = 1

// ErdmaContextResp is struct erdma_uresp_alloc_ctx. The last three fields are
// the mmap offsets of the send, receive and completion doorbell pages.
type ErdmaContextResp struct {
	_         structs.HostLayout
	DevID     uint32
	_         uint32
	SDBType   uint32
	SDBOffset uint32
	SDB       uint64
	RDB       uint64
	CDB       uint64
}

// ErdmaCreateQueue is both struct erdma_ureq_create_cq and struct erdma_ureq_create_qp.
type ErdmaCreateQueue struct {
	_          structs.HostLayout
	RecordAddr uint64
	BufferAddr uint64
	BufferSize uint32
	_          uint32
}

// ErdmaCreateCQResp is struct erdma_uresp_create_cq.
type ErdmaCreateCQResp struct {
	_      structs.HostLayout
	CQID   uint32
	NumCQE uint32
}

// ErdmaCreateQPResp is struct erdma_uresp_create_qp.
type ErdmaCreateQPResp struct {
	_        structs.HostLayout
	QPID     uint32
	NumSQE   uint32
	NumRQE   uint32
	RQOffset uint32
}
