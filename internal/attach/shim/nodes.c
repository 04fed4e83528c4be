/*
 * Descriptors that stand for /dev/infiniband nodes. They are known by their
 * mode bits, not by a table, so dup and fork need no hook.
 */
#include "shim.h"

#include <fcntl.h>
#include <stdarg.h>

#include "verbs_abi.h"

/* Marks descriptors on which a doorbell may skip all system calls. Only a speed-up. */
static atomic_bool opened_here[MAX_NODE_FD];

static bool in_table(int fd) { return (size_t)fd < sizeof(opened_here) / sizeof(*opened_here); }

void note_node(int fd)
{
	if (in_table(fd))
		opened_here[fd] = true;
}

void forget_nodes(unsigned first, unsigned last)
{
	for (unsigned fd = first; fd <= last && in_table(fd); fd++)
		atomic_store_explicit(&opened_here[fd], false, memory_order_relaxed);
}

static bool marked(int fd, mode_t mode)
{
	mode_t permissions = mode & 07777;
	if (permissions == MARKER_MODE || permissions == MARKER_MODE_NOEXEC)
		return S_ISREG(mode) || S_ISFIFO(mode);
	return S_ISFIFO(mode) && connected() && syscall(SYS_fcntl, fd, F_GETSIG) == MARKER_SIGNAL;
}

bool is_node(int fd, mode_t mode) { return marked(fd, mode) && attached(); }

uint64_t file_of(int fd)
{
	int saved = errno;
	struct stat st;
	bool found = raw_fstat(fd, &st) == 0 && is_node(fd, st.st_mode);
	errno = saved;
	return found ? st.st_ino : 0;
}

/* Returns the length of the name of the device behind uverbsN, or -1. */
static long device_name(const char *node, char *name, size_t size)
{
	char path[PATH_MAX];
	if (!join(path, sizeof(path), settings()->sysfs, "/sys/class/infiniband_verbs/", node, "/ibdev", NULL))
		return fail(ENAMETOOLONG);
	int fd = raw_open(path, O_RDONLY);
	if (fd < 0)
		return -1;
	long length = syscall(SYS_read, fd, name, size);
	raw_close(fd);
	return length > 1 ? length - 1 : fail(ENODEV); /* without the newline */
}

int open_node(const char *node, int flags)
{
	char name[128] = NODE_CM;
	bool cm = strcmp(node, NODE_CM) == 0;
	long length = cm ? (long)strlen(name) : device_name(node, name, sizeof(name));
	if (length < 0 && errno == EMFILE)
		report_limit(EMFILE);
	if (length < 0)
		return -1;
	struct answer a;
	int error = call_daemon(&(struct message){.request.op = OP_OPEN, .payload = name, .length = length}, &a);
	if (error || a.fd_count != 1)
		return fail(error ? error : EPROTO);
	start_pinning();
	int fd = a.fds[0];
	if (!(flags & O_CLOEXEC))
		syscall(SYS_fcntl, fd, F_SETFD, 0L);
	syscall(SYS_fcntl, fd, F_SETFL, (long)(flags & O_NONBLOCK));
	if (cm)
		forget_nodes(fd, fd);
	else
		note_node(fd);
	return fd;
}

static int deliver(struct answer *a)
{
	if (a->fd_count) {
		if (a->reply.arg < 0 || a->reply.arg + sizeof(int) > a->reply.length) {
			raw_close(a->fds[0]);
			return EPROTO;
		}
		memcpy(a->body + a->reply.arg, &a->fds[0], sizeof(int));
	}
	if (a->reply.length && !a->reply.addr)
		return EFAULT;
	if (a->reply.length)
		memcpy((void *)(uintptr_t)a->reply.addr, a->body, a->reply.length);
	return 0;
}

/* Kept out of line, so that other writes do not pay for its stack. Returns an errno. */
__attribute__((noinline)) static int forward(int fd, uint64_t *file, enum op op, const void *data, size_t length)
{
	if (length > MAX_MESSAGE - sizeof(struct request))
		return EINVAL;
	int refusal = take_over_context(fd, file);
	if (refusal)
		return refusal;
	struct message m = {.request = {.op = op, .file = *file}, .payload = data, .length = length};
	struct answer a;
	for (char byte;;) {
		int error = call_daemon(&m, &a);
		if (error)
			return error;
		switch (a.reply.action) {
		case ACTION_DONE:
			if (last_pin())
				watch_pages();
			return deliver(&a);
		case ACTION_SEND_FD:
			m.fds[0] = a.reply.arg;
			m.fd_count = 1;
			break;
		case ACTION_WAIT:
			/* libc's read, so that O_NONBLOCK, signals and cancellation act as on the kernel's node. */
			switch (read(fd, &byte, 1)) {
			case -1:
				return errno;
			case 0:
				return EIO;
			}
			break;
		default:
			return EPROTO;
		}
	}
}

