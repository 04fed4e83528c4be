/*
 * Makes the system calls on memory treat moved pages as the anonymous ones that they stand for.
 *
 * libc's functions jump here, and so does its syscall(). UCX, Open MPI and libfabric put jumps of their
 * own over ours, but they reach the kernel through syscall(), so these hooks are always the last.
 */
#include "pin.h"

#include <linux/sched.h>

/* Set by the first call that arrives. None does under valgrind, which goes on running the code as it was. */
static atomic_bool hooked;
/* glibc's record of the end of the heap. */
static void **current_break;

bool memory_calls_hooked(void) { return hooked; }

static long with_errno(long result) { return result < 0 && result > -4096 ? fail(-result) : result; }

/* Is empty for a range that the kernel will refuse. */
static struct range pages_at(uintptr_t start, size_t length)
{
	uintptr_t end = start + page_up(length);
	return (struct range){start, start % getpagesize() || end < start || end > ALL_ADDRESSES.end ? start : end};
}

static bool has_marks(struct range r)
{
	return any_marked(MARK_MOVED, r) || any_marked(MARK_DONTFORK, r) || any_marked(MARK_WIPEONFORK, r);
}

/* A fault in a private mapping leaves a page of zeros in the file too. */
static void free_zeros_behind(const struct mapping *m)
{
	if (!m->shared && of_current_pin_file(m))
		free_file_pages(m->offset, length_of(m->range));
}

static void free_zeros_in(struct range r)
{
	for (struct range run; any_left_private() && next_marked(MARK_MOVED, &r, &run);) {
		struct walk walk = {.rest = run};
		for (struct mapping m; next_mapping(&walk, &m);)
			free_zeros_behind(&m);
	}
}

static void clear_marks(struct range r)
{
	for (enum mark mark = 0; mark < MARKS; mark++)
		clear_mark(mark, r);
}

void forget_range(struct range r)
{
	free_zeros_in(r);
	clear_marks(r);
}

