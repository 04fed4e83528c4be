/* Checks one habit of a ConnectX-3's queues, events and clock. */
#include "habits.h"

#include <infiniband/mlx4dv.h>
#include <sys/param.h>

static struct mlx4dv_qp rings_of(struct ibv_qp *qp)
{
	struct mlx4dv_qp rings = {0};
	CHECK(!mlx4dv_init_obj(&(struct mlx4dv_obj){.qp = {qp, &rings}}, MLX4DV_OBJ_QP));
	return rings;
}

static struct mlx4_wqe_ctrl_seg *wqe_of(struct mlx4dv_qp rings, uint32_t index)
{
	return (void *)((char *)rings.buf.buf + rings.sq.offset + (index << rings.sq.wqe_shift));
}

static void slots_return_on_polling(void)
{
	struct ibv_qp *qp = plain_qp(IBV_QPT_RC);
	struct mlx4dv_qp rings = rings_of(qp);
	uint32_t depth = query(qp).cap.max_send_wr;
	/* 2 KiB and one slot stay spare. All slots start as not posted, or the device would have failed on them. */
	CHECK(depth == rings.sq.wqe_cnt - (2048 >> rings.sq.wqe_shift) - 1 &&
	      be32toh(wqe_of(rings, 0)->owner_opcode) >> 31);
	for (uint32_t id = 1; id <= depth; id++)
		CHECK(!post_write(qp, id, id == depth ? IBV_SEND_SIGNALED : 0));
	settle(qp);
	CHECK(post_write(qp, 0, 0) == ENOMEM);
	expect(depth, IBV_WC_SUCCESS);
	CHECK(!post_write(qp, 0, 0));
}

static void every_inline_length(void)
{
	struct ibv_qp_cap cap = {16, 1, 1, 1, 928};
	struct ibv_qp *qp = loop_qp(cap, NULL);
	unsigned char data[1024];
	for (uint32_t n = 0; n <= cap.max_inline_data; n++) {
		for (uint32_t i = 0; i < n; i++)
			data[i] = (i + n) | 1;
		struct ibv_sge pieces[] = {{(uintptr_t)data, n / 3, 0}, {(uintptr_t)data + n / 3, n - n / 3, 0}};
		CHECK(!post(qp, (struct ibv_send_wr){
			.wr_id = n, .opcode = IBV_WR_RDMA_WRITE, .sg_list = pieces, .num_sge = 2,
			.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED, .wr.rdma = {(uintptr_t)buffer, mr->rkey}}));
		expect(n, IBV_WC_SUCCESS);
		CHECK(!memcmp(buffer, data, n) && !buffer[n]);
	}
}

static void reset_and_destroy_take_completions_away(void)
{
	struct ibv_qp *reused = plain_qp(IBV_QPT_RC), *other = plain_qp(IBV_QPT_RC);
	for (uint64_t id = 0; id < 300; id += 2) {
		CHECK(!post_write(other, id, IBV_SEND_SIGNALED) && !post_write(reused, 999, IBV_SEND_SIGNALED));
		CHECK(!move(reused, IBV_QPS_RESET));
		connect_to(reused, reused->qp_num);
		CHECK(!post_write(reused, id + 1, IBV_SEND_SIGNALED));
		expect(id, IBV_WC_SUCCESS);
		expect(id + 1, IBV_WC_SUCCESS);
	}
	CHECK(!post_write(reused, 999, IBV_SEND_SIGNALED) && !post_write(other, 1, IBV_SEND_SIGNALED) &&
	      !ibv_destroy_qp(reused));
	expect(1, IBV_WC_SUCCESS);
	expect_nothing();
}

/* Writes WQEs and doorbells itself, so nothing wakes the daemon, and most doorbells are overwritten. */
static void direct_verbs(void)
{
	enum { QPS = 100, ROUNDS = 5 };
	struct mlx4dv_qp raw[QPS];
	for (int i = 0; i < QPS; i++)
		raw[i] = rings_of(plain_qp(IBV_QPT_RC));
	for (uint32_t round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < QPS; i++) {
			struct mlx4_wqe_ctrl_seg *control = wqe_of(raw[i], round);
			struct mlx4_wqe_raddr_seg *remote = (void *)(control + 1);
			struct mlx4_wqe_inline_seg *data = (void *)(remote + 1);
			*remote = (struct mlx4_wqe_raddr_seg){htobe64((uintptr_t)&buffer[i]), htobe32(mr->rkey), 0};
			data->byte_count = htobe32(MLX4_INLINE_SEG | 1);
			*(unsigned char *)(data + 1) = round + 1;
			control->fence_size = 3;
			__atomic_store_n(&control->owner_opcode, htobe32(MLX4_OPCODE_RDMA_WRITE), __ATOMIC_RELEASE);
			__atomic_store_n(raw[i].sdb, raw[i].doorbell_qpn, __ATOMIC_RELEASE);
		}
		for (int i = 0; i < QPS; i++)
			while (__atomic_load_n(&buffer[i], __ATOMIC_ACQUIRE) != round + 1)
				usleep(100);
	}
}

