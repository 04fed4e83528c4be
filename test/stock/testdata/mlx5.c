/* Programs that use mlx5dv, and write the rings themselves. */
#include "habits.h"

#include <infiniband/mlx5dv.h>

/* A QP's rings, and how many blocks have been posted there. */
struct direct {
	struct mlx5dv_qp rings;
	uint32_t qpn, posted, half;
};

static struct direct direct(struct ibv_qp *qp)
{
	struct direct d = {.qpn = qp->qp_num};
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &d.rings}}, MLX5DV_OBJ_QP));
	return d;
}

/* A write of inline bytes, and then of a range. It fills two blocks. */
struct wqe {
	struct mlx5_wqe_ctrl_seg control;
	struct mlx5_wqe_raddr_seg remote;
	struct mlx5_wqe_inl_data_seg header;
	unsigned char bytes[44];
	struct mlx5_wqe_data_seg data, unused[2];
};

enum { UNITS = 6, SOURCE = 4096 };

static struct wqe write_to(struct direct *d, size_t offset, unsigned char value, uint8_t flags)
{
	struct wqe wqe = {.remote = {htobe64((uintptr_t)&buffer[offset]), htobe32(mr->rkey), 0},
			  .header = {htobe32(MLX5_INLINE_SEG | sizeof(wqe.bytes))}};
	mlx5dv_set_ctrl_seg(&wqe.control, d->posted, MLX5_OPCODE_RDMA_WRITE, 0, d->qpn, flags, UNITS, 0, 0);
	memset(wqe.bytes, value, sizeof(wqe.bytes));
	mlx5dv_set_data_seg(&wqe.data, 4, mr->lkey, (uintptr_t)&buffer[SOURCE + 4 * value]);
	memset(&buffer[SOURCE + 4 * value], value, 4);
	return wqe;
}

/* Like UCX, this uses the halves of the register in turn. */
static void ring(struct direct *d, const struct wqe *wqe, int blocks)
{
	for (int i = 0; i < blocks; i++)
		memcpy((char *)d->rings.sq.buf + d->posted++ % d->rings.sq.wqe_cnt * 64, (char *)wqe + 64 * i, 64);
	__atomic_store_n(&d->rings.dbrec[MLX5_SND_DBR], htobe32(d->posted & 0xffff), __ATOMIC_RELEASE);
	uint64_t start;
	memcpy(&start, wqe, sizeof(start));
	__atomic_store_n((uint64_t *)((char *)d->rings.bf.reg + d->half), start, __ATOMIC_RELEASE);
	d->half ^= 256;
}

static void await_write(size_t offset, unsigned char value)
{
	while (__atomic_load_n(&buffer[offset + 47], __ATOMIC_ACQUIRE) != value)
		usleep(100);
	for (int i = 0; i < 48; i++)
		CHECK(buffer[offset + i] == value);
}

static struct mlx5_cqe64 *next_cqe(void)
{
	static uint32_t consumer;
	struct mlx5dv_cq raw;
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {cq, &raw}}, MLX5DV_OBJ_CQ));
	struct mlx5_cqe64 *cqe = (void *)((char *)raw.buf + (consumer++ + 1) * raw.cqe_size - sizeof(*cqe));
	while (__atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE) >> 4 == MLX5_CQE_INVALID)
		usleep(100);
	CHECK(!mlx5dv_get_cqe_owner(cqe));
	return cqe;
}

/* All QPs share a register, so most doorbells are overwritten. A NOP comes first, so that WQEs wrap around the end. */
static void write_by_hand(struct ibv_pd *domain)
{
	enum { QPS = 40, ROUNDS = 10 };
	struct direct qps[QPS];
	for (int i = 0; i < QPS; i++) {
		struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = {2, 0, 1}};
		struct ibv_qp *qp = ibv_create_qp(domain, &init);
		qps[i] = direct(connect_to(qp, qp ? qp->qp_num : 0));
		struct wqe nop = {0};
		mlx5dv_set_ctrl_seg(&nop.control, 0, MLX5_OPCODE_NOP, 0, qps[i].qpn, MLX5_WQE_CTRL_CQ_UPDATE, 1, 0, 0);
		ring(&qps[i], &nop, 1);
		struct mlx5_cqe64 *cqe = next_cqe();
		CHECK(mlx5dv_get_cqe_opcode(cqe) == MLX5_CQE_REQ && be32toh(cqe->sop_drop_qpn) == qps[i].qpn);
	}
	for (int round = 1; round <= ROUNDS; round++) {
		for (int i = 0; i < QPS; i++) {
			struct wqe wqe = write_to(&qps[i], 48 * i, round, 0);
			ring(&qps[i], &wqe, 2);
		}
		for (int i = 0; i < QPS; i++)
			await_write(48 * i, round);
	}
}

