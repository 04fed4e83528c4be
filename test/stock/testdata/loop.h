/* The first device, with QPs that are connected to themselves. */
#pragma once
#include "qp.h"

#include <dlfcn.h>

enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static inline void open_with(device_opener *opener)
{
	CHECK((context = try_to_open(NULL, opener)) && (pd = ibv_alloc_pd(context)));
}

/* Passes by the shim's wrappers, so that only doorbells tell of posts. */
static inline device_opener *unwrapped_opener(void)
{
	return dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_open_device");
}

static inline bool is_mlx5(void) { return !strncmp(ibv_get_device_name(context->device), "mlx5", 4); }

/* Returns the errno of the move that fails, or 0. */
static inline int connect_to_itself(struct ibv_qp *qp, int initiator_depth, int responder_depth)
{
	return connect_qp(qp, (struct ibv_qp_attr){
		.ah_attr = route_to_self(context, 1), .path_mtu = IBV_MTU_4096, .dest_qp_num = qp->qp_num,
		.qp_access_flags = ACCESS, .min_rnr_timer = 1, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
		.max_rd_atomic = initiator_depth, .max_dest_rd_atomic = responder_depth});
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
