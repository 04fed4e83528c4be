/* What the misbehaving clients share: one RC queue pair with a buffer. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(condition)                                                                      \
	do {                                                                                    \
		if (!(condition)) {                                                             \
			fprintf(stderr, "%s:%d: not %s: %m\n", __FILE__, __LINE__, #condition); \
			exit(1);                                                                \
		}                                                                               \
	} while (0)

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

/* Opens the first device that the run can see; NULL if that is refused. */
static inline struct ibv_context *open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	REQUIRE(list && list[0]);
	struct ibv_context *context = ibv_open_device(list[0]);
	int err = errno;
	ibv_free_device_list(list);
	errno = err;
	return context;
}

static inline struct client client_open(void)
{
	struct client c = {.context = open_device()};
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

	REQUIRE(c.context);
	REQUIRE(c.channel = ibv_create_comp_channel(c.context));
	REQUIRE(c.pd = ibv_alloc_pd(c.context));
	REQUIRE(c.cq = ibv_create_cq(c.context, 2 * DEPTH, NULL, c.channel, 0));
	REQUIRE(c.mr = ibv_reg_mr(c.pd, calloc(1, BUFFER), BUFFER, access));
	struct ibv_qp_init_attr init = {
		.send_cq = c.cq, .recv_cq = c.cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
		.cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
	};
	REQUIRE(c.qp = ibv_create_qp(c.pd, &init));
	c.self = c.peer = (struct address){(uintptr_t)c.mr->addr, c.mr->rkey, c.qp->qp_num};
	return c;
}

/* Connects to c->peer, which is the QP itself unless the caller has changed it. */
static inline void client_connect(struct client *c)
{
	struct ibv_qp_attr a = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_4096, .dest_qp_num = c->peer.qpn,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ, .max_rd_atomic = DEPTH, .max_dest_rd_atomic = DEPTH,
		.timeout = 12, .retry_cnt = 7, .rnr_retry = 1, .min_rnr_timer = 1,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 1}},
	};

	REQUIRE(!ibv_query_gid(c->context, 1, 1, &a.ah_attr.grh.dgid));
	REQUIRE(!ibv_modify_qp(c->qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	a.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(c->qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
						  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	a.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(c->qp, &a, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						  IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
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
	REQUIRE(found == 1);
	return wc.status;
}

static inline void client_close(struct client *c)
{
	void *buffer = c->mr->addr;

	REQUIRE(!ibv_destroy_qp(c->qp) && !ibv_dereg_mr(c->mr) && !ibv_destroy_cq(c->cq) && !ibv_dealloc_pd(c->pd));
	REQUIRE(!ibv_destroy_comp_channel(c->channel) && !ibv_close_device(c->context));
	free(buffer);
}
