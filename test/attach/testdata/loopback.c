#include "loopback.h"

enum { SIZE = 10000 };

struct ibv_context *open_device(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL), **device = list;
	REQUIRE(list);
	while (*device && strcmp(ibv_get_device_name(*device), name) != 0)
		device++;
	REQUIRE(*device);
	struct ibv_context *context = ibv_open_device(*device);
	REQUIRE(context);
	ibv_free_device_list(list);
	return context;
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr a = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
		.timeout = 18, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 12,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 0, .hop_limit = 1}},
	};
	REQUIRE(!ibv_query_gid(qp->context, 1, 0, &a.ah_attr.grh.dgid));
	REQUIRE(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	a.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	a.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

struct loopback loopback_open(const char *device)
{
	struct loopback l = {.context = open_device(device)};
	REQUIRE(l.channel = ibv_create_comp_channel(l.context));
	REQUIRE(l.pd = ibv_alloc_pd(l.context));
	REQUIRE(l.cq = ibv_create_cq(l.context, 8, NULL, l.channel, 0));
	REQUIRE(l.mr = ibv_reg_mr(l.pd, calloc(2, SIZE), 2 * SIZE, IBV_ACCESS_LOCAL_WRITE));
	struct ibv_qp_init_attr init = {
		.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
		.cap = {.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1},
	};
	REQUIRE(l.qp = ibv_create_qp(l.pd, &init));
	connect_to_itself(l.qp);
	return l;
}

void loopback_post_receive(struct loopback *l)
{
	struct ibv_sge into = {(uintptr_t)l->mr->addr + SIZE, SIZE, l->mr->lkey};
	struct ibv_recv_wr receive = {.sg_list = &into, .num_sge = 1}, *bad;
	REQUIRE(!ibv_post_recv(l->qp, &receive, &bad));
}

void loopback_transfer(struct loopback *l)
{
	unsigned char *bytes = l->mr->addr, first = bytes[0] + 1;
	for (int i = 0; i < SIZE; i++)
		bytes[i] = first + i % 251;
	loopback_post_receive(l);
	struct ibv_sge from = {(uintptr_t)bytes, SIZE, l->mr->lkey};
	struct ibv_send_wr send = {.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;
	REQUIRE(!ibv_post_send(l->qp, &send, &bad));
	for (int done = 0; done < 2;) {
		struct ibv_wc wc;
		int found = ibv_poll_cq(l->cq, 1, &wc);
		REQUIRE(found == 0 || (found == 1 && wc.status == IBV_WC_SUCCESS));
		done += found;
	}
	REQUIRE(memcmp(bytes, bytes + SIZE, SIZE) == 0);
}

void loopback_close(struct loopback *l)
{
	void *bytes = l->mr->addr;
	REQUIRE(!ibv_destroy_qp(l->qp) && !ibv_dereg_mr(l->mr) && !ibv_destroy_cq(l->cq) && !ibv_dealloc_pd(l->pd));
	REQUIRE(!ibv_destroy_comp_channel(l->channel) && !ibv_close_device(l->context));
	free(bytes);
}

void transfer_once(const char *device)
{
	struct loopback l = loopback_open(device);
	loopback_transfer(&l);
	loopback_close(&l);
}
