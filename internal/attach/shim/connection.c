/* The process's connection to the daemon, and the shared page that comes with it. */
#include "shim.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

/* Changed under the lock, but for a loss, and read without it. */
static struct {
	_Atomic pid_t pid; /* of the process that connected; 0 if none has */
	/* Never unmapped, since another thread may be ringing the bell in it. */
	struct shared *_Atomic shared;
	atomic_bool lost;
} connection;

/*
 * While the daemon is stopped, a caller gives up the lock now and then, so that
 * its signals are handled. A handler may then send a command too, or never
 * return. So whoever next holds the lock receives the late reply, into one of these.
 */
static struct late_reply {
	atomic_bool used;
	int error;
	struct answer answer;
} late_replies[4], *awaited;

static void let_signals_in(void)
{
	unlock_connection();
	lock_connection();
}

static int receive(struct answer *a)
{
	int socket = own_fd(OWN_SOCKET);
	a->fd_count = 0;
	return socket < 0 ? ECONNRESET : receive_answer(socket, a);
}

static void await_late_reply(void)
{
	awaited->error = receive(&awaited->answer);
	if (awaited->error == EAGAIN)
		let_signals_in();
	else
		awaited = NULL;
}

static struct late_reply *claim_late_reply(void)
{
	for (size_t i = 0; i < sizeof(late_replies) / sizeof(*late_replies); i++)
		if (!atomic_exchange(&late_replies[i].used, true))
			return &late_replies[i];
	return NULL;
}

/* Leaves the reply in a, or else in *late. */
static int exchange(int socket, const struct message *m, struct answer *a, struct late_reply **late)
{
	int error = send_message(socket, m);
	if (error)
		return error;
	error = receive_answer(socket, a);
	while (error == EAGAIN && !(*late = claim_late_reply()))
		error = receive(a);
	if (error != EAGAIN)
		return error;
	for (awaited = *late; awaited == *late;)
		await_late_reply();
	return (*late)->error;
}

/* Takes over the socket, and the descriptors of the greeting's reply. */
static int establish(int socket, struct answer *a)
{
	const long protection = PROT_READ | PROT_WRITE, flags = MAP_SHARED;
	void *shared = MAP_FAILED;
	errno = EPROTO;
	if (a->fd_count == 2)
		shared = (void *)syscall(SYS_mmap, NULL, sizeof(struct shared), protection, flags, (long)a->fds[0], 0L);
	int error = shared == MAP_FAILED ? errno : adopt_fd(OWN_WAKE, a->fds[--a->fd_count]);
	close_passed_fds(a);
	if (error)
		raw_close(socket);
	else
		error = adopt_fd(OWN_SOCKET, socket);
	if (error) {
		release_fd(OWN_WAKE);
		return error;
	}
	connection.shared = shared;
	connection.lost = false;
	connection.pid = syscall(SYS_getpid);
	return 0;
}

/* Returns 0 without connecting if another caller has meanwhile. A refusal is left in a. */
static int dial(struct answer *a)
{
	int socket = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct stat ours, now;
	if (socket < 0 || raw_fstat(socket, &ours) != 0)
		return errno;
	int error = connect_to(socket, settings()->socket);
	if (!error)
		error = send_greeting(socket);
	if (!error)
		error = receive_answer(socket, a);
	while (error == EAGAIN) {
		let_signals_in();
		/* A handler may have closed the socket. */
		if (raw_fstat(socket, &now) != 0 || now.st_dev != ours.st_dev || now.st_ino != ours.st_ino)
			return EBADF;
		if (connection.pid) {
			raw_close(socket);
			return 0;
		}
		error = receive_answer(socket, a);
	}
	if (!error && !a->reply.error)
		return establish(socket, a);
	raw_close(socket);
	return error ? error : (int)a->reply.error;
}