/* No doorbell rings. The first rounds use each half of the register alone, and the last overwrites both. */
static void blueflame(void)
{
	enum { QPS = 20 };
	struct ibv_qp *qps[QPS];
	open_device(unwrapped_opener());
	for (int i = 0; i < QPS; i++)
		qps[i] = looped((struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_RC, .cap = {4, 1, 1, 1, 8}});
	for (unsigned char round = 0; round < 3; round++) {
		int count = round < 2 ? 1 : QPS;
		for (int i = 0; i < count; i++)
			CHECK(!post(qps[i], (struct ibv_send_wr){
				.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
				.sg_list = &(struct ibv_sge){(uintptr_t)&round, 1, 0}, .num_sge = 1,
				.wr.rdma = {(uintptr_t)&buffer[i], mr->rkey}}));
		for (int i = 0; i < count; i++)
			expect(0, IBV_WC_SUCCESS);
		CHECK(buffer[count - 1] == round);
		CHECK(be32toh(wqe_of(rings_of(qps[0]), round)->bf_qpn) >> 8 == qps[0]->qp_num);
	}
}

static void fail_and_recover(enum ibv_qp_type type)
{
	struct ibv_qp *qp = plain_qp(type), *peer = plain_qp(type);
	struct ibv_send_wr from_peer = {.opcode = IBV_WR_SEND, .wr.ud = {ibv_create_ah(pd, &route), qp->qp_num, QKEY}};
	CHECK(!move(peer, IBV_QPS_RESET) && connect_to(peer, qp->qp_num));
	stock(qp, 10);
	stock(qp, 11);
	post_send(qp, 1, &(struct ibv_sge){(uintptr_t)buffer, 8, mr->lkey ^ 1});
	post_send(qp, 2, RANGE(64, 8));
	expect(1, IBV_WC_LOC_PROT_ERR);
	expect(2, IBV_WC_WR_FLUSH_ERR);
	CHECK(query(qp).qp_state == IBV_QPS_SQE && move(qp, IBV_QPS_SQD) == EINVAL);
	post_send(qp, 3, RANGE(64, 8));
	expect(3, IBV_WC_WR_FLUSH_ERR);
	CHECK(!post(peer, from_peer));
	expect(10, IBV_WC_SUCCESS);
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_SQE},
	      IBV_QP_STATE | IBV_QP_CUR_STATE));
	post_send(qp, 4, RANGE(64, 8));
	expect(11, IBV_WC_SUCCESS);
}

static void only_sends_stop_in_sqe(void)
{
	fail_and_recover(IBV_QPT_UD);
	fail_and_recover(IBV_QPT_UC);
}

static void reregistration(void)
{
	struct ibv_mr *moved = ibv_reg_mr(ibv_alloc_pd(context), buffer, 8, IBV_ACCESS_LOCAL_WRITE);
	const int all = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS;
	CHECK(moved && !ibv_rereg_mr(moved, all, pd, buffer + 64, 8, ACCESS));
	struct ibv_qp *peer, *qp = paired(&peer);
	buffer[0] = 7;
	post_rdma(qp, IBV_WR_RDMA_WRITE, RANGE(0, 1), (uintptr_t)buffer + 64, moved->rkey);
	expect(0, IBV_WC_SUCCESS);
	post_rdma(qp, IBV_WR_RDMA_WRITE, RANGE(0, 1), (uintptr_t)buffer + 1, moved->rkey);
	expect(0, IBV_WC_REM_ACCESS_ERR);
	CHECK(buffer[64] == 7 && !buffer[1] && !ibv_dereg_mr(moved));
}

