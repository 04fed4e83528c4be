/*
 * Loads that perftest cannot make, on the first device:
 *   queues idle N      holds N connected QPs until it is killed
 *   queues busy N      writes 64 KiB on each of N QPs for two seconds; prints the least served QP's share of the mean
 *   queues register N  registers N GiB of untouched memory; prints the microseconds that took, and the pages it touched
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { MESSAGE = 65536, DEPTH = 4, ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE };

static struct ibv_pd *pd;
static struct ibv_cq *cq;

static void *need(void *made, const char *what)
{
	if (!made || made == MAP_FAILED)
		err(1, "%s", what);
	return made;
}

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static struct ibv_qp *connected_to_itself(void)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = {DEPTH, 1, 1, 1, 0},
	};
	struct ibv_qp *qp = need(ibv_create_qp(pd, &init), "ibv_create_qp");
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = ACCESS, .path_mtu = IBV_MTU_4096, .dest_qp_num = qp->qp_num,
		.timeout = 14, .retry_cnt = 7, .ah_attr = {.is_global = 1, .port_num = 1},
	};
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	if (ibv_query_gid(pd->context, 1, 0, &attr.ah_attr.grh.dgid))
		err(1, "ibv_query_gid");
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]))
			err(1, "ibv_modify_qp");
	return qp;
}

static void post(struct ibv_qp *qp, struct ibv_mr *mr, uint64_t id)
{
	struct ibv_sge sge = {(uintptr_t)mr->addr, MESSAGE, mr->lkey};
	struct ibv_send_wr *bad, wr = {
		.wr_id = id, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = {sge.addr + MESSAGE, mr->rkey},
	};
	if (ibv_post_send(qp, &wr, &bad))
		errx(1, "ibv_post_send failed");
}

static void keep_busy(struct ibv_qp **qps, long count)
{
	static char buffer[2 * MESSAGE];
	struct ibv_mr *mr = need(ibv_reg_mr(pd, buffer, sizeof(buffer), ACCESS), "ibv_reg_mr");
	long *served = need(calloc(count, sizeof(*served)), "calloc"), total = 0;
	for (long i = 0; i < count * DEPTH; i++)
		post(qps[i % count], mr, i % count);
	for (double end = now() + 2; now() < end;) {
		struct ibv_wc wc;
		int found = ibv_poll_cq(cq, 1, &wc);
		if (found < 0 || (found && wc.status))
			errx(1, "a write failed");
		if (found) {
			served[wc.wr_id]++, total++;
			post(qps[wc.wr_id], mr, wc.wr_id);
		}
	}
	long least = total;
	for (long i = 0; i < count; i++)
		least = served[i] < least ? served[i] : least;
	printf("%f\n", (double)least * count / total);
}

static void time_registration(size_t size)
{
	char *memory = need(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
		"mmap");
	double start = now();
	need(ibv_reg_mr(pd, memory, size, ACCESS), "ibv_reg_mr");
	double took = now() - start;
	size_t pages = size / getpagesize(), touched = 0;
	unsigned char *resident = need(malloc(pages), "malloc");
	if (mincore(memory, size, resident))
		err(1, "mincore");
	for (size_t i = 0; i < pages; i++)
		touched += resident[i] & 1;
	printf("%f %zu\n", took * 1e6, touched);
}

int main(int argc, char **argv)
{
	long count = argc == 3 ? atol(argv[2]) : 0;
	if (count < 1)
		errx(2, "usage: queues idle|busy|register N");
	struct ibv_device **devices = need(ibv_get_device_list(NULL), "ibv_get_device_list");
	pd = need(ibv_alloc_pd(need(ibv_open_device(need(devices[0], "no device")), "ibv_open_device")), "ibv_alloc_pd");
	if (!strcmp(argv[1], "register")) {
		time_registration((size_t)count << 30);
		return 0;
	}
	cq = need(ibv_create_cq(pd->context, count * DEPTH, NULL, NULL, 0), "ibv_create_cq");
	struct ibv_qp **qps = need(calloc(count, sizeof(*qps)), "calloc");
	for (long i = 0; i < count; i++)
		qps[i] = connected_to_itself();
	if (!strcmp(argv[1], "busy")) {
		keep_busy(qps, count);
		return 0;
	}
	puts("ready");
	fflush(stdout);
	return pause();
}
