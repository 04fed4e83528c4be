/* The first request of a connection, which gives the daemon its ways to this process's memory. */
#include "shim.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

/* The guard page, which internal/control/proto explains, or NULL. */
static uint64_t *guard;
/* A child that was made without fork's handlers has this variable, and no page. */
static pid_t guard_owner;

void forget_guard(void) { guard = NULL; }

static void *map_page(uintptr_t hint)
{
	const long protection = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
	return (void *)syscall(SYS_mmap, hint, 1L, protection, flags, -1L, 0L);
}

/* Returns NULL if the place is taken, as by a sanitizer's shadow memory. */
static uint64_t *map_guard(void)
{
	uintptr_t random;
	if (syscall(SYS_getrandom, &random, sizeof(random), 0) != sizeof(random))
		return NULL;
	/* Libraries are in the upper half of the address space, whatever size that has. */
	uintptr_t half = (uintptr_t)1 << (63 - __builtin_clzl((uintptr_t)&guard));
	uintptr_t place = (half + random % (half / 4)) & -(uintptr_t)GUARD_ALIGNMENT;
	uint64_t *page = map_page(place);
	if (page == MAP_FAILED)
		return NULL;
	if ((uintptr_t)page != place || syscall(SYS_madvise, page, 1L, MADV_DONTFORK) != 0) {
		syscall(SYS_munmap, page, 1L);
		return NULL;
	}
	*page = place;
	return page;
}

/* By way of its folder, because qemu-user makes up a file that is opened as /proc/self/maps. */
static int open_in(const char *folder, const char *name, int flags)
{
	int dir = raw_open(folder, O_PATH | O_DIRECTORY);
	if (dir < 0)
		return -1;
	int fd = syscall(SYS_openat, dir, name, flags | O_CLOEXEC, 0), error = errno;
	raw_close(dir);
	errno = error;
	return fd;
}

/* A thread's maps file stops working when the thread ends. The process's is empty if the main thread had ended. */
int open_maps(void)
{
	char first;
	int fd = open_in("/proc/self", "maps", O_RDONLY);
	if (fd >= 0 && syscall(SYS_pread64, fd, &first, 1L, 0L) == 1)
		return fd;
	if (fd >= 0)
		raw_close(fd);
	return open_in("/proc/thread-self", "maps", O_RDONLY);
}

/* The daemon can do without either file, but a shortage of descriptors is no reason to. */
static int add_file(struct message *m, int fd)
{
	if (fd >= 0)
		m->fds[m->fd_count++] = fd;
	return fd < 0 && (errno == EMFILE || errno == ENFILE) ? errno : 0;
}

int send_greeting(int socket)
{
	struct ucred daemon = {0};
	socklen_t size = sizeof(daemon);
	syscall(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &daemon, &size);
	allow_tracer(daemon.pid);
	pid_t self = syscall(SYS_getpid);
	if (!guard || guard_owner != self)
		guard = map_guard();
	guard_owner = self;
	struct message hello = {
		.request = {.op = OP_HELLO, .arg = PROTO_VERSION, .file = (uintptr_t)guard},
		.payload = settings()->token,
		.length = settings()->token_length,
	};
	int error = add_file(&hello, raw_open("/proc/thread-self/mem", O_RDWR));
	if (!error)
		error = add_file(&hello, open_maps());
	if (!error)
		error = send_message(socket, &hello);
	while (hello.fd_count)
		raw_close(hello.fds[--hello.fd_count]);
	return error;
}
