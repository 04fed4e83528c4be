/* Checks one habit that several devices have. */
#include "habits.h"

static void queries_agree(void)
{
	struct ibv_device_attr basic = {0};
	struct ibv_device_attr_ex extended;
	CHECK(!ibv_query_device(context, &basic) && !ibv_query_device_ex(context, NULL, &extended));
	CHECK(!memcmp(&basic, &extended.orig_attr, offsetof(struct ibv_device_attr, phys_port_cnt)));
	CHECK(basic.node_guid == ibv_get_device_guid(context->device));
	CHECK(!extended.completion_timestamp_mask == !extended.hca_core_clock);

	struct ibv_qp *qp = plain_qp(IBV_QPT_RC);
	struct ibv_qp_attr a = query(qp);
	CHECK(a.qp_state == IBV_QPS_RTS && a.dest_qp_num == qp->qp_num && a.path_mtu == IBV_MTU_1024 &&
	      a.timeout == 18);
	CHECK(a.max_rd_atomic == 2 && a.cap.max_recv_wr >= plain.max_recv_wr &&
	      !memcmp(&a.ah_attr.grh.dgid, &route.grh.dgid, 16));
	CHECK(ibv_destroy_cq(cq) == EBUSY && ibv_dealloc_pd(pd) == EBUSY);
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq) && !ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd));
	CHECK(!ibv_close_device(context));
}

static void regions_go_by_their_iova(void)
{
	enum { IOVA = 0x70000000 };
	uint64_t iova = IOVA + (uintptr_t)buffer % getpagesize();
	struct ibv_mr *alias = ibv_reg_mr_iova(pd, buffer, 64, iova, ACCESS);
	struct ibv_qp *peer, *qp = paired(&peer);
	CHECK(alias);
	memcpy(buffer, "iova", 4);
	post_rdma(qp, IBV_WR_RDMA_WRITE, &(struct ibv_sge){iova, 4, alias->lkey}, iova + 8, alias->rkey);
	expect(0, IBV_WC_SUCCESS);
	CHECK(!memcmp(buffer + 8, "iova", 4));
	post_rdma(qp, IBV_WR_RDMA_WRITE, RANGE(0, 4), (uintptr_t)buffer, alias->rkey);
	expect(0, IBV_WC_REM_ACCESS_ERR);
}

static void signalling(void)
{
	struct ibv_qp *some = plain_qp(IBV_QPT_RC);
	CHECK(!post_write(some, 1, 0) && !post_write(some, 2, IBV_SEND_SIGNALED));
	expect(2, IBV_WC_SUCCESS);
	struct ibv_qp *all = looped((struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_RC, .cap = plain, .sq_sig_all = 1});
	CHECK(!post_write(all, 3, 0));
	expect(3, IBV_WC_SUCCESS);
}

static void every_vector_raises_events(void)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	CHECK(channel && context->num_comp_vectors > 1);
	CHECK(!ibv_create_cq(context, 1, NULL, channel, context->num_comp_vectors));
	for (int vector = 0; vector < context->num_comp_vectors; vector++) {
		CHECK((cq = ibv_create_cq(context, 1, NULL, channel, vector)) && !ibv_req_notify_cq(cq, 0));
		CHECK(!post_write(plain_qp(IBV_QPT_RC), vector, IBV_SEND_SIGNALED) && next_event(channel) == cq);
		expect(vector, IBV_WC_SUCCESS);
	}
}

/* The sends wait for a receive at a peer that has none. */
static void an_error_flushes_everything(void)
{
	struct ibv_qp *peer, *qp = paired(&peer);
	for (int id = 0; id < 16; id++) {
		post_send(qp, id, RANGE(0, 8));
		stock(qp, 16 + id);
	}
	CHECK(!move(qp, IBV_QPS_ERR));
	for (uint64_t next[] = {0, 16}, left = 32; left > 0; left--) {
		struct ibv_wc wc = next_completion();
		CHECK(wc.status == IBV_WC_WR_FLUSH_ERR && wc.wr_id == next[wc.wr_id >= 16]++);
	}
	expect_nothing();
}

static void resize_keeps_completions(void)
{
	struct ibv_qp *qp = plain_qp(IBV_QPT_RC);
	uint64_t posted = 0, polled = 0;
	for (int round = 0; round < 60; round++) {
		while (posted < polled + 7)
			CHECK(!post_write(qp, posted++, IBV_SEND_SIGNALED));
		settle(qp);
		CHECK(ibv_resize_cq(cq, 3) == EINVAL);
		CHECK(!ibv_resize_cq(cq, (int[]){7, 100, 15}[round % 3]));
		for (int i = 0; i <= round % 7; i++)
			expect(polled++, IBV_WC_SUCCESS);
	}
	while (polled < posted)
		expect(polled++, IBV_WC_SUCCESS);
	expect_nothing();
}

static void srq_limit(void)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 7, .max_sge = 2}});
	CHECK(srq);
	struct ibv_qp *qp = loop_qp((struct ibv_qp_cap){32, 16, 1, 1, 0}, srq);
	CHECK(!query(qp).cap.max_recv_wr);
	for (uint64_t first = 0; first < 20; first += 4) {
		for (uint64_t id = first; id < first + 4; id++)
			stock(qp, id);
		CHECK(!ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
		for (uint64_t left = 4; left > 0; left--) {
			struct ibv_srq_attr attr;
			CHECK(!ibv_query_srq(srq, &attr) && attr.srq_limit == (left >= 2 ? 2 : 0));
			post_send(qp, 0, RANGE(64, 8));
			expect(first + 4 - left, IBV_WC_SUCCESS);
		}
		struct ibv_async_event event;
		CHECK(!ibv_get_async_event(context, &event) && event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED);
		ibv_ack_async_event(&event);
	}
	CHECK(ibv_destroy_srq(srq) == EBUSY && !ibv_destroy_qp(qp) && !ibv_destroy_srq(srq));
}

