//go:build linux

package abi

var _ = register(table{
	headers: []string{"rdma/rdma_user_rxe.h", "rdma/ib_user_verbs.h"},
	source:  "struct timed_wc { struct ib_uverbs_wc wc; __u64 timestamp, realtime; };",
	layouts: []layout{
		mirrors[RxeMapping]("mminfo"),
		mirrors[RxeMapping]("rxe_create_cq_resp"),
		mirrors[RxeMapping]("rxe_resize_cq_resp"),
		mirrors[RxeCreateQPResp]("rxe_create_qp_resp", "RQ=rq_mi", "SQ=sq_mi"),
		mirrors[RxeCreateSRQResp]("rxe_create_srq_resp", "Mapping=mi"),
		mirrors[RxeModifySRQ]("rxe_modify_srq_cmd", "MappingAddr=mmap_info_addr"),
		mirrors[RxeCreateAHResp]("rxe_create_ah_resp"),
		mirrors[RxeSGE]("rxe_sge"),
		mirrors[RxeDMA]("rxe_dma_info"),
		mirrors[RxeSendWQE]("rxe_send_wqe", "Operands=wr"),
		mirrors[RxeRDMA]("rxe_send_wr.wr.rdma"),
		mirrors[RxeAtomic]("rxe_send_wr.wr.atomic"),
		begins[RxeUD]("rxe_send_wr.wr.ud"),
		begins[RxeAV]("rxe_av"),
		mirrors[RxeGlobalRoute]("rxe_global_route"),
		mirrors[RxeBind]("rxe_send_wr.wr.mw"),
		mirrors[RxeFlush]("rxe_send_wr.wr.flush"),
		mirrors[RxeRecvWQE]("rxe_recv_wqe"),
		mirrors[RxeCQE]("timed_wc"),
	},
	recent: []string{"rxe_send_wr.wr.flush"},
})