/* Makes a call that unmaps a range. The lock keeps a move back from mapping it again. */
static long unmapping(struct range r, long number, const long a[6])
{
	if (!has_marks(r))
		return kernel_call(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	int saved = errno;
	lock_connection();
	free_zeros_in(r);
	long result = kernel_call(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	/* Pages that stay need their marks, by which a move back finds them. */
	if (number == SYS_brk ? result == a[0] : result >= 0)
		clear_marks(r);
	unlock_connection();
	errno = saved;
	return result;
}

static long advise_mapping(const struct mapping *m, long advice)
{
	if (!of_pin_file(m))
		return kernel_call(SYS_madvise, m->range.start, length_of(m->range), advice, 0, 0, 0);
	if (advice == MADV_REMOVE || ((advice == MADV_DONTNEED || advice == MADV_FREE) && is_locked(m->range)))
		return -EINVAL;
	/* MADV_FREE allows the pages to stay, and the mark sees to MADV_WIPEONFORK. */
	if (advice != MADV_DONTNEED && advice != ADVICE_DONTNEED_LOCKED)
		return 0;
	/* The daemon keeps the old pages, as a NIC does. */
	if (!replace_with_anonymous(m))
		return -EAGAIN;
	free_zeros_behind(m);
	return 0;
}

/* As the kernel does, it skips gaps, and reports them at the end. */
static long advise_moved(struct range r, long advice)
{
	long result = 0;
	size_t covered = 0;
	struct walk walk = {.rest = r};
	for (struct mapping m; result == 0 && next_mapping(&walk, &m); covered += length_of(m.range))
		result = advise_mapping(&m, advice);
	return result == 0 && covered < length_of(r) ? -ENOMEM : result;
}

static long advise_about_fork(struct range r, long advice, enum mark mark, bool set)
{
	long result = advice == ADVICE_WIPEONFORK && any_marked(MARK_MOVED, r) ?
			      advise_moved(r, advice) :
			      kernel_call(SYS_madvise, r.start, length_of(r), advice, 0, 0, 0);
	if (set && result == 0)
		set_mark(mark, r);
	if (!set && (result == 0 || result == -ENOMEM))
		clear_mark(mark, r);
	return result;
}

static long advise_locked(struct range r, int advice)
{
	if (advice == MADV_DONTFORK || advice == MADV_DOFORK)
		return advise_about_fork(r, advice, MARK_DONTFORK, advice == MADV_DONTFORK);
	if (advice == ADVICE_WIPEONFORK || advice == ADVICE_KEEPONFORK)
		return advise_about_fork(r, advice, MARK_WIPEONFORK, advice == ADVICE_WIPEONFORK);
	return advise_moved(r, advice);
}

static long advise(uintptr_t start, size_t length, int advice)
{
	struct range r = pages_at(start, length);
	bool about_fork = advice == MADV_DONTFORK || advice == MADV_DOFORK || advice == ADVICE_WIPEONFORK ||
			  advice == ADVICE_KEEPONFORK;
	bool discards = advice == MADV_DONTNEED || advice == ADVICE_DONTNEED_LOCKED || advice == MADV_FREE ||
			advice == MADV_REMOVE;
	if (!length_of(r) || !(about_fork || (discards && any_marked(MARK_MOVED, r))))
		return kernel_call(SYS_madvise, start, length, advice, 0, 0, 0);
	int saved = errno;
	lock_connection();
	long result = advise_locked(r, advice);
	unlock_connection();
	errno = saved;
	return result;
}

static long remap(const long a[6])
{
	struct range old = pages_at(a[0], a[1]), target = pages_at(a[4], a[3] & MREMAP_FIXED ? a[2] : 0);
	if (!has_marks(old))
		return unmapping(target, SYS_mremap, a);
	int saved = errno;
	lock_connection();
	long result = remap_marked(old, page_up(a[2]), (int)a[3], a[4]);
	unlock_connection();
	errno = saved;
	return result;
}

static long set_break(const long a[6])
{
	uintptr_t end = page_up(a[0]), before = a[0] ? page_up(kernel_call(SYS_brk, 0, 0, 0, 0, 0, 0)) : 0;
	return unmapping((struct range){end, end < before ? before : end}, SYS_brk, a);
}

static long fork_directly(long number, const long a[6])
{
	before_pinned_fork();
	long child = kernel_call(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	(child ? after_pinned_fork_in_parent : after_pinned_fork_in_child)();
	return child;
}

static bool is_fork(long number, const long a[6])
{
#ifdef SYS_fork
	if (number == SYS_fork)
		return true;
#endif
	return number == SYS_clone && !(a[0] & (CLONE_VM | CLONE_FILES)) && !a[1];
}

static long dispatch(long number, const long a[6])
{
	switch (holds_connection_lock() ? -1 : number) {
	case -1: /* The shim's own calls mean what they say. */
		break;
	case SYS_munmap:
		return unmapping(pages_at(a[0], a[1]), number, a);
	case SYS_mmap:
		return unmapping(pages_at(a[0], a[3] & MAP_FIXED ? a[1] : 0), number, a);
	case SYS_madvise:
		return advise(a[0], a[1], a[2]);
	case SYS_mremap:
		return remap(a);
	case SYS_brk:
		return set_break(a);
	default:
		if (is_fork(number, a))
			return fork_directly(number, a);
	}
	return kernel_call(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

static long intercept(long number, long a, long b, long c, long d, long e, long f)
{
	return with_errno(dispatch(number, (long[6]){a, b, c, d, e, f}));
}

/* On both architectures, a variadic argument comes where a named one would. */
static long hooked_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	if (!hooked)
		hooked = true;
	return intercept(number, a, b, c, d, e, f);
}

static int hooked_munmap(long start, long length) { return intercept(SYS_munmap, start, length, 0, 0, 0, 0); }

static long hooked_mmap(long start, long length, int protection, int flags, int fd, long offset)
{
	return intercept(SYS_mmap, start, length, protection, flags, fd, offset);
}

static long hooked_mremap(long old, long old_length, long length, int flags, long place)
{
	return intercept(SYS_mremap, old, old_length, length, flags, flags & ~MREMAP_MAYMOVE ? place : 0, 0);
}

static int hooked_madvise(long start, long length, int advice)
{
	return intercept(SYS_madvise, start, length, advice, 0, 0, 0);
}

static int hooked_brk(void *end)
{
	*current_break = (void *)intercept(SYS_brk, (long)end, 0, 0, 0, 0, 0);
	return *current_break < end ? fail(ENOMEM) : 0;
}

void hook_memory_calls(void)
{
	int saved = errno;
	void *libc = find_glibc(&current_break);
	if (libc) {
		redirect(dlsym(libc, "munmap"), hooked_munmap, NULL);
		redirect(dlsym(libc, "mmap"), hooked_mmap, NULL);
		redirect(dlsym(libc, "mremap"), hooked_mremap, NULL);
		redirect(dlsym(libc, "madvise"), hooked_madvise, NULL);
		redirect(dlsym(libc, "brk"), hooked_brk, NULL);
		redirect(dlsym(libc, "syscall"), hooked_syscall, NULL);
	}
	while (dlerror())
		continue;
	errno = saved;
}
