/* Checks one habit of a ConnectX-3, named by the argument, through the stock provider. */
#include <errno.h>
#include <fcntl.h>
#include <infiniband/mlx4dv.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno), exit(1)))

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static unsigned char buffer[8192];

static void open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
	CHECK(pd = ibv_alloc_pd(context));
	CHECK(mr = ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	CHECK(cq = ibv_create_cq(context, 255, NULL, NULL, 0));
}

static void connect_to(struct ibv_qp *qp, uint32_t qpn)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = qpn, .min_rnr_timer = 1, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 1}},
	};
	CHECK(!ibv_query_gid(context, 1, 1, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					IBV_QP_MAX_QP_RD_ATOMIC));
}

/* Returns an RC QP that is connected to itself. */
static struct ibv_qp *loop_qp(struct ibv_qp_cap *cap, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .srq = srq, .cap = *cap};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	CHECK(qp);
	*cap = init.cap;
	connect_to(qp, qp->qp_num);
	return qp;
}

static struct ibv_qp *plain_qp(struct ibv_srq *srq) { return loop_qp(&(struct ibv_qp_cap){16, 16, 1, 1, 0}, srq); }

static int post(struct ibv_qp *qp, struct ibv_send_wr wr) { return ibv_post_send(qp, &wr, &(struct ibv_send_wr *){0}); }

static int post_write(struct ibv_qp *qp, uint64_t id, unsigned flags)
{
	return post(qp, (struct ibv_send_wr){.wr_id = id, .opcode = IBV_WR_RDMA_WRITE, .send_flags = flags});
}

static void stock(struct ibv_srq *srq, uint64_t id)
{
	struct ibv_sge sge = {(uintptr_t)buffer, 64, mr->lkey};
	CHECK(!ibv_post_srq_recv(srq, &(struct ibv_recv_wr){.wr_id = id, .sg_list = &sge, .num_sge = 1}, &(struct ibv_recv_wr *){0}));
}

static struct ibv_wc expect(uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc = {0};
	int found;
	while (!(found = ibv_poll_cq(cq, 1, &wc)))
		;
	CHECK(found == 1 && wc.status == status && wc.wr_id == id);
	return wc;
}

static void expect_nothing(void) { CHECK(!ibv_poll_cq(cq, 1, &(struct ibv_wc){0})); }

/* Any command comes after the posts before it. */
static void settle(struct ibv_qp *qp) { CHECK(!ibv_query_qp(qp, &(struct ibv_qp_attr){0}, IBV_QP_STATE, &(struct ibv_qp_init_attr){0})); }

static void expect_event(enum ibv_event_type type)
{
	struct ibv_async_event event;
	CHECK(!ibv_get_async_event(context, &event) && event.event_type == type);
	ibv_ack_async_event(&event);
}

static void slots_return_on_polling(void)
{
	struct ibv_qp_cap cap = {16, 1, 1, 1, 0};
	struct ibv_qp *qp = loop_qp(&cap, NULL);
	for (uint32_t id = 1; id <= cap.max_send_wr; id++)
		CHECK(!post_write(qp, id, id == cap.max_send_wr ? IBV_SEND_SIGNALED : 0));
	settle(qp);
	CHECK(post_write(qp, 0, 0) == ENOMEM);
	expect(cap.max_send_wr, IBV_WC_SUCCESS);
	CHECK(!post_write(qp, 0, 0));
}

static void every_inline_length(void)
{
	struct ibv_qp_cap cap = {16, 1, 1, 1, 928};
	struct ibv_qp *qp = loop_qp(&cap, NULL);
	unsigned char data[1024];
	for (uint32_t n = 0; n <= cap.max_inline_data; n++) {
		for (uint32_t i = 0; i < n; i++)
			data[i] = (i + n) | 1;
		struct ibv_sge pieces[] = {{(uintptr_t)data, n / 3, 0}, {(uintptr_t)data + n / 3, n - n / 3, 0}};
		CHECK(!post(qp, (struct ibv_send_wr){.wr_id = n, .opcode = IBV_WR_RDMA_WRITE, .sg_list = pieces, .num_sge = 2,
						     .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED, .wr.rdma = {(uintptr_t)buffer, mr->rkey}}));
		expect(n, IBV_WC_SUCCESS);
		CHECK(!memcmp(buffer, data, n) && !buffer[n]);
	}
}

