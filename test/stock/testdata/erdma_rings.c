/* Checks one habit of erdma's rings and doorbells. */
#include "habits.h"

#include <sys/mman.h>
#include <sys/stat.h>

static void every_length_of_entry(void)
{
	struct ibv_qp *qp = loop_qp((struct ibv_qp_cap){1, 1, 6, 1, 96}, NULL);
	for (int i = 0; i < 96; i++)
		buffer[1024 + i] = i + 1;
	for (uint32_t n = 1; n <= 96; n++) {
		/* The entries take one to four blocks, of a ring that has four. */
		int count = n % 6 + 1;
		struct ibv_sge pieces[6];
		for (int i = 0; i < count; i++)
			pieces[i] = *RANGE(1024 + n * i / count, n * (i + 1) / count - n * i / count);
		for (int kind = 0; kind < 4; kind++) {
			bool is_send = kind & 1;
			memset(buffer, 0, 128);
			if (is_send)
				CHECK(!post_receive(qp, (struct ibv_recv_wr){.sg_list = RANGE(0, n), .num_sge = 1}));
			CHECK(!post(qp, (struct ibv_send_wr){
				.opcode = is_send ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, .sg_list = pieces,
				.num_sge = count,
				.send_flags = IBV_SEND_SIGNALED | (kind & 2 ? IBV_SEND_INLINE : 0),
				.wr.rdma = {(uintptr_t)buffer, mr->rkey}}));
			for (int i = 0; i <= is_send; i++)
				expect(0, IBV_WC_SUCCESS);
			CHECK(!memcmp(buffer, buffer + 1024, n) && !buffer[n]);
		}
	}
}

static void posts_that_are_refused(void)
{
	struct ibv_qp *qp = loop_qp((struct ibv_qp_cap){1, 1, 1, 1, 0}, NULL);
	struct ibv_sge sges[7] = {*RANGE(0, 97)};
	CHECK(abs(post(qp, (struct ibv_send_wr){.opcode = IBV_WR_BIND_MW})) == EINVAL);
	CHECK(abs(post(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = sges, .num_sge = 7})) == EINVAL);
	struct ibv_send_wr long_inline = {.sg_list = sges, .num_sge = 1, .send_flags = IBV_SEND_INLINE};
	CHECK(abs(post(qp, long_inline)) == EINVAL);
	CHECK(abs(post_receive(qp, (struct ibv_recv_wr){.sg_list = sges, .num_sge = 2})) == EINVAL);
	stock(qp, 0);
	CHECK(abs(post_receive(qp, (struct ibv_recv_wr){0})) == ENOMEM);
	for (int id = 0; id < 4; id++)
		CHECK(!post_write(qp, id, IBV_SEND_SIGNALED));
	CHECK(abs(post_write(qp, 4, 0)) == ENOMEM);
	for (int id = 0; id < 4; id++)
		expect(id, IBV_WC_SUCCESS);
	CHECK(!move(qp, IBV_QPS_ERR) && abs(post_write(qp, 5, 0)) == EIO &&
	      abs(post_receive(qp, (struct ibv_recv_wr){0})) == EIO);
}

struct cqe {
	uint32_t header, index, qpn, rest[5];
};

/* How the provider's CQ starts. */
struct erdma_cq {
	struct ibv_cq base;
	void *device;
	uint32_t numbers[4];
	struct cqe *ring;
};

/* The device writes no duplicate and no wild index, so two of its entries are altered. */
static void impossible_completions_are_skipped(void)
{
	struct ibv_qp *gone = plain_qp(IBV_QPT_RC), *qp = plain_qp(IBV_QPT_RC);
	CHECK(!post_write(gone, 0, IBV_SEND_SIGNALED) && !ibv_destroy_qp(gone));
	for (int id = 1; id <= 4; id++)
		CHECK(!post_write(qp, id, IBV_SEND_SIGNALED));
	settle(qp);
	struct cqe *ring = ((struct erdma_cq *)cq)->ring;
	CHECK(ring[0].qpn && ntohl(ring[1].qpn) == qp->qp_num && ntohl(ring[4].index) == 3);
	ring[2].index = ring[1].index;
	ring[3].index = htonl(0x4002);
	expect(1, IBV_WC_SUCCESS);
	expect(4, IBV_WC_SUCCESS);
	expect_nothing();
}

/* The send doorbells are the first page of the context's descriptor. */
static void *send_page(void)
{
	struct stat node;
	FILE *maps = fopen("/proc/self/maps", "r");
	CHECK(maps && !fstat(context->cmd_fd, &node));
	unsigned long start, offset, inode;
	do
		CHECK(fscanf(maps, "%lx-%*x %*s %lx %*s %lu%*[^\n]", &start, &offset, &inode) == 3);
	while (inode != node.st_ino || offset);
	fclose(maps);
	return (void *)start;
}

/* Lays the first context's page under the second's provider, as the hardware would. */
static void contexts_share_a_page(void)
{
	enum { QPS = 40 };
	struct ibv_qp *qps[2 * QPS];
	struct ibv_cq *cqs[2];
	void *pages[2];
	for (int c = 0; c < 2; c++) {
		open_device(unwrapped_opener());
		for (int i = 0; i < QPS; i++)
			qps[2 * i + c] = plain_qp(IBV_QPT_RC);
		cqs[c] = cq;
		pages[c] = send_page();
	}
	CHECK(mremap(pages[0], 0, getpagesize(), MREMAP_MAYMOVE | MREMAP_FIXED, pages[1]) == pages[1]);
	for (int i = 0; i < 2 * QPS; i++)
		CHECK(!post_write(qps[i], 0, IBV_SEND_SIGNALED));
	for (int i = 0; i < 2 * QPS; i++) {
		cq = cqs[i % 2];
		expect(0, IBV_WC_SUCCESS);
	}
}

MAIN(CASE(every_length_of_entry), CASE(posts_that_are_refused), CASE(impossible_completions_are_skipped),
     CASE(contexts_share_a_page))
