#include "loopback.h"

enum { SIZE = 10000 };

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.ah_attr = route_to_self(qp->context, 0), .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
		.timeout = 18, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 12,
	};
	CHECK(!connect_qp(qp, attr));
}

struct loopback loopback_open(const char *device)
{
	struct loopback l = {.context = open_context(device)};
	CHECK(l.channel = ibv_create_comp_channel(l.context));
	CHECK(l.pd = ibv_alloc_pd(l.context));
	CHECK(l.cq = ibv_create_cq(l.context, 8, NULL, l.channel, 0));
	CHECK(l.mr = ibv_reg_mr(l.pd, calloc(2, SIZE), 2 * SIZE, IBV_ACCESS_LOCAL_WRITE));
	struct ibv_qp_init_attr init = {
		.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
		.cap = {.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1},
	};
	CHECK(l.qp = ibv_create_qp(l.pd, &init));
	connect_to_itself(l.qp);
	return l;
}

void loopback_post_receive(struct loopback *l)
{
	struct ibv_sge into = {(uintptr_t)l->mr->addr + SIZE, SIZE, l->mr->lkey};
	struct ibv_recv_wr receive = {.sg_list = &into, .num_sge = 1}, *bad;
	CHECK(!ibv_post_recv(l->qp, &receive, &bad));
}

void loopback_transfer(struct loopback *l)
{
	unsigned char *bytes = l->mr->addr, first = bytes[0] + 1;
	for (int i = 0; i < SIZE; i++)
		bytes[i] = first + i % 251;
	loopback_post_receive(l);
	struct ibv_sge from = {(uintptr_t)bytes, SIZE, l->mr->lkey};
	struct ibv_send_wr send = {.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;
	CHECK(!ibv_post_send(l->qp, &send, &bad));
	for (int done = 0; done < 2;) {
		struct ibv_wc wc;
		int found = ibv_poll_cq(l->cq, 1, &wc);
		CHECK(found == 0 || (found == 1 && wc.status == IBV_WC_SUCCESS));
		done += found;
	}
	CHECK(memcmp(bytes, bytes + SIZE, SIZE) == 0);
}

void loopback_close(struct loopback *l)
{
	void *bytes = l->mr->addr;
	CHECK(!ibv_destroy_qp(l->qp) && !ibv_dereg_mr(l->mr) && !ibv_destroy_cq(l->cq) && !ibv_dealloc_pd(l->pd));
	CHECK(!ibv_destroy_comp_channel(l->channel) && !ibv_close_device(l->context));
	free(bytes);
}

void transfer_once(const char *device)
{
	struct loopback l = loopback_open(device);
	loopback_transfer(&l);
	loopback_close(&l);
}
