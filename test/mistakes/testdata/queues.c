/* Hangs, refused posts, and queues whose accounts are wrong. */
#include "cm.h"
#include "mistake.h"

/* A wrong program hangs in what follows, and is ended by the test. A right one is a moment late. */
static void (*acknowledge)(void);
static pthread_t acknowledger;

static void *acknowledge_soon(void *unused)
{
	usleep(10000);
	acknowledge();
	return unused;
}

static void ack_later(bool wrong, void (*ack)(void))
{
	acknowledge = ack;
	CHECK(wrong || (pthread_create(&acknowledger, NULL, acknowledge_soon, NULL) == 0 && !pthread_detach(acknowledger)));
}

/* Outlasts the daemon's patience, which the test cuts to a tenth. */
static void linger(void) { usleep(350 * 1000); }

static struct ibv_comp_channel *channel;

static void start_with_channel(void)
{
	CHECK((channel = ibv_create_comp_channel(context)) && (a.cq = ibv_create_cq(context, 4 * DEPTH, NULL, channel, 0)));
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 0);
	a.wr.num_sge = 0;
}

static void take_cq_event(void) { CHECK(ibv_get_cq_event(channel, &(struct ibv_cq *){0}, &(void *){0}) == 0); }

static void ack_cq_event(void) { ibv_ack_cq_events(a.cq, 1); }

static void destroy_qp(void)
{
	CHECK(ibv_destroy_qp(a.qp) == 0);
	a.qp = NULL;
}

PROGRAM(unacked_cq_event)
{
	start_with_channel();
	for (int i = 0; i < 2; i++) {
		CHECK(ibv_req_notify_cq(a.cq, 0) == 0 && post() == 0);
		take_cq_event();
		await_completion(&a);
	}
	ack_cq_event();
	destroy_qp();
	ack_later(wrong, ack_cq_event);
	print_errno(ibv_destroy_cq(a.cq));
	a.cq = NULL;
	linger();
}

static struct ibv_async_event async_event;
static struct ibv_srq *srq;

static void ack_async_event(void) { ibv_ack_async_event(&async_event); }

/* Gives b a QP on an SRQ. */
static void start_with_srq(void)
{
	create_ends(IBV_QPT_RC);
	CHECK(srq = b.init.srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = DEPTH - 1, .max_sge = 1}}));
	CHECK(ibv_destroy_qp(b.qp) == 0 && (b.qp = ibv_create_qp(b.pd, &b.init)));
	a.attr.dest_qp_num = b.qp->qp_num;
	connect_ends();
	prepare(IBV_WR_SEND, 0);
}

static int end_srq(void)
{
	int error = ibv_destroy_qp(b.qp);
	b.qp = NULL;
	return error ?: ibv_destroy_srq(srq);
}

static int post_receive(struct end *e, int sges)
{
	struct ibv_sge list[100] = {0};
	struct ibv_recv_wr *bad, wr = {.wr_id = WR_ID, .sg_list = list, .num_sge = sges};
	return abs(srq && e == &b ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(e->qp, &wr, &bad));
}

static void drain_srq_qp(void)
{
	struct ibv_async_event last;
	CHECK(move(&b, IBV_QPS_ERR) == 0 && ibv_get_async_event(context, &last) == 0);
	ibv_ack_async_event(&last);
}

PROGRAM(unacked_qp_event)
{
	start_with_srq();
	CHECK(move(&b, IBV_QPS_ERR) == 0 && ibv_get_async_event(context, &async_event) == 0);
	ack_later(wrong, ack_async_event);
	print_errno(end_srq());
}

PROGRAM(unacked_srq_event)
{
	start_with_srq();
	CHECK(post_receive(&b, 0) == 0 && ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT) == 0);
	CHECK(post() == 0 && !await_completion(&a) && ibv_get_async_event(context, &async_event) == 0);
	drain_srq_qp();
	ack_later(wrong, ack_async_event);
	print_errno(end_srq());
}

static struct rdma_cm_event *cm_event;

static void ack_cm_event(void) { rdma_ack_cm_event(cm_event); }

static struct rdma_cm_id *resolved_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;
	CHECK(rdma_create_id(rdma_create_event_channel(), &id, NULL, space) == 0);
	CHECK(rdma_resolve_addr(id, NULL, LOOPBACK(0), 2000) == 0);
	CHECK(rdma_get_cm_event(id->channel, &cm_event) == 0);
	return id;
}

PROGRAM(unacked_cm_event)
{
	struct rdma_cm_id *id = resolved_id(RDMA_PS_TCP);
	ack_later(wrong, ack_cm_event);
	print_errno(rdma_destroy_id(id));
}

PROGRAM(unacked_join)
{
	struct rdma_cm_id *id = resolved_id(RDMA_PS_UDP);
	struct sockaddr *group = IPV4("239.1.2.3", 0);
	ack_cm_event();
	CHECK(rdma_join_multicast(id, group, NULL) == 0 && rdma_get_cm_event(id->channel, &cm_event) == 0);
	ack_later(wrong, ack_cm_event);
	print_errno(rdma_leave_multicast(id, group) ?: rdma_destroy_id(id));
}

/* mlx4 raises one event for the completion that is there already, and then no other. */
PROGRAM(sleep_on_completion)
{
	start_with_channel();
	CHECK(post() == 0);
	settle();
	while (ibv_req_notify_cq(a.cq, 0) == 0 && wrong) {
		take_cq_event();
		ack_cq_event();
	}
	print_completion(&a);
	linger();
}

