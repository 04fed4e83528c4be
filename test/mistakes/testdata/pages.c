/* Keys that outlive their pages, and memory that Linux would not pin. */
#include "mistake.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>

/* SPAN is a whole number of pages of any size, and LARGE is where malloc is told to start using mmap. */
enum { SPAN = 1 << 16, LARGE = 1 << 20, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

static char *map(void *at, size_t length, int flags, int fd)
{
	char *pages = mmap(at, length, PROT_READ | PROT_WRITE, flags, fd, 0);
	CHECK(pages != MAP_FAILED && (!at || pages == at));
	return pages;
}

static struct ibv_mr *register_at(struct end *e, char *at, size_t length, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(e->pd, at, length, access);
	CHECK(mr);
	return mr;
}

/* Makes an end use other memory. */
static void adopt(struct end *e, char *at, size_t length)
{
	CHECK(ibv_dereg_mr(e->mr) == 0);
	e->mr = register_at(e, e->buffer = at, length, ALL_ACCESS);
}

static void start_with(char *at, size_t length)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	adopt(&a, at, length);
}

/* Done right, the new pages get a key of their own, and the old one goes only afterwards. */
static void use_after_loss(bool wrong, struct end *e, enum ibv_wr_opcode opcode)
{
	struct ibv_mr *old = e->mr;
	if (!wrong)
		e->mr = register_at(e, e->buffer, 64, ALL_ACCESS);
	if (opcode == IBV_WR_SEND)
		receive(64);
	prepare(opcode, opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 64);
	post_and_print();
	CHECK(wrong || ibv_dereg_mr(old) == 0);
}

static void send_from_a(bool wrong) { use_after_loss(wrong, &a, IBV_WR_RDMA_WRITE); }

