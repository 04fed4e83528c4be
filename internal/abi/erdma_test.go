//go:build linux

package abi

var erdmaQueueNames = []string{"RecordAddr=db_record_va", "BufferAddr=qbuf_va", "BufferSize=qbuf_len"}

var _ = register(table{
	headers: []string{"rdma/erdma-abi.h"},
	layouts: []layout{
		mirrors[ErdmaContextResp]("erdma_uresp_alloc_ctx"),
		mirrors[ErdmaCreateQueue]("erdma_ureq_create_cq", erdmaQueueNames...),
		mirrors[ErdmaCreateQueue]("erdma_ureq_create_qp", erdmaQueueNames...),
		mirrors[ErdmaCreateCQResp]("erdma_uresp_create_cq"),
		mirrors[ErdmaCreateQPResp]("erdma_uresp_create_qp"),
	},
	constants: map[string]uint64{"ERDMA_ABI_VERSION": ErdmaVersion},
})
