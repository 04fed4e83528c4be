/*
 * usage: greedy WHAT
 *
 * Takes more and more of one thing until it is refused, and says how many it got.
 */
#include "client.h"

#include <sys/resource.h>

static struct client c;
static struct ibv_device_attr limits;

static bool take(const char *what)
{
	struct ibv_qp_init_attr init = {.send_cq = c.cq, .recv_cq = c.cq, .qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};

	if (!strcmp(what, "contexts"))
		return try_to_open(NULL, ibv_open_device);
	if (!strcmp(what, "pds"))
		return ibv_alloc_pd(c.context);
	if (!strcmp(what, "channels"))
		return ibv_create_comp_channel(c.context);
	if (!strcmp(what, "ring-memory"))
		return ibv_create_cq(c.context, limits.max_cqe, NULL, NULL, 0);
	if (!strcmp(what, "cq-depth"))
		return ibv_create_cq(c.context, limits.max_cqe + 1, NULL, NULL, 0);
	CHECK(!strcmp(what, "qp-depth"));
	init.cap.max_send_wr = limits.max_qp_wr + 1;
	return ibv_create_qp(c.pd, &init);
}

int main(int argc, char **argv)
{
	struct rlimit files;
	int taken = 0;

	CHECK(argc == 2 && !getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = files.rlim_max;
	CHECK(!setrlimit(RLIMIT_NOFILE, &files));
	c = client_open();
	client_connect(&c);
	CHECK(!ibv_query_device(c.context, &limits));
	while (take(argv[1]))
		CHECK(++taken < 100000);
	printf("refused after %d: %m\n", taken);
	/* What it has still works. */
	CHECK(!client_post(&c, 0, BUFFER) && client_wait(&c) == IBV_WC_SUCCESS);
	return 0;
}