static void explain_failed_dial(int error, const struct answer *a)
{
	static atomic_bool explained;
	const char *why = strerror(error);
	if (a->reply.error)
		why = a->body + a->reply.length;
	else if (error == EMFILE)
		why = "this process has reached its limit on open files; raise it with ulimit -n";
	else if (error == ENOMEM)
		why = "this process cannot map memory; raise its ulimit -v, or the sysctl vm.max_map_count";
	if (!atomic_exchange(&explained, true))
		complain("cannot use the daemon at ", settings()->socket, ": ", why, NULL);
}

static void hang_up(void)
{
	connection.shared = NULL;
	connection.pid = 0;
	forget_nodes(0, UINT_MAX);
	release_fd(OWN_SOCKET);
	release_fd(OWN_WAKE);
}

/* Works without the lock, so it closes nothing. The next open of a device does. */
static void note_loss(void)
{
	connection.shared = NULL;
	if (atomic_exchange(&connection.lost, true))
		return;
	int socket = borrow_fd(OWN_SOCKET);
	if (socket >= 0)
		syscall(SYS_shutdown, socket, SHUT_RDWR);
	return_fd();
	if (socket < 0 || own_fd(OWN_WAKE) < 0)
		complain("this program has closed or replaced rxed's own descriptors, and so lost its open devices; "
			 "use libc's close, closefrom, close_range and dup2, which spare them", NULL);
	else if (!settings()->token[0]) /* In a run, "rxed run" says so. */
		complain("the daemon at ", settings()->socket, " has gone, and its devices with it", NULL);
}

static bool hung_up(int socket)
{
	struct pollfd watched = {.fd = socket};
	struct timespec no_wait = {0};
	return socket < 0 || (syscall(SYS_ppoll, &watched, 1L, &no_wait, NULL, 0L) == 1 && watched.revents & POLLHUP);
}

static void check_connection(void)
{
	if (!connection.shared)
		return;
	bool gone = hung_up(borrow_fd(OWN_SOCKET));
	return_fd();
	if (gone && connection.shared && connected())
		note_loss();
}

/* Makes the connection ready for a request. Only opening a device replaces one that was lost. */
static int prepare(bool opening, struct answer *a)
{
	for (;;) {
		while (awaited)
			await_late_reply();
		if (connection.pid && (!connected() || (opening && (connection.lost || hung_up(own_fd(OWN_SOCKET))))))
			hang_up();
		if (connection.pid || (connection.lost && !opening))
			return 0;
		int error = dial(a);
		if (error)
			return error;
		opening = false;
	}
}

static int call(const struct message *m, struct answer *a, bool *out_of_fds)
{
	struct late_reply *late = NULL;
	a->reply.error = 0;
	lock_connection();
	int error = prepare(m->request.op == OP_OPEN, a);
	if (error) {
		unlock_connection();
		explain_failed_dial(error, a);
		return error;
	}
	carry_out_moves();
	int socket = connection.lost ? -1 : own_fd(OWN_SOCKET);
	error = socket < 0 ? ECONNRESET : exchange(socket, m, a, &late);
	unlock_connection();
	if (late) {
		*a = late->answer;
		late->used = false;
	}
	*out_of_fds = error == EMFILE;
	if (error != ECONNRESET)
		return error ? error : (int)a->reply.error;
	check_connection();
	return EIO; /* as from a device that was removed */
}

/* Kept out of line, so that only a strict process pays for its stack. */
__attribute__((noinline)) static int call_with_stack(struct message m, struct answer *a, bool *out_of_fds)
{
	char stack[MAX_STACK];
	size_t length = capture_stack(stack, m.request.op == OP_PAGES_LOST);
	if (sizeof(m.request) + m.length + length <= MAX_MESSAGE) {
		m.stack = stack;
		m.stack_length = length;
	}
	return call(&m, a, out_of_fds);
}

/* Kept out of line, so that only a process that pins pays for its stack. */
__attribute__((noinline)) void finish_moves(void)
{
	/* Stops short of the moves of other threads' requests, which may never end. */
	struct moves *list = listed_moves();
	for (bool more = true, out_of_fds; list && more && moves_waiting() && connected();) {
		struct answer a;
		more = list->more;
		more &= call(&(struct message){.request.op = OP_MOVED}, &a, &out_of_fds) == 0;
	}
}

