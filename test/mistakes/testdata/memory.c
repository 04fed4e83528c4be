/* Mistakes with keys, ranges and rights. */
#include "mistake.h"

/* Three more requests wait behind the one that fails. */
PROGRAM(write_past_end)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	struct ibv_send_wr later[3] = {a.wr, a.wr, a.wr};
	a.wr.next = &later[0];
	later[0].next = &later[1];
	later[1].next = &later[2];
	a.wr.wr.rdma.remote_addr += SIZE - 64 + wrong * 16;
	post_and_print();
	for (int i = 0; i < 3; i++)
		print_completion(&a);
}

PROGRAM(read_before_start)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_READ, 64);
	a.wr.wr.rdma.remote_addr -= wrong * 8;
	post_and_print();
}

PROGRAM(unknown_rkey)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	if (wrong)
		a.wr.wr.rdma.rkey = 0;
	post_and_print();
}

PROGRAM(swapped_rkey)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	while (b.mr->rkey == __builtin_bswap32(b.mr->rkey))
		CHECK(ibv_dereg_mr(b.mr) == 0 && (b.mr = ibv_reg_mr(b.pd, b.buffer, SIZE, ALL_ACCESS)));
	a.wr.wr.rdma.rkey = wrong ? __builtin_bswap32(b.mr->rkey) : b.mr->rkey;
	post_and_print();
}

/* Registers b's buffer afresh, and returns the new key. */
static uint32_t register_again(int access)
{
	CHECK(ibv_dereg_mr(b.mr) == 0 && (b.mr = ibv_reg_mr(b.pd, b.buffer, SIZE, access)));
	return b.mr->rkey;
}

PROGRAM(stale_rkey)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	uint32_t fresh = register_again(ALL_ACCESS);
	if (!wrong)
		a.wr.wr.rdma.rkey = fresh;
	post_and_print();
}

PROGRAM(rkey_of_another_pd)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	a.wr.wr.rdma.rkey = (wrong ? a : b).mr->rkey;
	post_and_print();
}

PROGRAM(lkey_of_another_pd)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	a.sge.lkey = (wrong ? b : a).mr->lkey;
	post_and_print();
}

PROGRAM(sge_past_end)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	a.sge.addr += SIZE - 64 + wrong;
	post_and_print();
}

PROGRAM(mr_lacks_right)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_READ, 64);
	a.wr.wr.rdma.rkey = register_again(wrong ? IBV_ACCESS_LOCAL_WRITE : IBV_ACCESS_REMOTE_READ);
	post_and_print();
}

PROGRAM(qp_lacks_right)
{
	create_ends(IBV_QPT_RC);
	b.attr.qp_access_flags = wrong ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	connect_ends();
	prepare(IBV_WR_RDMA_WRITE, 64);
	post_and_print();
}

PROGRAM(uc_unknown_rkey)
{
	start(IBV_QPT_UC, IBV_WR_RDMA_WRITE, 64);
	if (wrong)
		a.wr.wr.rdma.rkey = 0;
	a.buffer[0] = 1;
	post_and_print();
	puts(b.buffer[0] ? "ok" : "nothing");
}

PROGRAM(misaligned_atomic)
{
	start(IBV_QPT_RC, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	a.wr.wr.atomic.remote_addr += wrong ? 4 : 8;
	post_and_print();
}
