/* The process's connection to the daemon, and the bell that comes with it. */
#include "shim.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

/* Changed only under the lock. The atomic fields are also read without it. */
static struct {
	_Atomic pid_t pid; /* of the process that connected; 0 if none has */
	atomic_int socket, wake;
	ino_t socket_inode;
	struct bell *_Atomic bell;
	atomic_bool lost;
} daemon_link = {.socket = -1, .wake = -1};

enum { UNLOCKED, LOCKED, CONTENDED };
static atomic_int turn;

/* The signal mask of the thread that holds the lock. */
static uint64_t saved_signals;

static void restore_signals(uint64_t mask) { syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask)); }

/*
 * A command is as indivisible as a system call: handlers, which may use verbs
 * too, run before or after it. ThreadSanitizer runs them late, from any libc
 * function that it intercepts, even memcpy; so the holder calls none,
 * except to complain.
 */
static void lock(void)
{
	const uint64_t all = UINT64_MAX;
	for (int taken = LOCKED;; taken = CONTENDED) {
		uint64_t before = 0;
		int seen = UNLOCKED;
		syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, &before, sizeof(all));
		if (atomic_compare_exchange_strong(&turn, &seen, taken) || atomic_exchange(&turn, CONTENDED) == UNLOCKED) {
			saved_signals = before;
			return;
		}
		restore_signals(before);
		syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, CONTENDED, NULL);
	}
}

static void unlock(void)
{
	uint64_t before = saved_signals;
	if (atomic_exchange(&turn, UNLOCKED) == CONTENDED)
		syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1);
	restore_signals(before);
}

union rights {
	struct cmsghdr header;
	struct {
		char before[CMSG_LEN(0)];
		int fds[2];
	};
};

static int send_message(int socket, const struct message *m)
{
	struct iovec parts[] = {{(void *)&m->request, sizeof(m->request)}, {(void *)m->payload, m->length}};
	struct msghdr header = {.msg_iov = parts, .msg_iovlen = 2};
	union rights rights = {.fds = {0}};
	if (m->fd_count) {
		size_t size = m->fd_count * sizeof(int);
		rights.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
		rights.fds[0] = m->fds[0];
		rights.fds[1] = m->fds[1];
		header.msg_control = &rights;
		header.msg_controllen = CMSG_SPACE(size);
	}
	while (syscall(SYS_sendmsg, socket, &header, MSG_NOSIGNAL) < 0)
		if (errno != EINTR)
			return errno == EPIPE || errno == ENOTCONN ? ECONNRESET : errno;
	return 0;
}

static void drop_fds(struct answer *a)
{
	while (a->fd_count)
		raw_close(a->fds[--a->fd_count]);
}

/* Leaves the reply's text, terminated, after its data. */
static int receive_answer(int socket, struct answer *a)
{
	struct iovec parts[] = {{&a->reply, sizeof(a->reply)}, {a->body, sizeof(a->body) - 1}};
	union rights rights = {.fds = {0}};
	struct msghdr header = {.msg_iov = parts, .msg_iovlen = 2, .msg_control = &rights, .msg_controllen = sizeof(rights)};
	long size;
	while ((size = syscall(SYS_recvmsg, socket, &header, MSG_CMSG_CLOEXEC)) < 0) {
		if (errno == EAGAIN) /* The daemon is stopped, and must not make us immune to Ctrl-C. */
			restore_signals(saved_signals);
		else if (errno != EINTR)
			return ECONNRESET;
	}
	if (header.msg_controllen >= CMSG_LEN(sizeof(int)) && rights.header.cmsg_type == SCM_RIGHTS) {
		a->fd_count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		a->fds[0] = rights.fds[0];
		a->fds[1] = rights.fds[1];
	}
	if ((size_t)size < sizeof(a->reply) || size - sizeof(a->reply) < a->reply.length)
		return ECONNRESET;
	a->body[size - sizeof(a->reply)] = '\0';
	return header.msg_flags & MSG_CTRUNC ? EMFILE : 0;
}

