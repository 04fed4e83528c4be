/* What the misbehaving clients share: one RC queue pair with a buffer. */
#pragma once

#include "qp.h"

enum { BUFFER = 1 << 16, DEPTH = 4 };

struct address {
	uint64_t buffer;
	uint32_t rkey, qpn;
};

struct client {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct address self, peer;
};

static inline struct client client_open(void)
{
	struct client c = {.context = open_context(NULL)};
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

	CHECK(c.channel = ibv_create_comp_channel(c.context));
	CHECK(c.pd = ibv_alloc_pd(c.context));
	CHECK(c.cq = ibv_create_cq(c.context, 2 * DEPTH, NULL, c.channel, 0));
	CHECK(c.mr = ibv_reg_mr(c.pd, calloc(1, BUFFER), BUFFER, access));
	struct ibv_qp_init_attr init = {
		.send_cq = c.cq, .recv_cq = c.cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
		.cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
	};
	CHECK(c.qp = ibv_create_qp(c.pd, &init));
	c.self = c.peer = (struct address){(uintptr_t)c.mr->addr, c.mr->rkey, c.qp->qp_num};
	return c;
}

/* Connects to c->peer, which is the QP itself unless the caller has changed it. */
static inline void client_connect(struct client *c)
{
	struct ibv_qp_attr attr = {
		.ah_attr = route_to_self(c->context, 1), .path_mtu = IBV_MTU_4096, .dest_qp_num = c->peer.qpn,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
		.max_rd_atomic = DEPTH, .max_dest_rd_atomic = DEPTH,
		.timeout = 12, .retry_cnt = 7, .rnr_retry = 1, .min_rnr_timer = 1,
	};

	CHECK(!connect_qp(c->qp, attr));
}

/* Posts a write if n is even, and a read if it is odd. */
static inline int client_post(struct client *c, unsigned n, uint32_t length)
{
	struct ibv_sge sge = {c->self.buffer, length, c->mr->lkey};
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = n % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		.wr.rdma = {c->peer.buffer, c->peer.rkey},
	};

	return ibv_post_send(c->qp, &wr, &bad);
}

static inline enum ibv_wc_status client_wait(struct client *c)
{
	struct ibv_wc wc;
	int found;

	while (!(found = ibv_poll_cq(c->cq, 1, &wc)))
		usleep(20);
	CHECK(found == 1);
	return wc.status;
}

static inline void client_close(struct client *c)
{
	void *buffer = c->mr->addr;

	CHECK(!ibv_destroy_qp(c->qp) && !ibv_dereg_mr(c->mr) && !ibv_destroy_cq(c->cq) && !ibv_dealloc_pd(c->pd));
	CHECK(!ibv_destroy_comp_channel(c->channel) && !ibv_close_device(c->context));
	free(buffer);
}
