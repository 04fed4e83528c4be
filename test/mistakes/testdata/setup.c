/* Mistakes that a verb refuses. */
#include "mistake.h"

static void print_move_to_rtr(void)
{
	advance(&a, IBV_QPS_INIT);
	print_errno(move(&a, IBV_QPS_RTR));
}

PROGRAM(missing_grh)
{
	create_ends(IBV_QPT_RC);
	a.attr.ah_attr.is_global = !wrong;
	print_move_to_rtr();
}

PROGRAM(missing_grh_thrice)
{
	missing_grh(wrong);
	print_move_to_rtr();
	print_move_to_rtr();
}

PROGRAM(empty_gid_index)
{
	create_ends(IBV_QPT_RC);
	a.attr.ah_attr.grh.sgid_index = wrong ? 31 : 1;
	print_move_to_rtr();
}

PROGRAM(illegal_transition)
{
	create_ends(IBV_QPT_RC);
	advance(&a, wrong ? IBV_QPS_INIT : IBV_QPS_RTR);
	print_errno(move(&a, IBV_QPS_RTS));
}

PROGRAM(missing_attribute)
{
	create_ends(IBV_QPT_RC);
	if (wrong)
		a.masks[IBV_QPS_RTR] &= ~IBV_QP_MIN_RNR_TIMER;
	print_move_to_rtr();
}

PROGRAM(extra_attribute)
{
	create_ends(IBV_QPT_RC);
	if (wrong)
		a.masks[IBV_QPS_RTR] |= IBV_QP_SQ_PSN;
	print_move_to_rtr();
}

static int try_qp(struct ibv_qp_init_attr init)
{
	struct ibv_qp *qp = ibv_create_qp(a.pd, &init);
	return qp ? ibv_destroy_qp(qp) : errno;
}

static uint32_t max_sge(void)
{
	struct ibv_device_attr limits;
	CHECK(ibv_query_device(context, &limits) == 0);
	return limits.max_sge;
}

PROGRAM(capacity_above_limit)
{
	create_ends(IBV_QPT_RC);
	a.init.cap.max_recv_sge = wrong ? 33 : max_sge(); /* mlx5 receives take two more than it reports. */
	print_errno(try_qp(a.init));
}

/* A library that searches for the limit makes no mistake. */
PROGRAM(capacity_search)
{
	create_ends(IBV_QPT_RC);
	int error;
	for (a.init.cap.max_recv_sge = max_sge() + 3; (error = try_qp(a.init)) && !wrong;)
		a.init.cap.max_recv_sge--;
	print_errno(error);
}

PROGRAM(remote_write_without_local)
{
	create_ends(IBV_QPT_RC);
	struct ibv_mr *mr = ibv_reg_mr(a.pd, a.buffer, SIZE, wrong ? IBV_ACCESS_REMOTE_WRITE : ALL_ACCESS);
	print_errno(mr ? ibv_dereg_mr(mr) : errno);
}

PROGRAM(send_before_rts)
{
	create_ends(IBV_QPT_RC);
	advance(&a, wrong ? IBV_QPS_RTR : IBV_QPS_RTS);
	advance(&b, IBV_QPS_RTR);
	prepare(IBV_WR_RDMA_WRITE, 64);
	print_errno(post());
	if (!wrong)
		await_completion(&a);
}

PROGRAM(too_much_inline)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 0);
	a.sge.length = wrong ? SIZE : a.init.cap.max_inline_data;
	a.wr.send_flags |= IBV_SEND_INLINE;
	post_and_print();
}

PROGRAM(too_many_sges)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 1);
	struct ibv_sge sges[100];
	for (int i = 0; i < 100; i++)
		sges[i] = a.sge;
	a.wr.sg_list = sges;
	a.wr.num_sge = wrong ? 100 : 1;
	post_and_print();
}

static void destroy_qp_and_mr(void)
{
	CHECK(ibv_destroy_qp(a.qp) == 0 && ibv_dereg_mr(a.mr) == 0);
	a.qp = NULL;
	a.mr = NULL;
}

PROGRAM(pd_in_use)
{
	create_ends(IBV_QPT_RC);
	if (!wrong)
		destroy_qp_and_mr();
	int error = ibv_dealloc_pd(a.pd);
	print_errno(error);
	if (!error)
		a.pd = NULL;
}

PROGRAM(cq_in_use)
{
	create_ends(IBV_QPT_RC);
	if (!wrong)
		destroy_qp_and_mr();
	int error = ibv_destroy_cq(a.cq);
	print_errno(error);
	if (!error)
		a.cq = NULL;
}
