/*
 * The library that "rxed run" preloads. It redirects the RDMA parts of /sys and
 * /dev, and carries commands, doorbells and RDMA netlink to the daemon. It also
 * wraps a few of libibverbs' functions (verbs.c).
 *
 * It is loaded into every process of a run, so it starts no thread, and opens and
 * maps nothing until a device is touched, except under --pin. It is linked without libc,
 * which leaves its references unversioned: one build serves older glibcs and musl too.
 */
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
/* These would rename or inline the functions that we define. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto.h"

#define EXPORT __attribute__((visibility("default")))

/* NULL under musl, which has no symbol versions. */
extern void *dlvsym(void *library, const char *name, const char *version) __attribute__((weak));

/* process.c: what the process inherited. */

struct settings {
	char socket[PATH_MAX], sysfs[PATH_MAX], token[128];
	size_t token_length;
};

const struct settings *settings(void);
/* Without a daemon in the environment, every hook passes its call on. */
static inline bool attached(void) { return settings()->socket[0] && settings()->sysfs[0]; }
/* Prints the strings, up to a NULL, as one line of the standard error that the process started with. */
void complain(const char *first, ...) __attribute__((sentinel));
/* Lets the daemon reach our memory under Yama. */
void allow_tracer(pid_t daemon);
/* pthread_atfork, which glibc's shared library lacks. Any handler may be NULL. */
void at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void));
/* Returns the soft limit on a resource, such as RLIMIT_NOFILE. */
uint64_t soft_limit(int resource);

/*
 * The function that a hook hides. All are looked up at the start, since a signal handler may not call dlsym.
 * They form an array, so the alignment leaves the compiler no reason to pad them.
 */
struct __attribute__((aligned(32))) hidden_function {
	void *_Atomic address;
	const char *name;
	/* NULL, or the version to prefer. */
	const char *version;
};