static void handmade_requests(void) { write_by_hand(pd); }

static void thread_domains_have_their_own_registers(void)
{
	struct ibv_td *td;
	for (int i = 0; i < 4; i++)
		CHECK(td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0}));
	struct ibv_pd *parent = ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){.pd = pd, .td = td});
	CHECK(parent);
	write_by_hand(parent);
}

static void uncached_doorbells_and_wide_completions(void)
{
	setenv("MLX5_SHUT_UP_BF", "1", 1);
	setenv("MLX5_CQE_SIZE", "128", 1);
	open_device(ibv_open_device);
	write_by_hand(pd);
}

static void a_short_size_is_explained(void)
{
	struct direct d = direct(plain_qp(IBV_QPT_RC));
	struct wqe wqe = write_to(&d, 0, 1, 0);
	wqe.control.qpn_ds = htobe32(d.qpn << 8 | 4);
	ring(&d, &wqe, 1);
	struct mlx5_err_cqe *cqe = (void *)next_cqe();
	CHECK(cqe->op_own >> 4 == MLX5_CQE_REQ_ERR && cqe->syndrome == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR && !buffer[0]);
}

static struct ibv_context *open_direct(struct ibv_device *device)
{
	CHECK(!mlx5dv_open_device(device, &(struct mlx5dv_context_attr){.flags = MLX5DV_CONTEXT_FLAGS_DEVX}));
	return mlx5dv_open_device(device, &(struct mlx5dv_context_attr){0});
}

/* Only the shim can tell of a batch that the provider refuses, so this shows that it has wrapped these calls. */
static void direct_contexts_have_no_devx_and_are_explained(void)
{
	open_device(open_direct);
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .pd = pd, .cap = plain,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
	struct ibv_qp *qp = mlx5dv_create_qp(context, &init, &(struct mlx5dv_qp_init_attr){0});
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(connect_to(qp, qp ? qp->qp_num : 0));
	for (uint32_t i = 0; i <= init.cap.max_send_wr; i++) {
		ibv_wr_start(batch);
		ibv_wr_rdma_write(batch, mr->rkey, (uintptr_t)buffer);
		ibv_wr_set_sge(batch, mr->lkey, (uintptr_t)buffer, 1);
		CHECK(ibv_wr_complete(batch) == (i < init.cap.max_send_wr ? 0 : ENOMEM));
	}
}

static void signed_receives(void)
{
	setenv("MLX5_QP_SIGNATURE", "1", 1);
	struct ibv_qp *qp = plain_qp(IBV_QPT_RC);
	buffer[100] = 7;
	stock(qp, 1);
	post_send(qp, 2, RANGE(100, 1));
	CHECK(expect(1, IBV_WC_SUCCESS).byte_len == 1 && buffer[0] == 7);
}

static void timestamps_tell_the_time_of_day(void)
{
	struct ibv_cq_ex *stamped = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
		.cqe = 4, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK});
	CHECK(cq = ibv_cq_ex_to_cq(stamped));
	time_t before = time(NULL);
	CHECK(!post_write(plain_qp(IBV_QPT_RC), 1, IBV_SEND_SIGNALED));
	while (ibv_start_poll(stamped, &(struct ibv_poll_cq_attr){0}) == ENOENT)
		continue;
	time_t stamp = ibv_wc_read_completion_wallclock_ns(stamped) / 1000000000;
	CHECK(stamp >= before - 1 && stamp <= time(NULL) + 1);
}

MAIN(CASE(handmade_requests), CASE(thread_domains_have_their_own_registers),
     CASE(uncached_doorbells_and_wide_completions), CASE(a_short_size_is_explained),
     CASE(direct_contexts_have_no_devx_and_are_explained), CASE(signed_receives),
     CASE(timestamps_tell_the_time_of_day))