/* It stops short of the CQ's end, where older rxe providers lose count. */
static void extended_polling(void)
{
	struct ibv_poll_cq_attr attr = {0};
	struct ibv_cq_ex *x = ibv_create_cq_ex(context,
		&(struct ibv_cq_init_attr_ex){.cqe = 8, .wc_flags = IBV_WC_STANDARD_FLAGS});
	CHECK(x && ibv_start_poll(x, &attr) == ENOENT);
	cq = ibv_cq_ex_to_cq(x);
	struct ibv_qp *from = plain_qp(IBV_QPT_UD), *to = plain_qp(IBV_QPT_UD);
	CHECK(!ibv_query_gid(context, 1, route.grh.sgid_index = 0, &route.grh.dgid));
	struct ibv_ah *ah = ibv_create_ah(pd, &route);
	stock(to, 1);
	CHECK(ah && !post(from, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htonl(0x01020304),
						     .sg_list = RANGE(64, 5), .num_sge = 1,
						     .wr.ud = {ah, to->qp_num, QKEY}}));
	stock(to, 2);
	CHECK(!move(to, IBV_QPS_ERR) && !ibv_destroy_ah(ah));

	CHECK(!ibv_start_poll(x, &attr) && x->wr_id == 1 && x->status == IBV_WC_SUCCESS);
	CHECK(ibv_wc_read_opcode(x) == IBV_WC_RECV && ibv_wc_read_wc_flags(x) == (IBV_WC_GRH | IBV_WC_WITH_IMM));
	CHECK(ibv_wc_read_byte_len(x) == GRH + 5 && ibv_wc_read_imm_data(x) == htonl(0x01020304));
	CHECK(ibv_wc_read_qp_num(x) == to->qp_num && ibv_wc_read_src_qp(x) == from->qp_num);
	bool ipv4 = IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&route.grh.dgid);
	CHECK(!ibv_wc_read_slid(x) && !ibv_wc_read_dlid_path_bits(x) && ibv_wc_read_sl(x) == (ipv4 ? 2 : 0));
	CHECK(!ibv_next_poll(x) && x->wr_id == 2 && x->status == IBV_WC_WR_FLUSH_ERR);
	CHECK(ibv_wc_read_vendor_err(x) == (strncmp(context->device->name, "rxe", 3) ? 0xf9 : 0));
	ibv_end_poll(x);
	CHECK(ibv_start_poll(x, &attr) == ENOENT);
}

static void each_bind_has_the_next_key(void)
{
	struct ibv_mr *region = ibv_reg_mr(pd, buffer, 64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	struct ibv_qp *peer, *qp = paired(&peer);
	uint32_t old_key = 0;
	CHECK(region && mw);
	for (int i = 1; i <= 3; i++) {
		old_key = mw->rkey;
		struct ibv_mw_bind_info range = {region, (uintptr_t)buffer, 8, IBV_ACCESS_REMOTE_WRITE};
		CHECK(!ibv_bind_mw(qp, mw, &(struct ibv_mw_bind){i, IBV_SEND_SIGNALED, range}));
		CHECK(expect(i, IBV_WC_SUCCESS).opcode == IBV_WC_BIND_MW && mw->rkey == ibv_inc_rkey(old_key));
		buffer[64] = i;
		post_rdma(qp, IBV_WR_RDMA_WRITE, RANGE(64, 1), (uintptr_t)buffer, mw->rkey);
		expect(0, IBV_WC_SUCCESS);
		CHECK(buffer[0] == i);
	}
	post_rdma(qp, IBV_WR_RDMA_WRITE, RANGE(64, 1), (uintptr_t)buffer, old_key);
	expect(0, IBV_WC_REM_ACCESS_ERR);
	CHECK(!ibv_dealloc_mw(mw));
}

static void groups_reach_only_their_members(void)
{
	union ibv_gid group = gid_of("::ffff:239.1.2.3");
	struct ibv_qp *member = plain_qp(IBV_QPT_UD), *sender = plain_qp(IBV_QPT_UD);
	route.grh.dgid = group;
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .wr.ud = {ibv_create_ah(pd, &route), 0xffffff, QKEY}};
	stock(member, 1);
	stock(member, 2);
	CHECK(send.wr.ud.ah && !ibv_attach_mcast(member, &group, 0) && !post(sender, send));
	CHECK(expect(1, IBV_WC_SUCCESS).src_qp == sender->qp_num);
	CHECK(!ibv_detach_mcast(member, &group, 0) && !post(sender, send));
	settle(sender);
	expect_nothing();
}

MAIN(CASE(queries_agree), CASE(regions_go_by_their_iova), CASE(signalling), CASE(every_vector_raises_events),
     CASE(an_error_flushes_everything), CASE(resize_keeps_completions), CASE(srq_limit), CASE(extended_polling),
     CASE(each_bind_has_the_next_key), CASE(groups_reach_only_their_members))
