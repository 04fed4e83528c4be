/* Uses the limits that the arguments name as the device advertises them, and requires a refusal just beyond. */
#include "loop.h"

#include <sys/mman.h>

enum { MOST_SGES = 64, MOST_INLINE = 1024 };

static struct ibv_device_attr device;
static struct ibv_mr *mr;
static unsigned char memory[2][MOST_INLINE], *const source = memory[0], *const sink = memory[1];
/* Deeper queues are created, but filled only this far. */
static const uint32_t most_posts = 1 << 15;

static uint32_t smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }

static void refill(void)
{
	for (int i = 0; i < MOST_INLINE; i++) {
		source[i] = i | 1;
		sink[i] = 0;
	}
}

/* Returns a list of n single bytes. */
static struct ibv_sge *bytes_of(struct ibv_sge *list, unsigned char *buffer, int n)
{
	CHECK(n <= MOST_SGES);
	for (int i = 0; i < n; i++)
		list[i] = (struct ibv_sge){(uintptr_t)&buffer[i], 1, mr->lkey};
	return list;
}

static void expect_moved(int completions, int length)
{
	for (int i = 0; i < completions; i++)
		CHECK(next_completion().status == IBV_WC_SUCCESS);
	CHECK(!memcmp(source, sink, length) && !sink[length]);
	refill();
}

static void send_pieces(struct ibv_qp *qp, int n)
{
	struct ibv_sge from[MOST_SGES], to[MOST_SGES];
	CHECK(!post_receive(qp, (struct ibv_recv_wr){.sg_list = bytes_of(to, sink, n), .num_sge = n}));
	CHECK(!post(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
					     .sg_list = bytes_of(from, source, n), .num_sge = n}));
	expect_moved(2, n);
}

/* Posts a receive and a send for each slot before it polls anything. */
static void fill(struct ibv_qp *qp, uint32_t depth)
{
	uint32_t n = smaller(depth, most_posts), next[2] = {0};
	for (uint32_t id = 0; id < n; id++)
		CHECK(!post_receive(qp, (struct ibv_recv_wr){.wr_id = id}));
	for (uint32_t id = 0; id < n; id++)
		CHECK(!post(qp, (struct ibv_send_wr){.wr_id = id, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}));
	for (uint32_t i = 0; i < 2 * n; i++) {
		struct ibv_wc wc = next_completion();
		CHECK(wc.status == IBV_WC_SUCCESS && wc.wr_id == next[wc.opcode == IBV_WC_RECV]++);
	}
}

/* On mlx5, max_qp_wr counts blocks of 64 bytes, and the provider sets several aside for each send. */
static uint32_t send_depth(uint32_t sges) { return device.max_qp_wr / (!is_mlx5() ? 1 : sges <= 4 ? 4 : 16); }

static void max_qp_wr(void)
{
	uint32_t n = device.max_qp_wr;
	CHECK(!create_qp((struct ibv_qp_cap){n + 1, n + 1, 1, 1, 0}, NULL));
	fill(loop_qp((struct ibv_qp_cap){send_depth(1), n, 1, 1, 0}, NULL), send_depth(1));
	CHECK(create_qp((struct ibv_qp_cap){send_depth(device.max_sge), n, device.max_sge, device.max_sge, 0}, NULL));
}

static void max_sge(void)
{
	uint32_t n = device.max_sge;
	CHECK(!create_qp((struct ibv_qp_cap){4, 4, n + 1, n + 1, 0}, NULL));
	send_pieces(loop_qp((struct ibv_qp_cap){4, 4, n, n, 0}, NULL), n);
}

static void max_sge_rd(void)
{
	struct ibv_sge to[MOST_SGES];
	int n = device.max_sge_rd;
	CHECK(!post(loop_qp((struct ibv_qp_cap){4, 4, n, 1, 0}, NULL), (struct ibv_send_wr){
		.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED, .sg_list = bytes_of(to, sink, n), .num_sge = n,
		.wr.rdma = {(uintptr_t)source, mr->rkey}}));
	expect_moved(1, n);
}

/* No query tells this limit, so programs search for it. */
static void max_inline_data(void)
{
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq,
					.cap = {4, 4, 1, 1, MOST_INLINE}};
	struct ibv_qp *qp;
	while (!(qp = ibv_create_qp(pd, &init)))
		CHECK(init.cap.max_inline_data -= 16);
	CHECK(!connect_to_itself(qp, 1, 1));
	struct ibv_sge sge = {(uintptr_t)source, init.cap.max_inline_data, 0};
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
				 .sg_list = &sge, .num_sge = 1, .wr.rdma = {(uintptr_t)sink, mr->rkey}};
	CHECK(!post(qp, wr));
	expect_moved(1, sge.length);
	sge.length++;
	CHECK(post(qp, wr));
}

