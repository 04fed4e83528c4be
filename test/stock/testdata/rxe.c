/* Checks one habit of Soft-RoCE, most of them of the ibv_wr_ calls. */
#include "habits.h"

enum {
	UD_OPS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	UC_OPS = UD_OPS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_BIND_MW,
	RC_OPS = UC_OPS | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
		 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV,
	SOURCE = 1024,
};

static struct ibv_qp *qp;
static struct ibv_qp_ex *x;

static void make_qp(enum ibv_qp_type type, uint64_t operations)
{
	qp = looped((struct ibv_qp_init_attr_ex){.qp_type = type, .cap = {7, 7, 2, 1, 32}, .send_ops_flags = operations,
						 .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS});
	CHECK(x = ibv_qp_to_qp_ex(qp));
	x->wr_flags = 0;
	strcpy((char *)buffer + SOURCE, "0123456789");
}

/* Posts a batch, and waits until it has been carried out. */
#define BATCH(...) (ibv_wr_start(x), __VA_ARGS__, CHECK(!ibv_wr_complete(x)), settle(qp))

static void set_sge(int offset, uint32_t length) { ibv_wr_set_sge(x, mr->lkey, (uintptr_t)buffer + offset, length); }

static void write_to(int offset) { ibv_wr_rdma_write(x, mr->rkey, (uintptr_t)buffer + offset); }

static bool refused(struct ibv_qp_init_attr_ex init)
{
	init.comp_mask |= IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	init.pd = pd;
	init.send_cq = init.recv_cq = cq;
	return !ibv_create_qp_ex(context, &init) && errno == EOPNOTSUPP;
}

static void flags_that_are_refused(void)
{
	struct ibv_device_attr_ex device;
	CHECK(!ibv_query_device_ex(context, NULL, &device) && device.completion_timestamp_mask &&
	      device.hca_core_clock == 1000000);
	CHECK(!ibv_create_cq_ex(context,
	      &(struct ibv_cq_init_attr_ex){.cqe = 1, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG}) && errno == EOPNOTSUPP);
	CHECK(refused((struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_RC, .send_ops_flags = IBV_QP_EX_WITH_TSO}));
	CHECK(refused((struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_UC, .send_ops_flags = RC_OPS}));
	CHECK(refused((struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_UD, .send_ops_flags = UC_OPS}));
	CHECK(refused((struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_UD, .comp_mask = IBV_QP_INIT_ATTR_CREATE_FLAGS,
						   .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB}));
}

static void a_batch_is_all_or_nothing(void)
{
	make_qp(IBV_QPT_UC, UC_OPS);
	ibv_wr_start(x);
	write_to(0), set_sge(SOURCE, 1);
	ibv_wr_abort(x);
	ibv_wr_start(x);
	write_to(1), set_sge(SOURCE + 1, 1);
	write_to(2), set_sge(SOURCE + 2, 1);
	settle(qp);
	CHECK(!buffer[1] && !ibv_wr_complete(x));
	settle(qp);
	CHECK(!memcmp(buffer, "\00012", 4));
}

static void a_batch_that_does_not_fit(void)
{
	make_qp(IBV_QPT_RC, RC_OPS);
	struct ibv_qp_cap cap = query(qp).cap;
	struct ibv_sge sges[33] = {0};
	ibv_wr_start(x);
	for (uint32_t i = 0; i <= cap.max_send_wr; i++)
		write_to(0), set_sge(SOURCE, 1);
	CHECK(ibv_wr_complete(x) == ENOSPC);
	ibv_wr_start(x);
	write_to(0), ibv_wr_set_sge_list(x, cap.max_send_sge + 1, sges);
	CHECK(ibv_wr_complete(x) == ENOSPC);
	ibv_wr_start(x);
	write_to(0), ibv_wr_set_inline_data(x, buffer + SOURCE, cap.max_inline_data + 1);
	CHECK(ibv_wr_complete(x) == ENOSPC);
	BATCH(write_to(1), set_sge(SOURCE, 1));
	CHECK(!buffer[0] && buffer[1] == '0');
}

static void every_kind_of_payload(void)
{
	make_qp(IBV_QPT_RC, RC_OPS);
	BATCH(write_to(0), set_sge(SOURCE + 9, 1),
	      write_to(1), ibv_wr_set_sge_list(x, 2, (struct ibv_sge[]){*RANGE(SOURCE + 5, 1), *RANGE(SOURCE, 3)}),
	      write_to(5), ibv_wr_set_inline_data(x, "inline", 6));
	CHECK(!strcmp((char *)buffer, "95012inline"));

	/* Older providers do not add up an inline list: they take one that is too long, and send each as empty. */
	struct ibv_data_buf too_long[] = {{buffer, query(qp).cap.max_inline_data}, {buffer, 1}};
	ibv_wr_start(x);
	write_to(64), ibv_wr_set_inline_data_list(x, 2, too_long);
	bool adds_up = ibv_wr_complete(x) == ENOSPC;
	stock(qp, 1);
	BATCH(ibv_wr_send(x), ibv_wr_set_inline_data_list(x, 2, (struct ibv_data_buf[]){{"li", 2}, {"st", 2}}));
	CHECK(expect(1, IBV_WC_SUCCESS).byte_len == (adds_up ? 4 : 0) && !memcmp(buffer, adds_up ? "list" : "9501", 4));
}