/* Returns an errno of the connection: ECONNRESET if it has ended. */
static int exchange(int socket, const struct message *m, struct answer *a)
{
	a->fd_count = 0;
	int error = send_message(socket, m);
	if (!error)
		error = receive_answer(socket, a);
	if (error || a->reply.error)
		drop_fds(a);
	return error;
}

/* Keeps our descriptors clear of the low numbers, which programs assign with dup2. */
static int move_high(int fd)
{
	struct rlimit limit = {0};
	syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
	long lowest = (limit.rlim_cur < 1024 ? (long)limit.rlim_cur : 1024) - 16;
	int moved = lowest > fd ? syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, lowest) : -1;
	if (moved < 0)
		return fd;
	raw_close(fd);
	return moved;
}

/* Names a path that is too long for sockaddr_un through a descriptor of the socket's file. */
static int connect_to(int socket, const char *path)
{
	struct sockaddr_un addr = {.sun_family = AF_UNIX};
	int file = -1, error;
	if (!join(addr.sun_path, sizeof(addr.sun_path), path, NULL)) {
		if ((file = raw_open(path, O_PATH)) < 0)
			return errno;
		char digits[12] = "", *number = digits + sizeof(digits) - 1;
		int rest = file;
		do
			*--number = '0' + rest % 10;
		while (rest /= 10);
		join(addr.sun_path, sizeof(addr.sun_path), "/proc/self/fd/", number, NULL);
	}
	do
		error = syscall(SYS_connect, socket, &addr, sizeof(addr)) ? errno : 0;
	while (error == EINTR);
	if (file >= 0)
		raw_close(file);
	return error;
}

static int greet(int socket, struct answer *a)
{
	struct ucred daemon = {0};
	socklen_t size = sizeof(daemon);
	syscall(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &daemon, &size);
	allow_tracer(daemon.pid);
	const struct timeval patience = {.tv_sec = 1};
	syscall(SYS_setsockopt, socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));

	struct message hello = {
		.request = {.op = OP_HELLO, .arg = PROTO_VERSION},
		.payload = settings()->token,
		.length = settings()->token_length,
		.fds = {raw_open("/proc/self/mem", O_RDWR), raw_open("/proc/self/maps", O_RDONLY)},
	};
	if (hello.fds[0] >= 0 && hello.fds[1] >= 0)
		hello.fd_count = 2;
	int error = exchange(socket, &hello, a);
	for (int i = 0; i < 2; i++)
		if (hello.fds[i] >= 0)
			raw_close(hello.fds[i]);
	return error;
}

static int adopt_bell(struct answer *a)
{
	void *bell = MAP_FAILED;
	errno = EPROTO;
	if (a->fd_count == 2)
		bell = (void *)syscall(SYS_mmap, NULL, sizeof(struct bell), (long)(PROT_READ | PROT_WRITE), (long)MAP_SHARED,
				       (long)a->fds[0], 0L);
	int error = bell == MAP_FAILED ? errno : 0;
	if (!error) {
		syscall(SYS_madvise, bell, sizeof(struct bell), MADV_DONTFORK);
		daemon_link.wake = move_high(a->fds[--a->fd_count]);
		daemon_link.bell = bell;
	}
	drop_fds(a);
	return error;
}

static int dial(struct answer *a)
{
	int socket = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (socket < 0)
		return errno;
	const char *why = NULL;
	int error = connect_to(socket, settings()->socket);
	if (!error)
		error = greet(socket, a);
	if (!error && (error = a->reply.error))
		why = a->body + a->reply.length;
	if (!error)
		error = adopt_bell(a);
	if (error) {
		static bool complained;
		if (!complained)
			complain("cannot use the daemon at ", settings()->socket, ": ", why ? why : strerror(error), NULL);
		complained = true;
		raw_close(socket);
		return error;
	}
	struct stat st = {0};
	raw_fstat(socket, &st);
	daemon_link.socket_inode = st.st_ino;
	daemon_link.socket = move_high(socket);
	daemon_link.lost = false;
	daemon_link.pid = getpid();
	return 0;
}