void *find_next(struct hidden_function *function);
#define NEXT(name) NEXT_VERSION(name, NULL)
#define NEXT_VERSION(name, version)                                                               \
	({                                                                                        \
		static struct hidden_function next __attribute__((section("hidden_functions"))) = \
			{NULL, #name, version};                                                   \
		(__typeof__(&name))find_next(&next);                                              \
	})

/* The shim's own I/O passes by all hooks, sanitizers and cancellation points. */
static inline void raw_close(int fd) { syscall(SYS_close, fd); }
static inline int raw_fstat(int fd, struct stat *st) { return syscall(SYS_fstat, fd, st); }
int raw_open(const char *path, int flags);
enum { FD_PATH_SIZE = 40 };
/* Returns out, which it has filled with the descriptor's path in /proc. */
const char *fd_path(int fd, char out[FD_PATH_SIZE]);
/* Joins the strings, up to a NULL. Returns false if they had to be cut short. */
bool join(char *out, size_t size, ...) __attribute__((sentinel));

/* Older headers lack these. */
enum { ADVICE_DONTNEED_LOCKED = 24, REMAP_DONTUNMAP = 4 };

static inline uintptr_t page_up(uintptr_t n) { return (n + getpagesize() - 1) & -(uintptr_t)getpagesize(); }

static inline int fail(int error)
{
	errno = error;
	return -1;
}

/* lock.c: the lock on the connection. Signals are blocked while it is held. */

void lock_connection(void);
void unlock_connection(void);
bool holds_connection_lock(void);
/* For a forked child, in which the holder does not exist. */
void reset_connection_lock(void);

/* messages.c: requests and replies on a socket. Each function returns 0 or an errno. */

struct message {
	struct request request;
	const void *payload;
	size_t length;
	int fds[2], fd_count;
	const char *stack;
	size_t stack_length;
};

struct answer {
	struct reply reply;
	char body[MAX_MESSAGE - sizeof(struct reply) + 1];
	int fds[2], fd_count;
};

int connect_to(int socket, const char *path);
/* Gives ECONNRESET if the connection has ended. */
int send_message(int socket, const struct message *message);
/* Gives ECONNRESET likewise, and EAGAIN if the daemon is slow to reply. */
int receive_answer(int socket, struct answer *answer);
void close_passed_fds(struct answer *answer);

/* greeting.c: the first request of a connection. */

/* Needs the lock. */
int send_greeting(int socket);
/* For a forked child, which does not inherit the guard page. */
void forget_guard(void);
int open_maps(void);

/* descriptors.c: the shim's own descriptors, which live among the program's. */

enum own_fd { OWN_SOCKET, OWN_WAKE, OWN_PIN_FILE, OWN_MAPS, OWN_PAGEMAP, OWN_BARRIER, OWN_FDS };

/* Takes over a descriptor. Needs the lock. Returns 0 or an errno. */
int adopt_fd(enum own_fd which, int fd);
/* Closes the descriptor if it is still ours. Needs the lock. */
void release_fd(enum own_fd which);
/* Returns the number, or -1 if the program has closed it. It stays ours while the lock is held. */
int own_fd(enum own_fd which);
/* The same without the lock. Call return_fd afterwards, whatever the result. */
int borrow_fd(enum own_fd which);
void return_fd(void);
/* For a forked child, in which the borrowers do not exist. */
void forget_borrowers(void);
bool is_own_fd(int fd);

/* connection.c: the one connection to the daemon. */

/* Returns 0, or the errno of the daemon or of the connection; then the answer holds no descriptor. */
int call_daemon(const struct message *message, struct answer *answer);
bool connected(void);
/* Whether we are connected under --strict. */
bool strict(void);
/* Whether a daemon that we were connected to is out of reach. Costs two system calls. */
bool daemon_gone(void);
/* Has the daemon name the limit behind an EMFILE or an ENOMEM of this process. */
void report_limit(int error);
enum bell_state bell_state(uint32_t qp_handle);
void set_bell_state(uint32_t handle, enum bell_state state);
void ring_bell(uint32_t qp_handle);
/* Whether sends are waiting for a network on the QP for which this thread last rang. */
bool backlogged(void);
/* Whether ringing for a CQ arms it, and whether the daemon is publishing entries to the CQ at a place of the bell. */
bool ring_arms(void);
bool is_publishing(uint32_t place);
/* These return the shared words of those names, or 0 without a connection. */
uint32_t event_epoch(void);
uint64_t last_pin(void);
/* NULL without a connection. */
struct moves *listed_moves(void);
/* Sees to it that the moves in that list are made, and that the daemon knows. */
void finish_moves(void);

/* pin.c: --pin. */

/* Follows the opening of a node. */
void start_pinning(void);
bool moves_waiting(void);
/* Comes before each request. Needs the lock. */
void carry_out_moves(void);

/* stack.c: the calls under way in this thread. */

/* Returns the length. It allocates nothing, and works in a signal handler. */
size_t capture_stack(char out[MAX_STACK], bool inside_malloc);

/* lookup.c: the libraries that the shim wraps. */

/* Returns the function that we hide in a library, such as "/libibverbs", or sets errno. */
void *find_function(const char *library, const char *name);
static inline void *find_verb(const char *name) { return find_function("/libibverbs", name); }

/* verbs.c: the operations of contexts and queues. */

struct verbs_public_context;
struct verbs_qp_request_ex;
/* These wrap the operations of a new object, which may be NULL, and return it. */
struct verbs_public_context *adopt_context(struct verbs_public_context *context);
struct verbs_qp_ex *adopt_qp(struct verbs_public_context *context, const struct verbs_qp_request_ex *request,
			     struct verbs_qp_ex *qp);

/* polling.c: polls of CQs. */

/* Does the same for a CQ. */
struct verbs_cq_ex *adopt_cq(struct verbs_cq_ex *cq);
/* Counts this thread's polls through libibverbs. */
unsigned long polls_so_far(void);
/* Follows a poll that has passed by libibverbs, and gives way if it was empty. */
void note_unseen_poll(unsigned found);

/* post_site.c: the call that posts a request. */

struct verbs_qp;
/* For a strict process, before it posts sends. */
void announce_call(const struct verbs_qp *qp);

/* pages.c: pages that the process loses while they may be registered. */

/* Starts to report them, unless that has been done. */
void watch_pages(void);

/* redirect.c: hooks that libc's own calls meet too. */

/*
 * Does nothing where it cannot be done safely. If the function jumps elsewhere already,
 * it sets *previous, or does nothing if previous is NULL.
 */
void redirect(void *function, void *replacement, void **previous);
/* Returns the handle of glibc and finds its record of the end of the heap, or returns NULL. */
void *find_glibc(void ***current_break);
/* A system call that passes by even a redirected syscall(). It returns a negative errno on failure. */
long kernel_call(long number, long a, long b, long c, long d, long e, long f);

/* nodes.c: descriptors that stand for device nodes. */

/* Tables by descriptor have this size. Nodes with higher numbers are slower, and a child cannot take them over. */
enum { MAX_NODE_FD = 4096 };

int open_node(const char *name, int flags);
/* Says that a descriptor is a device that this process has opened. */
void note_node(int fd);
/* Says that the descriptors from first to last, if they were nodes, no longer are. */
void forget_nodes(unsigned first, unsigned last);
/* Takes the mode that fstat gives. */
bool is_node(int fd, mode_t mode);
/* Returns the daemon's name for the descriptor, or 0 if it is no node. */
uint64_t file_of(int fd);

/* inherit.c: contexts that a forked child has from its parent. */

void note_context(struct verbs_public_context *context);
/* For a forked child. handles is NULL if the parent had no connection. */
void disown_contexts(const struct handle_counts *handles);
/* Comes before a command on a node, and changes *file if the context was the parent's. Returns 0 or an errno. */
int take_over_context(int fd, uint64_t *file);

/* tree.c: the paths that lie in the daemon's tree. */

#define NODES "/dev/infiniband"
/* From <linux/magic.h>. */
enum { SYSFS_MAGIC = 0x62656572, TMPFS_MAGIC = 0x01021994 };

/* Returns what follows the prefix, or NULL. A run of slashes and "./" counts as one slash. */
const char *after(const char *path, const char *prefix);
/* Returns the room that the path's replacement needs, or 1 if it cannot have one. It makes no system call. */
size_t room_for(const char *path);
/* Returns moved, which it has filled with the path's place in the tree, or else the path. */
const char *locate(int dir, const char *path, char *moved, size_t size);
/* Leaves the absolute path of a descriptor, or of AT_FDCWD, in out. Returns false if it has none that fits. */
bool name_folder(int dir, char *out, size_t size);

/* Replaces the variable "path" for the rest of the block. It equals "moved" if it is one of ours. */
#define REDIRECT(dir, path)         \
	char moved[room_for(path)]; \
	if (sizeof(moved) > 1)      \
		path = locate(dir, path, moved, sizeof(moved));

/* netlink.c: the RDMA netlink socket. */

/* Calls a function of libibverbs, which finds no such socket meanwhile. */
int without_netlink(int (*ask)(void));

/* netdev.c: interfaces that only the daemon has. */

/* Takes a path in the tree, in a buffer of the given size, and may change it. */
void replace_unknown_netdev(char *path, size_t size);

/* idle.c: what a thread does when it finds no completion. */

bool after_empty_poll(unsigned long in_a_row, unsigned long last_batch);