static void vendor_codes(void)
{
	struct ibv_qp *peer, *qp = plain_qp(IBV_QPT_RC);
	post_send(qp, 1, &(struct ibv_sge){(uintptr_t)buffer, 8, mr->lkey ^ 1});
	post_send(qp, 2, RANGE(0, 8));
	CHECK(expect(1, IBV_WC_LOC_PROT_ERR).vendor_err == 0x51 && expect(2, IBV_WC_WR_FLUSH_ERR).vendor_err == 0xf9);
	qp = paired(&peer);
	stock(peer, 3);
	post_send(qp, 4, RANGE(0, 65));
	CHECK(expect(3, IBV_WC_LOC_LEN_ERR).vendor_err == 0xd7 && expect(4, IBV_WC_REM_INV_REQ_ERR).vendor_err == 0x8a);
}

static void moderation_delays_events(void)
{
	enum { PERIOD = 20000 };
	struct ibv_device_attr_ex device;
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	CHECK(!ibv_query_device_ex(context, NULL, &device) && device.cq_mod_caps.max_cq_period >= PERIOD &&
	      device.cq_mod_caps.max_cq_count >= 2);
	int64_t start = nanoseconds();
	CHECK(channel && (cq = ibv_create_cq(context, 8, NULL, channel, 0)));
	CHECK(ibv_modify_cq(cq, &(struct ibv_modify_cq_attr){0}) == EINVAL);
	CHECK(!ibv_modify_cq(cq,
	      &(struct ibv_modify_cq_attr){IBV_CQ_ATTR_MODERATE, {.cq_count = 2, .cq_period = PERIOD}}));
	CHECK(!ibv_req_notify_cq(cq, 0) && !post_write(plain_qp(IBV_QPT_RC), 1, IBV_SEND_SIGNALED));
	CHECK(next_event(channel) == cq && nanoseconds() - start >= PERIOD * 1000);
	expect(1, IBV_WC_SUCCESS);
}

static uint64_t read_clock(void)
{
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
	CHECK(!ibv_query_rt_values_ex(context, &values));
	return values.raw_clock.tv_nsec;
}

static void timestamps_follow_the_clock(void)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 8, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_SL | IBV_WC_EX_WITH_SLID,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
	CHECK(!ibv_create_cq_ex(context, &attr) && errno == EOPNOTSUPP);
	attr.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
	struct ibv_cq_ex *timed = ibv_create_cq_ex(context, &attr);
	CHECK(timed);
	cq = ibv_cq_ex_to_cq(timed);
	struct ibv_qp *qp = plain_qp(IBV_QPT_RC);
	uint64_t before = read_clock();
	CHECK(!post_write(qp, 1, IBV_SEND_SIGNALED));
	while (ibv_start_poll(timed, &(struct ibv_poll_cq_attr){0}) == ENOENT)
		;
	uint64_t stamp = ibv_wc_read_completion_ts(timed);
	ibv_end_poll(timed);
	CHECK(timed->wr_id == 1 && before < stamp && stamp < read_clock());
}

/* Each reading must be of a moment within its call, to a microsecond, up to and over a wrap of the low word. */
static void the_clock_is_precise(void)
{
	struct ibv_device_attr_ex device;
	CHECK(!ibv_query_device_ex(context, NULL, &device) && device.completion_timestamp_mask == (1ull << 48) - 1);
	CHECK(!strcmp(device.orig_attr.fw_ver, "2.42.5000"));
	/* These bound the time at which the clock was 0. */
	int64_t earliest = INT64_MIN, latest = INT64_MAX;
	for (uint64_t wrap = read_clock() | UINT32_MAX, ticks = 0, count = 0; ticks <= wrap || count < 100; count++) {
		int64_t before = nanoseconds();
		ticks = read_clock();
		int64_t after = nanoseconds(), read = ticks * 1000 / (device.hca_core_clock / 1000);
		earliest = MAX(earliest, before - read);
		latest = MIN(latest, after - read);
		CHECK(earliest <= latest + 1000);
		if (ticks < wrap)
			usleep((wrap - ticks) / device.hca_core_clock * 500);
	}
}

MAIN(CASE(slots_return_on_polling), CASE(every_inline_length), CASE(reset_and_destroy_take_completions_away),
     CASE(direct_verbs), CASE(blueflame), CASE(only_sends_stop_in_sqe), CASE(reregistration), CASE(vendor_codes),
     CASE(moderation_delays_events), CASE(timestamps_follow_the_clock), CASE(the_clock_is_precise))
