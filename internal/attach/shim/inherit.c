/*
 * Contexts that a forked child has from its parent. librdmacm keeps its contexts
 * for ever, so a child cannot open them again. At its first command on one, the
 * child gets a context of its own behind the same descriptors and mappings.
 */
#include "pin.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "verbs_abi.h"

enum ownership { UNKNOWN, OURS, PARENTS, BEING_REPLACED };

/* By the number of the command descriptor. An entry holds while that descriptor is still the same file. */
static struct opened {
	_Atomic enum ownership ownership;
	struct verbs_public_context *context;
	uint64_t file;
} opened[MAX_NODE_FD];
static _Atomic int highest_fd = -1;

static struct handle_counts parents_handles;

void note_context(struct verbs_public_context *context)
{
	int fd = context->cmd_fd;
	if (fd < 0 || fd >= MAX_NODE_FD)
		return;
	opened[fd].context = context;
	opened[fd].file = file_of(fd);
	opened[fd].ownership = OURS;
	for (int highest = highest_fd; highest < fd && !atomic_compare_exchange_weak(&highest_fd, &highest, fd);)
		continue;
}

void disown_contexts(const struct handle_counts *handles)
{
	for (int fd = 0; fd <= highest_fd; fd++)
		if (opened[fd].ownership != UNKNOWN)
			opened[fd].ownership = PARENTS;
	/* A parent may itself have contexts that it has not yet taken over. */
	for (size_t kind = 0; handles && kind < HANDLE_KINDS; kind++)
		if (handles->counts[kind] > parents_handles.counts[kind])
			parents_handles.counts[kind] = handles->counts[kind];
}

/* A new node holds just the pages that a provider maps when it opens the device, such as its doorbells. */
static void remap_device_pages(int old_node, int new_node)
{
	struct stat old, new;
	if (raw_fstat(old_node, &old) != 0 || raw_fstat(new_node, &new) != 0 || new.st_size == 0)
		return;
	lock_connection();
	/* Only --pin keeps the maps file open, and sees to it at a fork. */
	bool pinning = own_fd(OWN_MAPS) >= 0;
	struct walk walk = {.rest = {0, UINTPTR_MAX}};
	for (struct mapping m; next_mapping(&walk, &m);) {
		size_t length = m.range.end - m.range.start;
		bool of_old = m.inode == old.st_ino && makedev(m.major, m.minor) == old.st_dev;
		if (of_old && m.offset + length <= (uint64_t)new.st_size)
			syscall(SYS_mmap, m.range.start, length, (long)m.protection, (long)(MAP_SHARED | MAP_FIXED),
				(long)new_node, m.offset);
	}
	if (!pinning)
		release_fd(OWN_MAPS);
	unlock_connection();
}

/* Puts a file under a descriptor's number, with that descriptor's flags. */
static void replace_fd(int fd, int with)
{
	long status = syscall(SYS_fcntl, fd, F_GETFL), flags = syscall(SYS_fcntl, fd, F_GETFD);
	if (status >= 0) {
		syscall(SYS_fcntl, with, F_SETFL, status & O_NONBLOCK);
		syscall(SYS_dup3, with, fd, flags & FD_CLOEXEC ? O_CLOEXEC : 0);
	}
	raw_close(with);
}

static int replace_context(struct opened *o)
{
	struct inheritance request = {.handles = parents_handles};
	join(request.device, sizeof(request.device), o->context->device->name, NULL);
	struct answer a;
	int error = call_daemon(&(struct message){.request.op = OP_INHERIT, .payload = &request, .length = sizeof(request)}, &a);
	if (error)
		return error;
	if (a.fd_count != 2) {
		close_passed_fds(&a);
		return EPROTO;
	}
	start_pinning();
	remap_device_pages(o->context->cmd_fd, a.fds[0]);
	replace_fd(o->context->async_fd, a.fds[1]);
	replace_fd(o->context->cmd_fd, a.fds[0]);
	note_node(o->context->cmd_fd);
	o->file = file_of(o->context->cmd_fd);
	return 0;
}

int take_over_context(int fd, uint64_t *file)
{
	if (fd >= MAX_NODE_FD || opened[fd].ownership == UNKNOWN)
		return 0;
	struct opened *o = &opened[fd];
	while (o->ownership != OURS) {
		enum ownership before = PARENTS;
		if (!atomic_compare_exchange_strong(&o->ownership, &before, BEING_REPLACED)) {
			sched_yield();
			continue;
		}
		int error = o->file == file_of(fd) ? replace_context(o) : 0;
		o->ownership = error ? PARENTS : OURS;
		if (error)
			return error;
	}
	/* Another thread may have replaced it since the caller looked. */
	if (*file != o->file)
		*file = file_of(fd);
	return 0;
}
