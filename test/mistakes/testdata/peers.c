/* Mistakes in how two ends are joined, and in their receives. */
#include "mistake.h"

static void connect_and_write(uint32_t length)
{
	connect_ends();
	prepare(IBV_WR_RDMA_WRITE, length);
	post_and_print();
}

PROGRAM(larger_mtu)
{
	create_ends(IBV_QPT_RC);
	a.attr.path_mtu = wrong ? IBV_MTU_2048 : IBV_MTU_1024;
	connect_and_write(SIZE);
}

PROGRAM(smaller_mtu)
{
	create_ends(IBV_QPT_RC);
	a.attr.path_mtu = wrong ? IBV_MTU_512 : IBV_MTU_1024;
	connect_and_write(SIZE);
}

PROGRAM(unknown_qpn)
{
	create_ends(IBV_QPT_RC);
	a.attr.dest_qp_num ^= wrong << 12;
	connect_and_write(64);
}

PROGRAM(peer_has_wrong_qpn)
{
	create_ends(IBV_QPT_RC);
	b.attr.dest_qp_num ^= wrong << 12;
	connect_and_write(64);
}

PROGRAM(psn_ahead)
{
	create_ends(IBV_QPT_RC);
	a.attr.sq_psn += wrong * 0x10;
	connect_and_write(64);
}

/* The peer takes the request for one that it has seen, and acknowledges it unread. */
PROGRAM(psn_behind)
{
	create_ends(IBV_QPT_RC);
	a.attr.sq_psn -= wrong;
	a.buffer[0] = 1;
	connect_and_write(64);
	puts(b.buffer[0] ? "ok" : "nothing");
}

PROGRAM(peer_not_ready)
{
	create_ends(IBV_QPT_RC);
	advance(&a, IBV_QPS_RTS);
	advance(&b, wrong ? IBV_QPS_INIT : IBV_QPS_RTR);
	prepare(IBV_WR_RDMA_WRITE, 64);
	post_and_print();
}

/* 127.0.0.9 is no device's address, so to the local link it is another machine's. */
PROGRAM(peer_on_another_machine)
{
	create_ends(IBV_QPT_RC);
	if (wrong) {
		/* In a ConnectX's table, index 1 is link-local. */
		a.attr.ah_attr.grh.sgid_index = a.attr.ah_attr.grh.dgid.raw[0] == 0xfe ? 3 : 1;
		a.attr.ah_attr.grh.dgid = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 127, 0, 0, 9}};
		a.attr.dest_qp_num ^= 1 << 12;
	}
	connect_and_write(64);
}

PROGRAM(peer_destroyed)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	if (wrong) {
		CHECK(ibv_destroy_qp(b.qp) == 0);
		b.qp = NULL;
	}
	post_and_print();
}

PROGRAM(no_receive)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 64);
	if (!wrong)
		receive(64);
	post_and_print();
}

/* A brief wait for a receive is no mistake. */
PROGRAM(endless_rnr)
{
	create_ends(IBV_QPT_RC);
	a.attr.rnr_retry = 7;
	connect_ends();
	prepare(IBV_WR_SEND, 64);
	CHECK(post() == 0);
	settle();
	if (wrong)
		await_explanation();
	receive(64);
	print_completion(&a);
}

PROGRAM(endless_timeout)
{
	create_ends(IBV_QPT_RC);
	a.attr.timeout = 0;
	advance(&a, IBV_QPS_RTS);
	advance(&b, wrong ? IBV_QPS_INIT : IBV_QPS_RTR);
	prepare(IBV_WR_RDMA_WRITE, 64);
	CHECK(post() == 0);
	if (wrong) {
		await_explanation();
		CHECK(move(&a, IBV_QPS_ERR) == 0);
	}
	print_completion(&a);
}

PROGRAM(small_receive)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 100);
	receive(wrong ? 64 : 100);
	post_and_print();
	print_completion(&b);
}

PROGRAM(ud_no_room_for_grh)
{
	start(IBV_QPT_UD, IBV_WR_SEND, 100);
	receive(wrong ? 100 : 140);
	post_and_print();
	print_completion(&b);
}

PROGRAM(ud_no_receive)
{
	start(IBV_QPT_UD, IBV_WR_SEND, 100);
	if (!wrong)
		receive(140);
	post_and_print();
	print_arrival();
}

PROGRAM(ud_wrong_qkey)
{
	start(IBV_QPT_UD, IBV_WR_SEND, 100);
	receive(140);
	a.wr.wr.ud.remote_qkey += wrong;
	post_and_print();
	print_arrival();
}

PROGRAM(ud_unknown_qpn)
{
	start(IBV_QPT_UD, IBV_WR_SEND, 100);
	receive(140);
	a.wr.wr.ud.remote_qpn ^= wrong << 12;
	post_and_print();
	print_arrival();
}

PROGRAM(uc_unequal_mtus)
{
	create_ends(IBV_QPT_UC);
	a.attr.path_mtu = wrong ? IBV_MTU_2048 : IBV_MTU_1024;
	connect_ends();
	prepare(IBV_WR_SEND, SIZE);
	receive(SIZE);
	post_and_print();
	print_arrival();
}

PROGRAM(cq_overrun)
{
	CHECK(a.cq = ibv_create_cq(context, 1, NULL, NULL, 0));
	a.depth = a.cq->cqe + 2;
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	for (uint32_t i = 0; i < a.depth; i++) {
		CHECK(post() == 0);
		if (!wrong)
			await_completion(&a);
	}
	struct ibv_async_event event;
	if (wrong) {
		CHECK(ibv_get_async_event(context, &event) == 0);
		ibv_ack_async_event(&event);
	}
	puts(!wrong ? "ok" : event.event_type == IBV_EVENT_CQ_ERR ? "CQ_ERR" : ibv_event_type_str(event.event_type));
}