int call_daemon(const struct message *m, struct answer *a)
{
	int saved = errno;
	bool out_of_fds = false;
	int error = strict() && !m->stack ? call_with_stack(*m, a, &out_of_fds) : call(m, a, &out_of_fds);
	if (out_of_fds)
		report_limit(EMFILE);
	if (moves_waiting())
		finish_moves();
	errno = saved;
	return error;
}

__attribute__((noinline)) void report_limit(int error)
{
	int saved = errno;
	const uint64_t limit = soft_limit(error == EMFILE ? RLIMIT_NOFILE : RLIMIT_AS);
	struct message m = {.request = {.op = OP_CLIENT_LIMIT, .arg = error}, .payload = &limit, .length = sizeof(limit)};
	struct answer a;
	call_daemon(&m, &a);
	errno = saved;
}

/* A vfork child shares these variables, but the connection is not its own. */
bool connected(void) { return connection.pid && connection.pid == syscall(SYS_getpid); }

bool strict(void)
{
	struct shared *shared = connection.shared;
	return shared && shared->strict;
}

bool daemon_gone(void)
{
	int saved = errno;
	check_connection();
	errno = saved;
	return connection.lost;
}

enum bell_state bell_state(uint32_t qp)
{
	struct shared *shared = connection.shared;
	return shared && qp < MAX_QPS ? shared->bell.states[qp] : BELL_SLOW;
}

void set_bell_state(uint32_t handle, enum bell_state state)
{
	struct shared *shared = connection.shared;
	if (shared && handle < MAX_QPS)
		atomic_store_explicit(&shared->bell.states[handle], state, memory_order_release);
}

static void wake_daemon(void)
{
	const uint64_t one = 1;
	int saved = errno, wake = borrow_fd(OWN_WAKE);
	if (wake >= 0)
		syscall(SYS_write, wake, &one, sizeof(one));
	return_fd();
	if (wake < 0 && connected())
		note_loss();
	errno = saved;
}

static _Thread_local uint32_t last_rung = MAX_QPS;

bool backlogged(void) { return bell_state(last_rung) == BELL_BACKLOGGED; }

void ring_bell(uint32_t qp)
{
	last_rung = qp;
	struct shared *shared = connection.shared;
	if (!shared || qp >= MAX_QPS)
		return;
	struct bell *bell = &shared->bell;
	bell->rung[qp / 64] |= UINT64_C(1) << qp % 64;
	bell->groups[qp / 4096] |= UINT64_C(1) << qp / 64 % 64;
	bell->summary |= UINT64_C(1) << qp / 4096;
	if (!bell->watched && !atomic_exchange(&bell->watched, 1))
		wake_daemon();
}

bool ring_arms(void)
{
	struct shared *shared = connection.shared;
	return shared && shared->bell.ring_arms;
}

bool is_publishing(uint32_t place)
{
	struct shared *shared = connection.shared;
	return shared && shared->bell.publishing == place;
}

uint32_t event_epoch(void)
{
	struct shared *shared = connection.shared;
	return shared ? shared->event_epoch : 0;
}

uint64_t last_pin(void)
{
	struct shared *shared = connection.shared;
	return shared ? shared->last_pin : 0;
}

struct moves *listed_moves(void)
{
	struct shared *shared = connection.shared;
	return shared ? &shared->moves : NULL;
}

/* The daemon learns that a process has run exec from its socket closing, so a child must not keep it. */
static void after_fork_in_child(void)
{
	int saved = errno;
	reset_connection_lock();
	forget_borrowers();
	forget_guard();
	if (awaited)
		awaited->error = ECONNRESET;
	awaited = NULL;
	disown_contexts(connection.shared ? &connection.shared->handles : NULL);
	if (connection.pid)
		hang_up();
	errno = saved;
}

__attribute__((constructor)) static void watch_forks(void) { at_fork(NULL, NULL, after_fork_in_child); }
