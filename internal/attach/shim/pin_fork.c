/*
 * A forked child starts out sharing its parent's pinned pages. It copies them first thing, and the forking thread
 * waits for that. The lock cannot be held throughout: fork takes malloc's locks, whose holders may need ours.
 */
#include "pin.h"

#include <fcntl.h>
#include <time.h>

/* How long a parent without a pipe waits, since it cannot tell that fork has failed or that the child has died. */
enum { NAP_NS = 1000 * 1000, MOST_NAPS = 10 * 1000 };

/* How the child says that it has its copy: on a pipe, or with a shared flag if the process is out of descriptors. */
static _Thread_local struct notice {
	int pipe[2];
	atomic_bool *flag;
} copied;

static void open_notice(void)
{
	if (syscall(SYS_pipe2, copied.pipe, O_CLOEXEC) == 0)
		return;
	long flag = kernel_call(SYS_mmap, 0, sizeof(*copied.flag), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (flag >= 0)
		copied.flag = (atomic_bool *)flag;
}

static void give_notice(void)
{
	if (copied.pipe[0] >= 0) {
		syscall(SYS_write, copied.pipe[1], "", 1L);
		raw_close(copied.pipe[0]);
		raw_close(copied.pipe[1]);
	} else if (copied.flag) {
		*copied.flag = true;
		kernel_call(SYS_munmap, (long)copied.flag, sizeof(*copied.flag), 0, 0, 0, 0);
	}
}

static void await_notice(void)
{
	if (copied.pipe[0] >= 0) {
		raw_close(copied.pipe[1]);
		for (char byte; syscall(SYS_read, copied.pipe[0], &byte, 1L) < 0 && errno == EINTR;)
			continue;
		raw_close(copied.pipe[0]);
	} else if (copied.flag) {
		for (int naps = 0; !*copied.flag && naps < MOST_NAPS; naps++)
			syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = NAP_NS}, NULL);
		kernel_call(SYS_munmap, (long)copied.flag, sizeof(*copied.flag), 0, 0, 0, 0);
	}
}

void before_pinned_fork(void)
{
	if (!pinning_wanted())
		return;
	int saved = errno;
	lock_connection();
	suspend_moves();
	copied = (struct notice){.pipe = {-1, -1}};
	if (any_pinned())
		open_notice();
	unlock_connection();
	errno = saved;
}

void after_pinned_fork_in_parent(void)
{
	if (!pinning_wanted())
		return;
	int saved = errno;
	await_notice();
	resume_moves();
	errno = saved;
}

static void copy_pinned(void)
{
	struct walk walk = {.rest = ALL_ADDRESSES};
	for (struct mapping m; any_pinned() && next_mapping(&walk, &m);)
		if (m.shared && of_current_pin_file(&m) && !move_back_to_anonymous(&m, false))
			syscall(SYS_mprotect, m.range.start, length_of(m.range), PROT_NONE); /* to spare the parent's */
}

/* The kernel wipes only anonymous memory. */
static void wipe_marked(void)
{
	for (struct range rest = ALL_ADDRESSES, run; next_marked(MARK_WIPEONFORK, &rest, &run);) {
		struct walk walk = {.rest = run};
		for (struct mapping m; next_mapping(&walk, &m);)
			if (of_pin_file(&m))
				replace_with_anonymous(&m);
	}
}

void after_pinned_fork_in_child(void)
{
	if (!pinning_wanted())
		return;
	int saved = errno;
	reset_connection_lock();
	forget_borrowers();
	lock_connection();
	/* These stay with the parent's address space. */
	release_fd(OWN_PAGEMAP);
	release_fd(OWN_BARRIER);
	/* So does the maps file, but it has to do where there is no /proc, as after chroot. */
	if (own_fd(OWN_MAPS) >= 0)
		reopen_maps();
	wipe_marked();
	copy_pinned();
	give_notice();
	clear_mark(MARK_DONTFORK, ALL_ADDRESSES);
	clear_mark(MARK_DISPLACED, ALL_ADDRESSES);
	release_fd(OWN_MAPS);
	leave_pin_file();
	unlock_connection();
	errno = saved;
}

void watch_pinned_forks(void)
{
	static atomic_bool watching;
	if (!atomic_exchange(&watching, true))
		at_fork(before_pinned_fork, after_pinned_fork_in_parent, after_pinned_fork_in_child);
}

/*
 * glibc's pthread_atfork. Other libraries' constructors call it before ours has run. A child runs the handlers
 * in the order of these calls, and one that came before ours would write to the parent's pages.
 */
EXPORT int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library)
{
	watch_pinned_forks();
	return NEXT(__register_atfork)(prepare, parent, child, library);
}

/* glibc's fork without handlers, which is what a signal handler may call. */
EXPORT pid_t _Fork(void)
{
	__typeof__(&_Fork) real = NEXT(_Fork);
	if (!real)
		return fail(ENOSYS);
	before_pinned_fork();
	pid_t child = real();
	(child ? after_pinned_fork_in_parent : after_pinned_fork_in_child)();
	return child;
}