static void resize_keeps_completions(void)
{
	struct ibv_qp *qp = plain_qp(NULL);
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

static void reset_takes_completions_away(void)
{
	struct ibv_qp *reused = plain_qp(NULL), *other = plain_qp(NULL);
	for (uint64_t id = 0; id < 300; id += 2) {
		CHECK(!post_write(other, id, IBV_SEND_SIGNALED) && !post_write(reused, 999, IBV_SEND_SIGNALED));
		CHECK(!ibv_modify_qp(reused, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
		connect_to(reused, reused->qp_num);
		CHECK(!post_write(reused, id + 1, IBV_SEND_SIGNALED));
		expect(id, IBV_WC_SUCCESS);
		expect(id + 1, IBV_WC_SUCCESS);
	}
	expect_nothing();
}

static void srq_limit(void)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 7, .max_sge = 2}});
	CHECK(srq);
	struct ibv_qp *qp = plain_qp(srq);
	for (uint64_t first = 0; first < 20; first += 4) {
		for (uint64_t id = first; id < first + 4; id++)
			stock(srq, id);
		CHECK(!ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
		for (uint64_t left = 4; left > 0; left--) {
			struct ibv_srq_attr attr;
			CHECK(!ibv_query_srq(srq, &attr) && attr.srq_limit == (left >= 2 ? 2 : 0));
			CHECK(!post(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND}));
			expect(first + 4 - left, IBV_WC_SUCCESS);
		}
		expect_event(IBV_EVENT_SRQ_LIMIT_REACHED);
	}
}

static uint64_t read_clock(void)
{
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
	CHECK(!ibv_query_rt_values_ex(context, &values));
	return values.raw_clock.tv_nsec;
}

static void timestamps_follow_the_clock(void)
{
	for (uint64_t start = read_clock(); read_clock() == start;)
		usleep(1000);
	struct ibv_cq_ex *timed = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 8, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP});
	CHECK(timed);
	cq = ibv_cq_ex_to_cq(timed);
	struct ibv_qp *qp = plain_qp(NULL);
	uint64_t before = read_clock();
	CHECK(!post_write(qp, 1, IBV_SEND_SIGNALED));
	while (ibv_start_poll(timed, &(struct ibv_poll_cq_attr){0}) == ENOENT)
		;
	uint64_t stamp = ibv_wc_read_completion_ts(timed);
	ibv_end_poll(timed);
	CHECK(timed->wr_id == 1 && before < stamp && stamp <= read_clock());
}

/* Writes WQEs and doorbells itself, so nothing wakes the daemon, and most doorbells are overwritten. */
static void direct_verbs(void)
{
	enum { QPS = 100, ROUNDS = 5 };
	struct mlx4dv_qp raw[QPS] = {0};
	for (int i = 0; i < QPS; i++)
		CHECK(!mlx4dv_init_obj(&(struct mlx4dv_obj){.qp = {plain_qp(NULL), &raw[i]}}, MLX4DV_OBJ_QP));
	for (uint32_t round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < QPS; i++) {
			struct mlx4_wqe_ctrl_seg *control = (void *)((char *)raw[i].buf.buf + raw[i].sq.offset + (round << raw[i].sq.wqe_shift));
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

static void tell(int fd, uint32_t number) { CHECK(write(fd, &number, sizeof(number)) == sizeof(number)); }

static uint32_t hear(int fd)
{
	uint32_t number;
	CHECK(read(fd, &number, sizeof(number)) == sizeof(number));
	return number;
}

static struct ibv_xrcd *open_domain(int file)
{
	struct ibv_xrcd *domain = ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, O_CREAT});
	CHECK(domain);
	return domain;
}

static struct ibv_qp *open_target(struct ibv_xrcd *domain, uint32_t qpn)
{
	return ibv_open_qp(context, &(struct ibv_qp_open_attr){
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, .qp_num = qpn, .xrcd = domain, .qp_type = IBV_QPT_XRC_RECV});
}

