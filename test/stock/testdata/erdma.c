/* Shows one of erdma's habits, as the stock provider gives it to a program. */
#include "qp.h"

#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_comp_channel *channel;
static char buffer[4096];
/* a sends to b, and each has a CQ of its own. */
static struct ibv_qp *a, *b;

static struct ibv_qp *create_qp(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, channel, 0);
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = cap, .sq_sig_all = 1};

	CHECK(cq && cq->cqe == 64);
	return ibv_create_qp(pd, &init);
}

static void move(struct ibv_qp *qp, enum ibv_qp_state state)
{
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

static void join(struct ibv_qp *qp, struct ibv_qp *peer, int reads)
{
	struct ibv_qp_attr attr = {
		.ah_attr = route_to_self(context, 1), .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp_num,
		.qp_access_flags = ALL_ACCESS, .max_dest_rd_atomic = 1, .max_rd_atomic = reads, .min_rnr_timer = 1,
		.timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
	};

	CHECK(!connect_qp(qp, attr));
}

/* The send rings have four blocks, and the receive rings two entries. */
static void new_pair(int reads)
{
	struct ibv_qp_cap cap = {.max_send_wr = 1, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1};

	CHECK((a = create_qp(IBV_QPT_RC, cap)) && (b = create_qp(IBV_QPT_RC, cap)));
	join(a, b, reads);
	join(b, a, reads);
}

static struct ibv_sge range(uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)buffer, length, mr->lkey};
}

static int post_send(uint64_t id, enum ibv_wr_opcode opcode, struct ibv_sge sge, unsigned flags)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = id, .opcode = opcode, .sg_list = &sge, .num_sge = 1, .send_flags = flags,
		.wr.rdma = {(uintptr_t)buffer, mr->rkey},
	};

	return ibv_post_send(a, &wr, &bad);
}

static int post_receive(uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1};

	return ibv_post_recv(b, &wr, &bad);
}

static struct ibv_wc next(struct ibv_qp *qp)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(qp->send_cq, 1, &wc) == 0)
		;
	return wc;
}

static void show(struct ibv_qp *qp)
{
	struct ibv_wc wc = next(qp);

	printf("%d: %s, %#x\n", (int)wc.wr_id, ibv_wc_status_str(wc.status), wc.vendor_err);
}

static void show_state(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	CHECK(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	puts(attr.qp_state == IBV_QPS_ERR ? "ERR" : attr.qp_state == IBV_QPS_SQD ? "SQD" : "another state");
}

static void show_result(const char *what, int error)
{
	printf("%s: %s\n", what, strerror(abs(error)));
}

static void syndromes(void)
{
	struct ibv_mr *read_only = ibv_reg_mr(pd, buffer, 8, 0);
	struct ibv_mr *foreign = ibv_reg_mr(ibv_alloc_pd(context), buffer, 8, ALL_ACCESS);
	uintptr_t addr = (uintptr_t)buffer;

	CHECK(read_only && foreign);
	struct ibv_sge bad[] = {
		{addr, 8, mr->lkey ^ 1}, {addr - 1, 8, mr->lkey}, {addr, 8, read_only->lkey}, {addr, 8, foreign->lkey},
		{UINT64_MAX - 3, 8, mr->lkey},
	};
	for (int i = 0; i < 5; i++) {
		new_pair(1);
		CHECK(!post_send(i, IBV_WR_RDMA_READ, bad[i], 0));
		show(a);
		new_pair(1);
		CHECK(!post_receive(i, bad[i]) && !post_send(i, IBV_WR_SEND, range(8), 0));
		show(b);
	}
	new_pair(0);
	CHECK(!post_send(5, IBV_WR_RDMA_READ, range(8), 0));
	show(a);
}

static void try_qp(const char *what, enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	show_result(what, create_qp(type, cap) ? 0 : errno);
}

static void limits(void)
{
	try_qp("largest", IBV_QPT_RC, (struct ibv_qp_cap){8192, 32768, 6, 1, 96});
	try_qp("UD", IBV_QPT_UD, (struct ibv_qp_cap){1, 1, 1, 1, 0});
	try_qp("sends", IBV_QPT_RC, (struct ibv_qp_cap){8193, 1, 1, 1, 0});
	try_qp("no receives", IBV_QPT_RC, (struct ibv_qp_cap){1, 0, 1, 1, 0});
	try_qp("receive SGEs", IBV_QPT_RC, (struct ibv_qp_cap){1, 1, 1, 2, 0});
	try_qp("inline", IBV_QPT_RC, (struct ibv_qp_cap){1, 1, 1, 1, 97});
}

static void overfull(void)
{
	struct ibv_sge sge = range(96);
	struct ibv_send_wr second = {.wr_id = 2, .opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1, .send_flags = IBV_SEND_INLINE};
	struct ibv_send_wr *bad, first = {.wr_id = 1, .opcode = IBV_WR_SEND, .next = &second};

	new_pair(1);
	show_result("five blocks", ibv_post_send(a, &first, &bad));
	show(a);
}

static void failed(void)
{
	new_pair(1);
	CHECK(!post_send(1, IBV_WR_SEND, range(sizeof(buffer) + 1), 0));
	show(a);
	CHECK(!post_send(2, IBV_WR_SEND, range(1), 0));
	show(a);
	show_state(a);
	show_result("after the query", post_send(3, IBV_WR_SEND, range(1), 0));
}

static void drain(void)
{
	struct ibv_wc wc;

	new_pair(1);
	CHECK(!post_receive(1, range(1)));
	move(b, IBV_QPS_SQD);
	show_state(b);
	printf("%d flushed\n", ibv_poll_cq(b->recv_cq, 1, &wc) == 1 && wc.status == IBV_WC_WR_FLUSH_ERR);
}

static void reset(void)
{
	new_pair(1);
	CHECK(!post_receive(1, range(8)));
	move(b, IBV_QPS_RESET);
	join(b, a, 1);
	CHECK(!post_receive(2, range(8)));
	show_result("a second receive", post_receive(3, range(8)));
	CHECK(!post_send(4, IBV_WR_SEND, range(8), 0));
	show(b);
}

static void solicited(void)
{
	struct ibv_cq *cq;
	void *user;

	new_pair(1);
	/* Five events take the sequence number round. The sender's CQ marks where each must come. */
	for (int i = 0; i < 5; i++) {
		CHECK(!ibv_req_notify_cq(b->recv_cq, 1) && !post_receive(1, range(8)) && !post_receive(2, range(8)));
		CHECK(!ibv_req_notify_cq(a->send_cq, 0) && !post_send(1, IBV_WR_SEND, range(8), 0));
		CHECK(!ibv_get_cq_event(channel, &cq, &user) && cq == a->send_cq && next(a).wr_id == 1);
		CHECK(!post_send(2, IBV_WR_SEND, range(8), IBV_SEND_SOLICITED));
		CHECK(!ibv_get_cq_event(channel, &cq, &user) && cq == b->recv_cq && next(a).wr_id == 2);
		CHECK(next(b).wr_id == 1 && next(b).wr_id == 2);
	}
	puts("only solicited messages raised events");
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	context = open_context(NULL);
	CHECK((pd = ibv_alloc_pd(context)) && (mr = ibv_reg_mr(pd, buffer, sizeof(buffer), ALL_ACCESS)));
	CHECK(channel = ibv_create_comp_channel(context));
	RUN_CASE(argv[1], CASE(syndromes), CASE(limits), CASE(overfull), CASE(failed), CASE(drain), CASE(reset),
		 CASE(solicited));
	return 0;
}
