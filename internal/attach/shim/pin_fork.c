/*
 * A forked child starts out sharing its parent's pinned pages. It copies them first thing, and the forking thread
 * waits for that. The lock cannot be held throughout: fork takes malloc's locks, whose holders may need ours.
 */
#include "pin.h"

#include <fcntl.h>

/* The pipe on which the child says that it has its copy. A child that dies closes it. */
static _Thread_local int copied[2];

static void open_pipe(void)
{
	if (syscall(SYS_pipe2, copied, O_CLOEXEC) == 0)
		return;
	/* These are opened again when they are needed. */
	release_fd(OWN_PAGEMAP);
	release_fd(OWN_MAPS);
	syscall(SYS_pipe2, copied, O_CLOEXEC);
}

void before_pinned_fork(void)
{
	int saved = errno;
	lock_connection();
	suspend_moves();
	copied[0] = copied[1] = -1;
	if (any_pinned())
		open_pipe();
	unlock_connection();
	errno = saved;
}

void after_pinned_fork_in_parent(void)
{
	int saved = errno;
	if (copied[0] >= 0) {
		raw_close(copied[1]);
		for (char byte; syscall(SYS_read, copied[0], &byte, 1L) < 0 && errno == EINTR;)
			continue;
		raw_close(copied[0]);
	}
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
	if (copied[1] >= 0) {
		syscall(SYS_write, copied[1], "", 1L);
		raw_close(copied[0]);
		raw_close(copied[1]);
	}
	clear_mark(MARK_DONTFORK, ALL_ADDRESSES);
	clear_mark(MARK_DISPLACED, ALL_ADDRESSES);
	release_fd(OWN_MAPS);
	leave_pin_file();
	unlock_connection();
	errno = saved;
}
