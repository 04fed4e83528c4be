/* What the benchmarks' programs share. They use the first device, and end at the first failure. */
#pragma once

#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { DEPTH = 4, ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE };

#define MUST(call) ((call) ? err(1, "%s", #call) : (void)0)
#define NEED(call) need(call, #call)

static inline void *need(void *made, const char *what)
{
	if (!made || made == MAP_FAILED)
		err(1, "%s", what);
	return made;
}

static inline double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static inline struct ibv_device *first_device(void)
{
	struct ibv_device **devices = NEED(ibv_get_device_list(NULL));
	return need(devices[0], "no device");
}

static inline char *untouched(size_t size)
{
	return NEED(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

static inline struct ibv_qp_init_attr small_qp(struct ibv_cq *cq)
{
	return (struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = {DEPTH, 1, 1, 1, 0},
	};
}

static inline struct ibv_qp *connected_to_itself(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = small_qp(cq);
	struct ibv_qp *qp = NEED(ibv_create_qp(pd, &init));
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = ACCESS, .path_mtu = IBV_MTU_4096, .dest_qp_num = qp->qp_num,
		.timeout = 14, .retry_cnt = 7, .ah_attr = {.is_global = 1, .port_num = 1},
	};
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	MUST(ibv_query_gid(pd->context, 1, 0, &attr.ah_attr.grh.dgid));
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
	return qp;
}

/* Writes the first length bytes of a region to those that follow them. */
static inline void post_write(struct ibv_qp *qp, struct ibv_mr *mr, uint32_t length, uint64_t id)
{
	struct ibv_sge sge = {(uintptr_t)mr->addr, length, mr->lkey};
	struct ibv_send_wr *bad, wr = {
		.wr_id = id, .sg_list = &sge, .num_sge = length > 0, .opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = {sge.addr + length, mr->rkey},
	};
	MUST(ibv_post_send(qp, &wr, &bad));
}

static inline uint64_t next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int found;
	do
		found = ibv_poll_cq(cq, 1, &wc);
	while (!found);
	if (found < 0 || wc.status)
		errx(1, "a write failed");
	return wc.wr_id;
}
