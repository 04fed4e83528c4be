/* Mistakes whose findings must name a line of this file. The test finds each line by its comment. */
#include <signal.h>
#include <sys/mman.h>

#include "mistake.h"

#define APART __attribute__((noinline))

static struct ibv_send_wr *bad;

static APART void send_block(void)
{
	CHECK(!ibv_post_send(a.qp, &a.wr, &bad)); /* site: send_block */
}

static APART void send_other(void)
{
	CHECK(ibv_post_send(a.qp, &a.wr, &bad) == 0);
}

PROGRAM(stale)
{
	const size_t size = 64 << 20; /* so large that malloc maps it */
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 8);
	char *block = calloc(size, 1);
	struct ibv_mr *mr = ibv_reg_mr(a.pd, block, SIZE, 0); /* site: registered */
	CHECK(mr);
	a.sge = (struct ibv_sge){(uintptr_t)block, 8, mr->lkey};
	if (wrong) {
		free(block); /* site: lost */
		void *page = (void *)(a.sge.addr & -(uintptr_t)getpagesize());
		CHECK(mmap(page, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
	}
	send_block();
	print_completion(&a);
	CHECK(!ibv_dereg_mr(mr));
}

/* The faulty request is still in the ring when another call posts. */
PROGRAM(backlog)
{
	create_ends(IBV_QPT_RC);
	a.attr.rnr_retry = 7;
	connect_ends();
	prepare(IBV_WR_SEND, 8);
	a.wr.send_flags = 0;
	send_other(); /* It finds no receive, and so the read and the fenced write wait. */
	prepare(IBV_WR_RDMA_READ, 8);
	a.wr.send_flags = 0;
	send_other();
	prepare(IBV_WR_RDMA_WRITE, 8);
	a.wr.send_flags = IBV_SEND_FENCE;
	send_other();
	a.wr.send_flags = 0;
	a.sge.lkey ^= wrong;
	send_block();
	prepare(IBV_WR_RDMA_WRITE, 8);
	send_other();
	receive(8);
	print_completion(&a);
}

static APART void free_early(void)
{
	CHECK(ibv_dealloc_pd(a.pd)); /* site: free_early */
}

static APART void free_again(void)
{
	CHECK(ibv_dealloc_pd(a.pd) == EBUSY); /* site: free_again */
}

PROGRAM(twice)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 8);
	if (wrong) {
		free_early();
		free_again();
		free_again();
	}
}

static void on_signal(int number)
{
	if (number == SIGUSR1)
		free_early();
}

PROGRAM(in_handler)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 8);
	signal(SIGUSR1, on_signal);
	if (wrong)
		CHECK(!raise(SIGUSR1));
}

/* The stacks of some coroutines end in a return address that is none. */
static APART void with_false_return(void)
{
	void *volatile *address = (void **)__builtin_frame_address(0) + 1, *real = *address;
	*address = (void *)0x1234;
	free_early();
	*address = real;
}

PROGRAM(false_return)
{
	start(IBV_QPT_RC, IBV_WR_SEND, 8);
	if (wrong)
		with_false_return();
}