PROGRAM(too_many_receive_sges)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 0);
	print_errno(post_receive(&b, wrong ? 100 : 0));
}

PROGRAM(too_many_srq_sges)
{
	start_with_srq();
	print_errno(post_receive(&b, wrong ? 100 : 0));
	drain_srq_qp();
	CHECK(end_srq() == 0);
}

PROGRAM(receive_beside_srq)
{
	start_with_srq();
	struct ibv_recv_wr *bad, wr = {0};
	print_errno((wrong ? ibv_post_recv(b.qp, &wr, &bad) : post_receive(&b, 0)) ? EINVAL : 0);
	drain_srq_qp();
	CHECK(end_srq() == 0);
}

static void fill_receives(bool wrong)
{
	int error;
	do
		error = post_receive(&b, 0);
	while (!error);
	if (!wrong) {
		CHECK(post() == 0 && !await_completion(&b));
		error = post_receive(&b, 0);
	}
	print_errno(error);
}

PROGRAM(full_receive_queue)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 0);
	fill_receives(wrong);
}

PROGRAM(full_srq)
{
	start_with_srq();
	fill_receives(wrong);
	drain_srq_qp();
	CHECK(end_srq() == 0);
}

/* The sends wait for a receive, so the queue fills on every model. */
PROGRAM(full_send_queue)
{
	create_ends(IBV_QPT_RC);
	a.attr.rnr_retry = 7;
	connect_ends();
	prepare(IBV_WR_SEND, 0);
	int error;
	do
		error = post();
	while (!error);
	if (!wrong) {
		receive(0);
		error = await_completion(&a);
	}
	print_errno(error);
}

/* Takes a send for finished once the peer has it. */
PROGRAM(send_window)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 0);
	a.wr.num_sge = 0;
	int error = 0;
	for (uint32_t sent = 1; sent <= 2 * a.init.cap.max_send_wr && !error; sent++) {
		a.wr.send_flags = sent % 4 ? 0 : IBV_SEND_SIGNALED;
		receive(0);
		error = post();
		CHECK(error || !await_completion(&b));
		CHECK(wrong || !a.wr.send_flags || !await_completion(&a));
	}
	print_errno(error);
}

PROGRAM(retry_without_polling)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 0);
	for (int sent = 0; sent < 1000; sent++)
		while (post())
			CHECK(wrong ? !usleep(1000) : !await_completion(&a));
	print_errno(0);
}

PROGRAM(unknown_opcode)
{
	start(IBV_QPT_RC, wrong ? IBV_WR_LOCAL_INV : IBV_WR_RDMA_WRITE, 0);
	post_and_print();
}

PROGRAM(post_in_err)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 0);
	CHECK(!wrong || move(&b, IBV_QPS_ERR) == 0);
	print_errno(post_receive(&b, 0));
}

PROGRAM(bind_to_full_queue)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 0);
	struct ibv_mw *window = ibv_alloc_mw(a.pd, IBV_MW_TYPE_1);
	struct ibv_mr *region = ibv_reg_mr(a.pd, a.buffer, SIZE, ALL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED, .bind_info = {region, (uintptr_t)a.buffer, 8, IBV_ACCESS_REMOTE_READ}};
	CHECK(window && region);
	int error = 0;
	for (uint32_t i = 0; i <= a.init.cap.max_send_wr && !error; i++) {
		error = ibv_bind_mw(a.qp, window, &bind);
		CHECK(wrong || !await_completion(&a));
	}
	print_errno(error);
	settle();
	CHECK(ibv_dealloc_mw(window) == 0 && ibv_dereg_mr(region) == 0);
}

static struct ibv_qp_ex *start_batch(void)
{
	create_ends(IBV_QPT_RC);
	destroy_qp();
	CHECK(a.qp = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RC, .send_cq = a.cq, .recv_cq = a.cq, .cap = a.init.cap, .pd = a.pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE}));
	b.attr.dest_qp_num = a.qp->qp_num;
	connect_ends();
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
	return qp;
}

static void end_batch(struct ibv_qp_ex *qp) { print_errno(ibv_wr_complete(qp) ?: (int)await_completion(&a)); }

PROGRAM(batch_with_too_many_sges)
{
	struct ibv_qp_ex *qp = start_batch();
	ibv_wr_set_sge_list(qp, wrong ? 100 : 0, (struct ibv_sge[100]){0});
	end_batch(qp);
}

PROGRAM(batch_with_too_much_inline)
{
	struct ibv_qp_ex *qp = start_batch();
	ibv_wr_set_inline_data(qp, a.buffer, wrong ? SIZE : 8);
	end_batch(qp);
}

PROGRAM(small_cq)
{
	enum { RECEIVES = 200 };
	CHECK(b.cq = ibv_create_cq(context, wrong ? 16 : RECEIVES, NULL, NULL, 0));
	create_ends(IBV_QPT_RC);
	b.init.cap.max_recv_wr = RECEIVES;
	CHECK(ibv_destroy_qp(b.qp) == 0 && (b.qp = ibv_create_qp(b.pd, &b.init)));
	a.attr.dest_qp_num = b.qp->qp_num;
	connect_ends();
	prepare(IBV_WR_SEND, 0);
	for (int i = 0; i < RECEIVES; i++)
		receive(0);
	post_and_print();
}