static void xrc_target_outlives_its_creator(void)
{
	int pair[2], status;
	FILE *file = tmpfile();
	CHECK(file && !socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	if (!fork()) {
		close(pair[0]);
		open_device();
		struct ibv_qp *target = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
			.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = open_domain(fileno(file))});
		CHECK(target);
		connect_to(target, hear(pair[1]));
		tell(pair[1], target->qp_num);
		exit(hear(pair[1]));
	}
	close(pair[1]);
	struct ibv_xrcd *domain = open_domain(fileno(file));
	struct ibv_qp *initiator = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_XRC_SEND, .send_cq = cq, .cap = {4, 0, 1, 0, 0}});
	struct ibv_srq *srq = ibv_create_srq_ex(context, &(struct ibv_srq_init_attr_ex){
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.attr = {.max_wr = 4, .max_sge = 1}, .srq_type = IBV_SRQT_XRC, .pd = pd, .xrcd = domain, .cq = cq});
	CHECK(initiator && srq);
	tell(pair[0], initiator->qp_num);
	uint32_t qpn = hear(pair[0]);
	connect_to(initiator, qpn);
	struct ibv_qp *target = open_target(domain, qpn);
	CHECK(target);
	tell(pair[0], 0);
	CHECK(wait(&status) > 0 && status == 0);

	struct ibv_sge sge = {(uintptr_t)buffer + 100, 5, mr->lkey};
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1};
	CHECK(!ibv_get_srq_num(srq, &send.qp_type.xrc.remote_srqn));
	memcpy(buffer + 100, "hello", 5);
	stock(srq, 7);
	CHECK(!post(initiator, send));
	struct ibv_wc wc = expect(7, IBV_WC_SUCCESS);
	CHECK(wc.qp_num == qpn && wc.byte_len == 5 && !memcmp(buffer, "hello", 5));
	CHECK(!ibv_destroy_qp(target) && !open_target(domain, qpn));
}

static struct ibv_qp *member(const union ibv_gid *group, uint32_t flags, uint64_t id)
{
	struct ibv_qp *qp = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_UD, .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .pd = pd, .create_flags = flags,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS});
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
	CHECK(qp && !ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN) && !ibv_attach_mcast(qp, group, 0));
	struct ibv_sge sge = {(uintptr_t)buffer, 64, mr->lkey};
	CHECK(!ibv_post_recv(qp, &(struct ibv_recv_wr){.wr_id = id, .sg_list = &sge, .num_sge = 1}, &(struct ibv_recv_wr *){0}));
	return qp;
}

static void own_multicast_is_blocked(void)
{
	const union ibv_gid group = {.raw = {[10] = 0xff, 0xff, 239, 1, 2, 3}};
	struct ibv_qp *deaf = member(&group, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, 1), *other = member(&group, 0, 2);
	struct ibv_ah *ah = ibv_create_ah(pd, &(struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh = {.dgid = group, .sgid_index = 1}});
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .wr.ud = {.ah = ah, .remote_qpn = 0xffffff}};
	CHECK(ah && !post(deaf, send));
	expect(2, IBV_WC_SUCCESS);
	expect_nothing();
	CHECK(!post(other, send));
	CHECK(expect(1, IBV_WC_SUCCESS).src_qp == other->qp_num);
}

int main(int argc, char **argv)
{
#define HABIT(name) {#name, name}
	static const struct {
		const char *name;
		void (*check)(void);
	} habits[] = {
		HABIT(slots_return_on_polling), HABIT(every_inline_length), HABIT(resize_keeps_completions),
		HABIT(reset_takes_completions_away), HABIT(srq_limit), HABIT(timestamps_follow_the_clock),
		HABIT(direct_verbs), HABIT(own_multicast_is_blocked), HABIT(xrc_target_outlives_its_creator),
	};
	for (size_t i = 0; argc == 2 && i < sizeof(habits) / sizeof(*habits); i++) {
		if (!strcmp(argv[1], habits[i].name)) {
			open_device();
			habits[i].check();
			return 0;
		}
	}
	fprintf(stderr, "usage: %s HABIT\n", argv[0]);
	return 2;
}