static bool rang_doorbell(int fd, const void *data, size_t length)
{
	const struct rxe_doorbell *d = data;
	if (length != sizeof(*d) || !in_table(fd) || !opened_here[fd] || !d)
		return false;
	if (d->command != COMMAND_POST_SEND || d->in_words != sizeof(*d) / 4 || d->wr_count || d->sge_count ||
	    bell_state(d->qp_handle) == BELL_SLOW)
		return false;
	ring_bell(d->qp_handle);
	return true;
}

static uint32_t command_of(const void *data, size_t length)
{
	uint32_t command = 0;
	if (length >= sizeof(command) && data)
		memcpy(&command, data, sizeof(command));
	return command;
}

static bool waits_for_event(int fd, const void *data, size_t length)
{
	return command_of(data, length) == COMMAND_GET_CM_EVENT && !(syscall(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK);
}

/*
 * A provider that cannot map a ring destroys its queue at once, with errno still
 * set. That is the only sign, short of a hook on mmap, which allocators and
 * middleware hook too.
 */
static bool destroys_queue(const void *data, size_t length)
{
	uint32_t command = command_of(data, length);
	return command == COMMAND_DESTROY_CQ || command == COMMAND_DESTROY_QP || command == COMMAND_DESTROY_SRQ;
}

/* What errno was before the ioctl that libibverbs is about to repeat as a write. */
static _Thread_local int errno_before_fallback;

/* The real write goes first: it cannot succeed on a node, and so all other writes cost nothing more. */
EXPORT ssize_t write(int fd, const void *data, size_t length)
{
	if (rang_doorbell(fd, data, length))
		return length;
	int saved = errno;
	ssize_t written = NEXT(write)(fd, data, length);
	if (written >= 0 || errno == EAGAIN || errno == EINTR)
		return written;
	uint64_t file = file_of(fd);
	if (!file)
		return -1;
	/* On Linux that ioctl succeeds, and a provider that is cleaning up keeps the errno of its first failure. */
	if (saved == EPROTONOSUPPORT)
		saved = errno_before_fallback;
	if (saved == ENOMEM && destroys_queue(data, length))
		report_limit(ENOMEM);
	bool waits = waits_for_event(fd, data, length);
	int error = forward(fd, &file, OP_WRITE, data, length);
	/* The kernel keeps a file open for a call under way, so closing a channel does not end another thread's wait. */
	if ((error == EBADF || error == EIO) && waits && file_of(fd) != file)
		return pause();
	errno = error ? error : saved;
	return error ? -1 : (ssize_t)length;
}

/* Kept out of line for the sake of its stack. Returns an errno. */
__attribute__((noinline)) static int forward_ioctl(int fd, uint64_t file, const uint16_t *argument)
{
	if (!argument)
		return EFAULT;
	struct {
		uint64_t address;
		char copy[MAX_IOCTL];
	} payload;
	uint16_t length = *argument;
	if (length > MAX_IOCTL)
		return EINVAL;
	payload.address = (uintptr_t)argument;
	memcpy(payload.copy, argument, length);
	return forward(fd, &file, OP_IOCTL, &payload, sizeof(payload.address) + length);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	va_list list;
	va_start(list, request);
	void *argument = va_arg(list, void *);
	va_end(list);
	/* The kernel takes only 32 bits, and musl passes an int. */
	uint64_t file = (uint32_t)request == VERBS_IOCTL ? file_of(fd) : 0;
	if (!file)
		return NEXT(ioctl)(fd, request, argument);
	int error = forward_ioctl(fd, file, argument);
	if (error == EPROTONOSUPPORT && errno != error)
		errno_before_fallback = errno;
	return error ? fail(error) : 0;
}

__attribute__((noinline)) static void report_closed(uint64_t file)
{
	struct answer a;
	call_daemon(&(struct message){.request = {.op = OP_CLOSED, .file = file}}, &a);
}

/* As on the kernel, what a node held is free again by the time that its last close returns. */
EXPORT int close(int fd)
{
	if (!connected())
		return NEXT(close)(fd);
	if (is_own_fd(fd))
		return fail(EBADF);
	uint64_t file = file_of(fd);
	if (file && errno == ENOMEM) /* as after a doorbell page could not be mapped */
		report_limit(ENOMEM);
	forget_nodes(fd, fd);
	int result = NEXT(close)(fd);
	if (file)
		report_closed(file);
	return result;
}

/* libibverbs and librdmacm insist that what they opened is a character device. */
#define HOOK_FSTAT(name, parameters, arguments)                           \
	EXPORT int name parameters                                        \
	{                                                                 \
		int result = NEXT(name) arguments;                        \
		if (result == 0 && is_node(fd, st->st_mode))              \
			st->st_mode = S_IFCHR | 0666;                     \
		return result;                                            \
	}

HOOK_FSTAT(fstat, (int fd, struct stat *st), (fd, st))
#ifdef __GLIBC__
HOOK_FSTAT(fstat64, (int fd, struct stat64 *st), (fd, st))
/* Programs built for glibc before 2.33 call these instead. */
HOOK_FSTAT(__fxstat, (int version, int fd, struct stat *st), (version, fd, st))
HOOK_FSTAT(__fxstat64, (int version, int fd, struct stat64 *st), (version, fd, st))
#endif