static void every_operation(void)
{
	make_qp(IBV_QPT_RC, RC_OPS);
	stock(qp, 1), stock(qp, 2);
	BATCH(ibv_wr_send_imm(x, htonl(7)), set_sge(SOURCE, 2),
	      ibv_wr_rdma_write_imm(x, mr->rkey, (uintptr_t)buffer + 2, htonl(8)), set_sge(SOURCE + 4, 2),
	      ibv_wr_rdma_read(x, mr->rkey, (uintptr_t)buffer + SOURCE + 8), set_sge(4, 2));
	CHECK(expect(1, IBV_WC_SUCCESS).imm_data == htonl(7) && expect(2, IBV_WC_SUCCESS).imm_data == htonl(8));
	CHECK(!strcmp((char *)buffer, "014589"));

	uint64_t words[3];
	BATCH(ibv_wr_atomic_cmp_swp(x, mr->rkey, (uintptr_t)buffer + 64, 0, 40), set_sge(72, 8),
	      ibv_wr_atomic_fetch_add(x, mr->rkey, (uintptr_t)buffer + 64, 2), set_sge(80, 8));
	memcpy(words, buffer + 64, sizeof(words));
	CHECK(words[0] == 42 && words[1] == 0 && words[2] == 40);

	/* A bound window cannot be bound again, so each bind proves the invalidation before it. */
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	struct ibv_mw_bind_info range = {ibv_reg_mr(pd, buffer, 8, ACCESS | IBV_ACCESS_MW_BIND), (uintptr_t)buffer, 8,
		IBV_ACCESS_REMOTE_WRITE};
	CHECK(mw && range.mr);
	uint32_t first = ibv_inc_rkey(mw->rkey), second = ibv_inc_rkey(first), third = ibv_inc_rkey(second);
	BATCH(ibv_wr_bind_mw(x, mw, first, &range), ibv_wr_local_inv(x, first));
	mw->rkey = first;
	stock(qp, 3);
	BATCH(ibv_wr_bind_mw(x, mw, second, &range), ibv_wr_send_inv(x, second));
	CHECK(expect(3, IBV_WC_SUCCESS).invalidated_rkey == second);
	mw->rkey = second;
	BATCH(ibv_wr_bind_mw(x, mw, third, &range), ibv_wr_rdma_write(x, third, (uintptr_t)buffer),
		set_sge(SOURCE + 7, 1));
	CHECK(buffer[0] == '7' && !ibv_dealloc_mw(mw));
	expect_nothing();
}

static void datagrams(void)
{
	make_qp(IBV_QPT_UD, UD_OPS);
	struct ibv_qp *to = plain_qp(IBV_QPT_UD);
	struct ibv_ah *ah = ibv_create_ah(pd, &route);
	CHECK(ah);
	stock(to, 1);
	BATCH(ibv_wr_send(x), ibv_wr_set_ud_addr(x, ah, to->qp_num, QKEY), set_sge(SOURCE, 3));
	CHECK(expect(1, IBV_WC_SUCCESS).src_qp == qp->qp_num && !strcmp((char *)buffer + GRH, "012"));
	post_send(to, 2, RANGE(0, sizeof(buffer)));
	expect(2, IBV_WC_LOC_LEN_ERR);
	CHECK(query(to).qp_state == IBV_QPS_ERR);
}

static void a_resized_srq_keeps_its_receives(void)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 3, .max_sge = 1}});
	CHECK(srq);
	qp = loop_qp(plain, srq);
	for (int id = 0; id < 10; id++) {
		CHECK(id != 3 || !ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 10}, IBV_SRQ_MAX_WR));
		stock(qp, id);
	}
	for (int id = 0; id < 10; id++) {
		post_send(qp, 0, RANGE(SOURCE, 1));
		expect(id, IBV_WC_SUCCESS);
	}
}

MAIN(CASE(flags_that_are_refused), CASE(a_batch_is_all_or_nothing), CASE(a_batch_that_does_not_fit),
     CASE(every_kind_of_payload), CASE(every_operation), CASE(datagrams), CASE(a_resized_srq_keeps_its_receives))