/* The program may have closed the socket with close_range, and reused its number. */
static bool socket_intact(void)
{
	struct stat st;
	return raw_fstat(daemon_link.socket, &st) == 0 && S_ISSOCK(st.st_mode) && st.st_ino == daemon_link.socket_inode;
}

/* The bell stays mapped, since another thread may be ringing it. */
static void hang_up(void)
{
	daemon_link.bell = NULL;
	forget_nodes();
	if (socket_intact()) {
		raw_close(daemon_link.socket);
		raw_close(daemon_link.wake);
	}
	daemon_link.socket = daemon_link.wake = -1;
	daemon_link.pid = 0;
}

/* The descriptors stay open for the same reason, until a device is next opened. */
static void note_loss(void)
{
	daemon_link.bell = NULL;
	/* In a run, "rxed run" says so. */
	if (!atomic_exchange(&daemon_link.lost, true) && !settings()->token[0])
		complain("the daemon at ", settings()->socket, " has gone, and its devices with it", NULL);
}

static int call_locked(const struct message *m, struct answer *a)
{
	bool opening = m->request.op == OP_OPEN;
	if (daemon_link.pid && (!connected() || !socket_intact() || (opening && daemon_gone())))
		hang_up();
	if (daemon_link.lost && !opening)
		return EIO;
	int error = daemon_link.pid ? 0 : dial(a);
	if (!error)
		error = exchange(daemon_link.socket, m, a);
	if (error == ECONNRESET) {
		note_loss();
		return EIO; /* as from a device that was removed */
	}
	return error ? error : (int)a->reply.error;
}

int call_daemon(const struct message *m, struct answer *a)
{
	int saved = errno;
	lock();
	int error = call_locked(m, a);
	unlock();
	errno = saved;
	return error;
}

/* A vfork child shares these variables, but the connection is not its own. */
bool connected(void) { return daemon_link.pid && daemon_link.pid == getpid(); }

bool connection_owns(int fd) { return (fd == daemon_link.socket || fd == daemon_link.wake) && socket_intact(); }

bool daemon_gone(void)
{
	struct pollfd socket = {.fd = daemon_link.socket};
	struct timespec no_wait = {0};
	if (syscall(SYS_ppoll, &socket, 1L, &no_wait, NULL, 0L) == 1 && (socket.revents & POLLHUP) && socket_intact())
		note_loss();
	return daemon_link.lost;
}

enum bell_state bell_state(uint32_t qp)
{
	struct bell *bell = daemon_link.bell;
	return bell && qp < MAX_QPS ? bell->states[qp] : BELL_SLOW;
}

void ring_bell(uint32_t qp)
{
	struct bell *bell = daemon_link.bell;
	if (!bell || qp >= MAX_QPS)
		return;
	bell->rung[qp / 64] |= UINT64_C(1) << qp % 64;
	bell->groups[qp / 4096] |= UINT64_C(1) << qp / 64 % 64;
	bell->summary |= UINT64_C(1) << qp / 4096;
	if (!bell->watched && !atomic_exchange(&bell->watched, 1)) {
		const uint64_t one = 1;
		syscall(SYS_write, daemon_link.wake, &one, sizeof(one));
	}
}

/* The daemon learns that a process has run exec from its socket closing, so a child must not keep it. */
static void after_fork_in_child(void)
{
	int saved = errno;
	turn = UNLOCKED;
	if (daemon_link.pid)
		hang_up();
	errno = saved;
}

/* What pthread_atfork calls; that itself is not in the shared libc. */
extern int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library);

__attribute__((constructor)) static void watch_forks(void) { __register_atfork(NULL, NULL, after_fork_in_child, NULL); }
