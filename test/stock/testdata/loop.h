/* The first device, with QPs that are connected to themselves. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno), exit(1)))

enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static inline void open_with(struct ibv_context *(*open)(struct ibv_device *))
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(open && devices && devices[0] && (context = open(devices[0])));
	CHECK(pd = ibv_alloc_pd(context));
}

static inline bool is_mlx5(void) { return !strncmp(ibv_get_device_name(context->device), "mlx5", 4); }

/* Returns the errno of the move that fails, or 0. */
static inline int connect_to_itself(struct ibv_qp *qp, int initiator_depth, int responder_depth)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ACCESS, .path_mtu = IBV_MTU_4096,
		.dest_qp_num = qp->qp_num, .min_rnr_timer = 1, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
		.max_rd_atomic = initiator_depth, .max_dest_rd_atomic = responder_depth,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 1}},
	};
	CHECK(!ibv_query_gid(context, 1, 1, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	int error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	attr.qp_state = IBV_QPS_RTS;
	return error ? error : ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
						      IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

static inline struct ibv_qp *create_qp(struct ibv_qp_cap cap, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .srq = srq, .cap = cap};
	return ibv_create_qp(pd, &init);
}

static inline struct ibv_qp *loop_qp(struct ibv_qp_cap cap, struct ibv_srq *srq)
{
	struct ibv_qp *qp = create_qp(cap, srq);
	CHECK(qp && !connect_to_itself(qp, 1, 1));
	return qp;
}

static inline int post(struct ibv_qp *qp, struct ibv_send_wr wr)
{
	return ibv_post_send(qp, &wr, &(struct ibv_send_wr *){0});
}

static inline int post_receive(struct ibv_qp *qp, struct ibv_recv_wr wr)
{
	struct ibv_recv_wr *bad;
	return qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad);
}

static inline struct ibv_wc next_completion(void)
{
	struct ibv_wc wc;
	int found;
	do
		found = ibv_poll_cq(cq, 1, &wc);
	while (!found);
	CHECK(found == 1);
	return wc;
}

/* A command comes after the short posts before it. */
static inline void settle(struct ibv_qp *qp)
{
	CHECK(!ibv_query_qp(qp, &(struct ibv_qp_attr){0}, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
}
