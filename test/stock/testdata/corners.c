/* What the commands answer in the corners: corners MODEL. */
#include "loop.h"

#include <sys/mman.h>

static const struct ibv_qp_cap small = {.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1};
static char *page;

static void unknown_handle(void)
{
	struct ibv_pd *spare = ibv_alloc_pd(context);
	CHECK(spare);
	spare->handle += 100;
	CHECK(ibv_dealloc_pd(spare) == ENOENT);
}

static void empty_region(bool refused)
{
	CHECK(!ibv_reg_mr(pd, page, 0, ACCESS) && errno == EINVAL);
	struct ibv_mr *mr = ibv_reg_mr(pd, page + 16, 0, ACCESS);
	CHECK(refused ? !mr && errno == EINVAL : mr != NULL);
	if (refused)
		return;
	struct ibv_qp *qp = loop_qp(small, NULL);
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {(uintptr_t)page + 16, mr->rkey}};
	CHECK(!post(qp, wr) && next_completion().status == IBV_WC_SUCCESS);
	wr.num_sge = 1;
	wr.sg_list = &(struct ibv_sge){(uintptr_t)page, 1, ibv_reg_mr(pd, page, 1, 0)->lkey};
	CHECK(!post(qp, wr) && next_completion().status != IBV_WC_SUCCESS && page[16] == 0);
}

static void region_under_a_window(int expected)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, page, 64, ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	CHECK(mr && mw);
	struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED, .bind_info = {mr, (uintptr_t)page, 64, IBV_ACCESS_REMOTE_READ}};
	CHECK(!ibv_bind_mw(loop_qp(small, NULL), mw, &bind) && next_completion().status == IBV_WC_SUCCESS);
	CHECK(ibv_dereg_mr(mr) == expected);
	CHECK(!ibv_dealloc_mw(mw) && !ibv_dereg_mr(mr));
}

/* The QP's path MTU is 4096, and the port's 1024. */
static void small_message_above_the_active_mtu(void)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, page, 128, ACCESS);
	CHECK(mr);
	page[0] = 7;
	CHECK(!post(loop_qp(small, NULL), (struct ibv_send_wr){
		.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED, .num_sge = 1,
		.sg_list = &(struct ibv_sge){(uintptr_t)page, 1, mr->lkey}, .wr.rdma = {(uintptr_t)page + 64, mr->rkey}}));
	CHECK(next_completion().status == IBV_WC_SUCCESS && page[64] == 7);
}

static void bad_paths(void)
{
	struct ibv_qp *qp = create_qp(small, NULL);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .port_num = 1, .path_mtu = IBV_MTU_1024,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh.sgid_index = 31},
	};
	CHECK(qp && !step_to(qp, IBV_QPS_INIT, attr));
	int mask = required_mask(IBV_QPT_RC, IBV_QPS_RTR);
	CHECK(ibv_modify_qp(qp, &attr, mask) == ENODATA);
	CHECK(ibv_modify_qp(qp, &attr, mask | IBV_QP_ALT_PATH) == EINVAL);
}

static void connected_qp_blocks_own_multicast(void)
{
	CHECK(ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = small, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB}));
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	bool erdma = !strcmp(argv[1], "erdma");
	open_with(ibv_open_device);
	CHECK(cq = ibv_create_cq(context, 16, NULL, NULL, 0));
	page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	unknown_handle();
	small_message_above_the_active_mtu();
	empty_region(erdma);
	bad_paths();
	if (!strcmp(argv[1], "mlx4"))
		connected_qp_blocks_own_multicast();
	if (!erdma)
		region_under_a_window(strcmp(argv[1], "mlx4") ? EINVAL : EBUSY);
}
