/*
 * Under --strict, tells the daemon when the process loses pages.
 *
 * malloc's own calls of munmap and the like pass by any hook, so libc's
 * functions are made to jump here. That happens at the first registration of a
 * strict process, and in no other. UCX, Open MPI and libfabric do the same for
 * their caches; a jump of theirs that is there already is passed on to.
 */
#include "shim.h"

#include <sys/mman.h>

/* Keeps a report from causing another. */
static _Thread_local bool reporting;

__attribute__((noinline)) static void report(enum page_loss how, uintptr_t start, size_t length, uint64_t pin)
{
	if (!pin || reporting || !connected())
		return;
	reporting = true;
	const struct lost_pages lost = {start, length, pin};
	struct message m = {.request = {.op = OP_PAGES_LOST, .arg = how}, .payload = &lost, .length = sizeof(lost)};
	struct answer a;
	call_daemon(&m, &a);
	reporting = false;
}

/* Where each function's entry led before, if another library had redirected it. */
static __typeof__(&munmap) their_munmap;
static __typeof__(&mmap) their_mmap;
static __typeof__(&madvise) their_madvise;
static void *(*their_mremap)(void *, size_t, size_t, int, void *);
static int (*their_shmdt)(const void *), (*their_brk)(void *);
/* glibc's record of the end of the heap. */
static void **current_break;

static int watched_munmap(void *start, size_t length)
{
	uint64_t pin = last_pin();
	int result = their_munmap ? their_munmap(start, length) : syscall(SYS_munmap, start, length);
	if (result == 0)
		report(LOSS_UNMAPPED, (uintptr_t)start, page_up(length), pin);
	return result;
}

static void *watched_mmap(void *start, size_t length, int protection, int flags, int fd, off_t offset)
{
	uint64_t pin = last_pin();
	void *result = their_mmap ? their_mmap(start, length, protection, flags, fd, offset) :
				    (void *)syscall(SYS_mmap, start, length, (long)protection, (long)flags, (long)fd, offset);
	if (result != MAP_FAILED && flags & MAP_FIXED)
		report(LOSS_MAPPED_OVER, (uintptr_t)start, page_up(length), pin);
	return result;
}

/* On both architectures, a variadic argument comes in the same register as a named one. */
static void *watched_mremap(void *old, size_t old_length, size_t length, int flags, void *place)
{
	uint64_t pin = last_pin();
	if (!(flags & (MREMAP_FIXED | REMAP_DONTUNMAP)))
		place = NULL;
	void *result = their_mremap ? their_mremap(old, old_length, length, flags, place) :
				      (void *)syscall(SYS_mremap, old, old_length, length, (long)flags, place);
	if (result == MAP_FAILED)
		return result;
	size_t kept = result == old ? page_up(length) : 0;
	if (kept < old_length)
		report(LOSS_REMAPPED, (uintptr_t)old + kept, page_up(old_length) - kept, pin);
	if (flags & MREMAP_FIXED)
		report(LOSS_MAPPED_OVER, (uintptr_t)result, page_up(length), pin);
	return result;
}

/* MADV_FREE is no loss: the kernel does not reclaim a pinned page. */
static int watched_madvise(void *start, size_t length, int advice)
{
	uint64_t pin = last_pin();
	int result = their_madvise ? their_madvise(start, length, advice) :
				     syscall(SYS_madvise, start, length, (long)advice);
	if (result == 0 && (advice == MADV_DONTNEED || advice == ADVICE_DONTNEED_LOCKED || advice == MADV_REMOVE))
		report(advice == MADV_REMOVE ? LOSS_REMOVED : LOSS_DISCARDED, (uintptr_t)start, page_up(length), pin);
	return result;
}

static int watched_shmdt(const void *start)
{
	uint64_t pin = last_pin();
	int result = their_shmdt ? their_shmdt(start) : syscall(SYS_shmdt, start);
	if (result == 0)
		report(LOSS_DETACHED, (uintptr_t)start, 0, pin);
	return result;
}

static int watched_brk(void *end)
{
	uint64_t pin = last_pin();
	uintptr_t before = page_up((uintptr_t)*current_break);
	int result;
	if (their_brk) {
		result = their_brk(end);
	} else {
		*current_break = (void *)syscall(SYS_brk, end);
		result = *current_break < end ? fail(ENOMEM) : 0;
	}
	uintptr_t after = page_up((uintptr_t)*current_break);
	if (after < before)
		report(LOSS_HEAP_SHRUNK, after, before - after, pin);
	return result;
}

/* The values of enum ibv_fork_status. */
enum { FORK_ENABLED = 1 };

static void before_fork(void)
{
	struct answer a;
	if (connected())
		call_daemon(&(struct message){.request.op = OP_FORKING}, &a);
}

void watch_pages(void)
{
	static atomic_bool started;
	if (atomic_exchange(&started, true))
		return;
	int saved = errno;
	void *libc = find_glibc(&current_break);
	if (libc) {
		redirect(dlsym(libc, "munmap"), watched_munmap, (void **)&their_munmap);
		redirect(dlsym(libc, "mmap"), watched_mmap, (void **)&their_mmap);
		redirect(dlsym(libc, "mremap"), watched_mremap, (void **)&their_mremap);
		redirect(dlsym(libc, "madvise"), watched_madvise, (void **)&their_madvise);
		redirect(dlsym(libc, "shmdt"), watched_shmdt, (void **)&their_shmdt);
		redirect(dlsym(libc, "brk"), watched_brk, (void **)&their_brk);
	}
	/* ibv_fork_init cannot follow a registration, so this answer is final. With netlink it is always "unneeded". */
	int (*fork_status)(void) = dlsym(RTLD_DEFAULT, "ibv_is_fork_initialized");
	if (fork_status && without_netlink(fork_status) == FORK_ENABLED)
		at_fork(before_fork, NULL, NULL);
	while (dlerror())
		continue;
	errno = saved;
}
