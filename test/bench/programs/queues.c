/*
 * Loads that perftest cannot make:
 *   queues idle N      holds N connected QPs until it is killed
 *   queues busy N      writes 64 KiB on each of N QPs for two seconds; prints the least served QP's share of the mean
 *   queues register N  registers N GiB of untouched memory; prints the microseconds that took, and the pages it touched
 */
#include "bench.h"

enum { MESSAGE = 65536 };

static struct ibv_pd *pd;
static struct ibv_cq *cq;

static void keep_busy(struct ibv_qp **qps, long count)
{
	struct ibv_mr *mr = NEED(ibv_reg_mr(pd, untouched(2 * MESSAGE), 2 * MESSAGE, ACCESS));
	long *served = NEED(calloc(count, sizeof(*served))), total = 0;
	for (long i = 0; i < count * DEPTH; i++)
		post_write(qps[i % count], mr, MESSAGE, i % count);
	for (double end = now() + 2; now() < end; total++) {
		uint64_t id = next_completion(cq);
		served[id]++;
		post_write(qps[id], mr, MESSAGE, id);
	}
	long least = total;
	for (long i = 0; i < count; i++)
		least = served[i] < least ? served[i] : least;
	printf("%f\n", (double)least * count / total);
}

static void time_registration(size_t size)
{
	char *memory = untouched(size);
	double start = now();
	NEED(ibv_reg_mr(pd, memory, size, ACCESS));
	double took = now() - start;
	size_t pages = size / getpagesize(), touched = 0;
	unsigned char *resident = NEED(malloc(pages));
	MUST(mincore(memory, size, resident));
	for (size_t i = 0; i < pages; i++)
		touched += resident[i] & 1;
	printf("%f %zu\n", took * 1e6, touched);
}

int main(int argc, char **argv)
{
	long count = argc == 3 ? atol(argv[2]) : 0;
	if (count < 1)
		errx(2, "usage: queues idle|busy|register N");
	pd = NEED(ibv_alloc_pd(NEED(ibv_open_device(first_device()))));
	if (!strcmp(argv[1], "register")) {
		time_registration((size_t)count << 30);
		return 0;
	}
	cq = NEED(ibv_create_cq(pd->context, count * DEPTH, NULL, NULL, 0));
	struct ibv_qp **qps = NEED(calloc(count, sizeof(*qps)));
	for (long i = 0; i < count; i++)
		qps[i] = connected_to_itself(pd, cq);
	if (!strcmp(argv[1], "busy")) {
		keep_busy(qps, count);
		return 0;
	}
	puts("ready");
	fflush(stdout);
	return pause();
}
