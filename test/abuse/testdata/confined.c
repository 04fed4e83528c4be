/*
 * usage: confined WHAT
 *
 * Lowers one of its own limits, or the daemon's, and makes objects until one is refused.
 * With --private, the daemon is our parent.
 */
#include "client.h"

#include <sys/mman.h>
#include <sys/resource.h>

static void leave_address_space(pid_t pid, rlim_t room)
{
	char path[64];
	unsigned long pages;
	struct rlimit limit;
	snprintf(path, sizeof(path), "/proc/%d/statm", pid);
	FILE *statm = fopen(path, "r");
	CHECK(statm && fscanf(statm, "%lu", &pages) == 1 && !prlimit(pid, RLIMIT_AS, NULL, &limit));
	limit.rlim_cur = pages * getpagesize() + room;
	CHECK(!prlimit(pid, RLIMIT_AS, &limit, NULL));
}

static void leave_few_mappings(void)
{
	void *last[8] = {0}, *page;
	/* Neighbours with different protections do not merge. */
	for (unsigned n = 0; (page = mmap(NULL, 1, n % 2 ? PROT_READ : 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED; n++)
		last[n % 8] = page;
	for (int i = 0; i < 8; i++)
		munmap(last[i], 1);
	errno = 0;
}

/* These take no mapping, only the daemon's own memory. */
static void make_pds_without_room(struct ibv_context *context)
{
	leave_address_space(getppid(), 100 << 20);
	for (int made = 0; ibv_alloc_pd(context); made++)
		CHECK(made < 1000);
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	struct client c = client_open();
	client_connect(&c);
	bool files = !strcmp(argv[1], "own-files");
	if (files)
		CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}));
	else if (!strcmp(argv[1], "own-mappings"))
		leave_few_mappings();
	else if (!strcmp(argv[1], "daemon-heap"))
		make_pds_without_room(c.context);
	else
		leave_address_space(strcmp(argv[1], "own-address-space") ? getppid() : getpid(), 256 << 20);
	while (files ? (void *)ibv_create_comp_channel(c.context) : ibv_create_cq(c.context, 1 << 16, NULL, NULL, 0))
		continue;
	fprintf(stderr, "refused: %m\n");
	/* What it has still works. */
	CHECK(!client_post(&c, 0, BUFFER) && client_wait(&c) == IBV_WC_SUCCESS);
	return 0;
}
