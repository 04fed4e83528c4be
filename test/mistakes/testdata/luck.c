/* Mistakes that pass by luck, and that only --strict reports. */
#include "mistake.h"

#include <sys/mman.h>
#include <sys/resource.h>

/* --strict holds a completion for a limited time. The test is told if the deed may have come after that. */
static void print_completion_after_deed(void)
{
	if (print_if_completed(&a))
		fputs("the completion may have come first\n", stderr);
	else
		print_completion(&a);
}

/* The mistake comes between the post and the completion; done right, it comes after. */
static void post_around(bool wrong, void (*deed)(void))
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	CHECK(post() == 0);
	settle();
	if (wrong)
		deed();
	print_completion_after_deed();
	if (!wrong)
		deed();
}

static void scribble(void) { a.buffer[10]++; }

static void unmap(void) { CHECK(munmap(a.buffer, SIZE) == 0); }

static void deregister(void)
{
	CHECK(ibv_dereg_mr(a.mr) == 0);
	a.mr = NULL;
}

PROGRAM(buffer_unmapped) { post_around(wrong, unmap); }

PROGRAM(mr_deregistered) { post_around(wrong, deregister); }

/* The change follows the post at once. An inline buffer is the program's again by then. */
PROGRAM(buffer_changed)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 32);
	if (!wrong)
		a.wr.send_flags |= IBV_SEND_INLINE;
	CHECK(post() == 0);
	scribble();
	print_completion_after_deed();
}

PROGRAM(read_target_deregistered)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_READ, 64);
	CHECK(post() == 0);
	settle();
	if (wrong)
		deregister();
	print_completion_after_deed();
}

PROGRAM(never_signalled)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	int error = 0;
	for (uint32_t i = 1; i <= 3 * a.init.cap.max_send_wr && !error; i++) {
		a.wr.send_flags = !wrong && i % a.init.cap.max_send_wr == 0 ? IBV_SEND_SIGNALED : 0;
		error = post();
		settle();
		if (a.wr.send_flags)
			await_completion(&a);
	}
	print_errno(error);
}

PROGRAM(beyond_memlock)
{
	const size_t page = sysconf(_SC_PAGESIZE);
	CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){page, page}) == 0);
	CHECK(a.pd = ibv_alloc_pd(context));
	a.mr = ibv_reg_mr(a.pd, aligned_alloc(page, 2 * page), page + wrong, IBV_ACCESS_LOCAL_WRITE);
	print_errno(a.mr ? 0 : errno);
}

/* Receives that are flushed at the end are no mistake either. */
PROGRAM(objects_left)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 64);
	receive(64);
	CHECK(move(&b, IBV_QPS_ERR) == 0);
	print_completion(&b);
	if (wrong)
		exit(0);
}
