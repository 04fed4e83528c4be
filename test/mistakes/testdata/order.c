/* Requests that rely on an order that nothing promises. */
#include "mistake.h"

#include <time.h>

/* Posts a.wr behind an unsignalled read of the peer's first 64 bytes into the start of a's buffer. */
static void post_behind_read(bool wrong)
{
	struct ibv_sge into = {(uintptr_t)a.buffer, 64, a.mr->lkey};
	struct ibv_send_wr *bad, read = {.wr_id = WR_ID, .next = &a.wr, .sg_list = &into, .num_sge = 1,
					 .opcode = IBV_WR_RDMA_READ, .wr.rdma = {(uintptr_t)b.buffer, b.mr->rkey}};
	memset(b.buffer, 1, 64);
	if (!wrong)
		a.wr.send_flags |= IBV_SEND_FENCE;
	CHECK(ibv_post_send(a.qp, &read, &bad) == 0);
	print_completion(&a);
}

PROGRAM(write_over_read)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 8);
	a.sge.addr += 64;
	post_behind_read(wrong);
}

PROGRAM(write_of_read_result)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 8);
	a.wr.wr.rdma.remote_addr += 64;
	post_behind_read(wrong);
}

/* Both ends have registered one buffer. Done wrong, the write's target overlaps its source. */
PROGRAM(peer_overwrites_buffer)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	struct ibv_mr *own = ibv_reg_mr(b.pd, a.buffer, SIZE, ALL_ACCESS);
	CHECK(own);
	a.buffer[0] = 1;
	a.wr.wr.rdma.remote_addr = (uintptr_t)a.buffer + (wrong ? 8 : 64);
	a.wr.wr.rdma.rkey = own->rkey;
	post_and_print();
	CHECK(ibv_dereg_mr(own) == 0);
}

PROGRAM(self_connected)
{
	create_ends(IBV_QPT_RC);
	a.attr.dest_qp_num = a.qp->qp_num;
	advance(&a, IBV_QPS_RTS);
	prepare(IBV_WR_RDMA_WRITE, 8);
	a.wr.wr.rdma.remote_addr = (uintptr_t)a.buffer + 64;
	a.wr.wr.rdma.rkey = wrong ? 0 : a.mr->rkey;
	post_and_print();
}

PROGRAM(undrained_srq)
{
	create_ends(IBV_QPT_RC);
	CHECK(b.init.srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1}}));
	CHECK(ibv_destroy_qp(b.qp) == 0 && (b.qp = ibv_create_qp(b.pd, &b.init)));
	a.attr.dest_qp_num = b.qp->qp_num;
	connect_ends();
	prepare(IBV_WR_SEND, 8);
	struct ibv_sge into = {(uintptr_t)b.buffer, 8, b.mr->lkey};
	struct ibv_recv_wr *bad, wr = {.sg_list = &into, .num_sge = 1};
	for (int i = 0; i < 3; i++)
		CHECK(ibv_post_srq_recv(b.init.srq, &wr, &bad) == 0 && post() == 0 && await_completion(&a) == IBV_WC_SUCCESS);
	for (int i = 0; i < (wrong ? 1 : 3); i++)
		await_completion(&b);
	CHECK(ibv_destroy_qp(b.qp) == 0 && (b.qp = ibv_create_qp(b.pd, &b.init)));
	CHECK(ibv_destroy_qp(b.qp) == 0 && ibv_destroy_srq(b.init.srq) == 0);
	b.qp = NULL;
}

/* Writes data and then a flag, and says whether the flag was ever seen first. Done wrong, the region is relaxed. */
PROGRAM(early_look)
{
	enum { DATA = 1024, FLAG = 4096 };
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, DATA);
	struct ibv_mr *target = ibv_reg_mr(b.pd, b.buffer, SIZE, ALL_ACCESS | (wrong ? IBV_ACCESS_RELAXED_ORDERING : 0));
	CHECK(target);
	struct ibv_sge flag_sge = {(uintptr_t)a.buffer + FLAG, 8, a.mr->lkey};
	struct ibv_send_wr flag = a.wr;
	flag.sg_list = &flag_sge;
	flag.wr.rdma.remote_addr += FLAG;
	flag.wr.rdma.rkey = a.wr.wr.rdma.rkey = target->rkey;
	a.wr.next = &flag;
	a.wr.send_flags = 0;
	bool early = false;
	/* On a busy machine, the program is seldom looking at the right moment. */
	for (int round = 1; round < (wrong ? 20000 : 50) && !early; round++) {
		memset(a.buffer, round, SIZE);
		CHECK(post() == 0);
		while (__atomic_load_n(&b.buffer[FLAG], __ATOMIC_ACQUIRE) != (char)round)
			nanosleep(&(struct timespec){0, 1}, NULL);
		early = b.buffer[DATA - 1] != (char)round;
		CHECK(await_completion(&a) == IBV_WC_SUCCESS);
	}
	puts(early ? "early" : "ok");
	CHECK(ibv_dereg_mr(target) == 0);
}