static void replace_and_use(bool wrong, struct end *e, enum ibv_wr_opcode opcode)
{
	start(IBV_QPT_RC, opcode, 64);
	CHECK(munmap(e->buffer, SIZE) == 0);
	map(e->buffer, SIZE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
	use_after_loss(wrong, e, opcode);
}

PROGRAM(stale_source) { replace_and_use(wrong, &a, IBV_WR_RDMA_WRITE); }
PROGRAM(stale_result) { replace_and_use(wrong, &a, IBV_WR_RDMA_READ); }
PROGRAM(stale_target) { replace_and_use(wrong, &b, IBV_WR_RDMA_WRITE); }
PROGRAM(stale_read) { replace_and_use(wrong, &b, IBV_WR_RDMA_READ); }
PROGRAM(stale_atomic) { replace_and_use(wrong, &b, IBV_WR_ATOMIC_FETCH_AND_ADD); }
PROGRAM(stale_receive) { replace_and_use(wrong, &b, IBV_WR_SEND); }

/* Done right, what is lost is another part of the window. */
PROGRAM(stale_window)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	char *pages = map(NULL, 2 * SPAN, ANONYMOUS, -1);
	struct ibv_mr *mr = register_at(&b, pages, 2 * SPAN, ALL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = ibv_alloc_mw(b.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED, .bind_info = {mr, (uintptr_t)pages, 2 * SPAN, IBV_ACCESS_REMOTE_WRITE},
	};
	CHECK(window && ibv_bind_mw(b.qp, window, &bind) == 0 && await_completion(&b) == IBV_WC_SUCCESS);
	map(wrong ? pages : pages + SPAN, SPAN, ANONYMOUS | MAP_FIXED, -1);
	a.wr.wr.rdma.remote_addr = (uintptr_t)pages;
	a.wr.wr.rdma.rkey = window->rkey;
	post_and_print();
	CHECK(ibv_dealloc_mw(window) == 0 && ibv_dereg_mr(mr) == 0);
}

static char *start_with_a_large_block(void)
{
	CHECK(mallopt(M_MMAP_THRESHOLD, LARGE));
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	char *block = malloc(4 * LARGE);
	adopt(&a, block + 2 * LARGE, 64);
	return block;
}

static void map_again(void)
{
	uintptr_t page = (uintptr_t)a.buffer & -(uintptr_t)getpagesize();
	map((void *)page, 2 * getpagesize(), ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
}

PROGRAM(freed)
{
	free(start_with_a_large_block());
	map_again();
	send_from_a(wrong);
}

PROGRAM(reallocated)
{
	CHECK(realloc(start_with_a_large_block(), LARGE));
	map_again();
	send_from_a(wrong);
}

PROGRAM(moved)
{
	start_with(map(NULL, SPAN, ANONYMOUS, -1), SPAN);
	CHECK(mremap(a.buffer, SPAN, SPAN, MREMAP_MAYMOVE | MREMAP_FIXED, map(NULL, SPAN, ANONYMOUS, -1)) != MAP_FAILED);
	map_again();
	send_from_a(wrong);
}

/* Done right, the pages are shared, and so stay what they were. */
PROGRAM(discarded)
{
	start_with(map(NULL, SPAN, wrong ? ANONYMOUS : MAP_SHARED | MAP_ANONYMOUS, -1), SPAN);
	CHECK(madvise(a.buffer, SPAN, MADV_DONTNEED) == 0);
	send_from_a(true);
}

PROGRAM(hole_punched)
{
	start_with(map(NULL, SPAN, MAP_SHARED | MAP_ANONYMOUS, -1), SPAN);
	CHECK(madvise(a.buffer, SPAN, MADV_REMOVE) == 0);
	send_from_a(wrong);
}

/* Done right, malloc is told to keep its pages, as MPI libraries once told it. */
static void *free_at_the_top(void *wrong)
{
	CHECK(mallopt(M_MMAP_MAX, 0) && mallopt(M_TRIM_THRESHOLD, wrong ? SPAN : 100 * LARGE));
	/* The registration allocates too, which must not happen above the block. */
	char *volatile room = malloc(SPAN / 2), *volatile fence = malloc(SPAN / 2);
	char *block = malloc(4 * LARGE), *volatile place = block;
	CHECK(fence);
	free(room);
	adopt(&a, block + 2 * LARGE, 64);
	free(block);
	CHECK(malloc(4 * LARGE) == place);
	return NULL;
}

PROGRAM(heap_shrunk)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	free_at_the_top((void *)wrong);
	send_from_a(true);
}

PROGRAM(thread_heap_shrunk)
{
	pthread_t thread;
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	CHECK(pthread_create(&thread, NULL, free_at_the_top, (void *)wrong) == 0 && pthread_join(thread, NULL) == 0);
	send_from_a(true);
}

/* Done right, the same segment comes back. */
PROGRAM(detached)
{
	int first = shmget(IPC_PRIVATE, SPAN, 0600), second = shmget(IPC_PRIVATE, SPAN, 0600);
	char *pages = shmat(first, NULL, 0);
	/* Each lasts for as long as it is attached. */
	CHECK(shmat(first, NULL, 0) != (void *)-1 && shmat(second, NULL, 0) != (void *)-1);
	CHECK(shmctl(first, IPC_RMID, NULL) == 0 && shmctl(second, IPC_RMID, NULL) == 0);
	start_with(pages, SPAN);
	CHECK(shmdt(pages) == 0 && shmat(wrong ? second : first, pages, 0) == pages);
	send_from_a(true);
}

PROGRAM(not_on_demand)
{
	start(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 64);
	CHECK(ibv_dereg_mr(a.mr) == 0);
	a.mr = register_at(&a, a.buffer, SIZE, wrong ? 0 : IBV_ACCESS_ON_DEMAND);
	map(a.buffer, SIZE, ANONYMOUS | MAP_FIXED, -1);
	send_from_a(true);
}

static void register_and_deregister(char *at, size_t length, int access)
{
	create_ends(IBV_QPT_RC);
	print_errno(ibv_dereg_mr(register_at(&a, at, length, access)));
}

PROGRAM(past_the_end_of_a_file)
{
	int file = memfd_create("short", 0);
	CHECK(ftruncate(file, wrong ? SPAN : 2 * SPAN) == 0);
	register_and_deregister(map(NULL, 2 * SPAN, MAP_SHARED, file), 2 * SPAN, ALL_ACCESS);
}

PROGRAM(file_on_disk)
{
	int file = open(".", O_TMPFILE | O_RDWR, 0600);
	CHECK(ftruncate(file, SPAN) == 0);
	register_and_deregister(map(NULL, SPAN, MAP_SHARED, file), SPAN, wrong ? ALL_ACCESS : IBV_ACCESS_REMOTE_READ);
}

PROGRAM(write_access_added)
{
	create_ends(IBV_QPT_RC);
	struct ibv_mr *mr = register_at(&a, a.buffer, SIZE, wrong ? 0 : IBV_ACCESS_LOCAL_WRITE);
	CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS) == 0);
	print_errno(ibv_dereg_mr(mr));
}

PROGRAM(page_shared_across_fork)
{
	CHECK(ibv_fork_init() == 0);
	char *pages = map(NULL, SPAN, ANONYMOUS, -1);
	struct ibv_mr *mr = ibv_reg_mr(a.pd = ibv_alloc_pd(context), pages, wrong ? 1000 : SPAN, ALL_ACCESS);
	CHECK(mr);
	if (fork() == 0)
		_exit(0);
	CHECK(wait(NULL) > 0);
	print_errno(ibv_dereg_mr(mr));
}