static void max_cqe(void)
{
	struct ibv_cq *usual = cq;
	CHECK(!ibv_create_cq(context, device.max_cqe + 1, NULL, NULL, 0));
	CHECK((cq = ibv_create_cq(context, device.max_cqe, NULL, NULL, 0)) && cq->cqe >= device.max_cqe);
	struct ibv_qp *qp = loop_qp((struct ibv_qp_cap){4096, 4096, 1, 1, 0}, NULL);
	for (uint32_t done = 0; done < 4 * most_posts && done <= 2u * device.max_cqe; done += 2 * 4096)
		fill(qp, 4096);
	CHECK(ibv_resize_cq(cq, device.max_cqe + 1));
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
	cq = usual;
}

static struct ibv_srq *create_srq(uint32_t depth, uint32_t sges)
{
	return ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = depth, .max_sge = sges}});
}

static void max_srq(void)
{
	uint32_t depth = device.max_srq_wr, sges = device.max_srq_sge;
	CHECK(!create_srq(depth + 1, 1) && !create_srq(1, sges + 1));
	if (!device.max_srq)
		return;
	struct ibv_srq *deep = create_srq(depth, 1), *wide = create_srq(4, sges);
	CHECK(deep && wide);
	uint32_t sends = smaller(depth, send_depth(1));
	struct ibv_qp *qp = loop_qp((struct ibv_qp_cap){sends, 0, 1, 0, 0}, deep);
	fill(qp, sends);
	for (uint32_t id = 0; id < smaller(depth, most_posts); id++)
		CHECK(!post_receive(qp, (struct ibv_recv_wr){0}));
	CHECK(depth > most_posts || post_receive(qp, (struct ibv_recv_wr){0}));
	sges = smaller(sges, device.max_sge);
	send_pieces(loop_qp((struct ibv_qp_cap){4, 0, sges, 0, 0}, wide), sges);
}

static void max_qp_rd_atom(void)
{
	int initiator = device.max_qp_init_rd_atom, responder = device.max_qp_rd_atom;
	struct ibv_qp_cap cap = {256, 1, 1, 1, 0};
	CHECK(connect_to_itself(create_qp(cap, NULL), initiator + 1, responder) == EINVAL);
	CHECK(connect_to_itself(create_qp(cap, NULL), initiator, responder + 1) == EINVAL);
	CHECK(!connect_to_itself(create_qp(cap, NULL), initiator, responder));
	struct ibv_qp *qp = create_qp(cap, NULL);
	CHECK(!connect_to_itself(qp, responder, responder));
	struct ibv_sge to[256];
	struct ibv_send_wr reads[256];
	for (int i = 0; i < 256; i++) {
		reads[i] = (struct ibv_send_wr){
			.next = i < 255 ? &reads[i + 1] : NULL, .opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED,
			.sg_list = bytes_of(&to[i], &sink[i], 1), .num_sge = 1, .wr.rdma = {(uintptr_t)&source[i], mr->rkey}};
	}
	CHECK(!post(qp, reads[0]));
	expect_moved(256, 256);
}

/* The region is one small file, mapped over and over, between two pages of its own. */
static struct ibv_mr *vast_region(size_t length)
{
	enum { PIECE = 1 << 21 };
	char *start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int file = memfd_create("piece", 0);
	CHECK(start != MAP_FAILED && file >= 0 && !ftruncate(file, PIECE));
	for (size_t at = PIECE; at + 2 * PIECE <= length; at += PIECE)
		CHECK(mmap(start + at, PIECE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
	struct ibv_mr *region = ibv_reg_mr(pd, start, length, ACCESS);
	CHECK(region);
	return region;
}

static enum ibv_wc_status write_message(struct ibv_mr *from, struct ibv_mr *to, uint32_t length)
{
	struct ibv_sge sge = {(uintptr_t)from->addr, length, from->lkey};
	CHECK(!post(loop_qp((struct ibv_qp_cap){4, 4, 1, 1, 0}, NULL), (struct ibv_send_wr){
		.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED, .sg_list = &sge, .num_sge = 1,
		.wr.rdma = {(uintptr_t)to->addr, to->rkey}}));
	return next_completion().status;
}

static void max_msg_sz(void)
{
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(context, 1, &port));
	size_t n = port.max_msg_sz;
	struct ibv_mr *from = vast_region(n + 1), *to = vast_region(n + 1);
	char *sent = from->addr, *arrived = to->addr;
	sent[0] = sent[n - 1] = sent[n] = 1;
	CHECK(write_message(from, to, n) == IBV_WC_SUCCESS && arrived[0] && arrived[n - 1] && !arrived[n]);
	CHECK(write_message(from, to, n + 1) != IBV_WC_SUCCESS && !arrived[n]);
}

int main(int argc, char **argv)
{
	open_with(ibv_open_device);
	CHECK(argc > 1 && !ibv_query_device(context, &device) && (mr = ibv_reg_mr(pd, memory, sizeof(memory), ACCESS)));
	CHECK(cq = ibv_create_cq(context, smaller(2 * most_posts, device.max_cqe), NULL, NULL, 0));
	refill();
	while (*++argv)
		RUN_CASE(*argv, CASE(max_qp_wr), CASE(max_sge), CASE(max_sge_rd), CASE(max_inline_data), CASE(max_cqe),
			 CASE(max_srq), CASE(max_qp_rd_atom), CASE(max_msg_sz));
}
