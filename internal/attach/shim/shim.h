/*
 * The library that "rxed run" preloads. It forwards what a program would ask of
 * the kernel's RDMA subsystem to the daemon, and holds no RDMA logic.
 *
 * It is loaded into every process of a run, so it allocates nothing, starts no
 * thread and does nothing until a device is touched. It is linked without libc,
 * which leaves its references unversioned: one build serves older glibcs too.
 */
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
/* These would rename or inline the functions that we define. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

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

/* process.c: what the process inherited. */

struct settings {
	char socket[PATH_MAX], sysfs[PATH_MAX], token[128];
	size_t token_length;
};

const struct settings *settings(void);
/* Without a daemon in the environment, every hook passes its call on. */
static inline bool attached(void) { return settings()->socket[0] && settings()->sysfs[0]; }
/* Prints the strings, up to a NULL, as one line of standard error. */
void complain(const char *first, ...) __attribute__((sentinel));
/* Lets the daemon reach our memory under Yama. */
void allow_tracer(pid_t daemon);

void *find_next(void *_Atomic *cache, const char *name);
/* The function that a hook hides. */
#define NEXT(name) ({ static void *_Atomic cache; (__typeof__(&name))find_next(&cache, #name); })

/* The shim's own I/O passes by all hooks, sanitizers and cancellation points. */
static inline void raw_close(int fd) { syscall(SYS_close, fd); }
static inline int raw_fstat(int fd, struct stat *st) { return syscall(SYS_fstat, fd, st); }
int raw_open(const char *path, int flags);
/* Joins the strings, up to a NULL. Returns false if they had to be cut short. */
bool join(char *out, size_t size, ...) __attribute__((sentinel));

/* connection.c: the one connection to the daemon. */

struct message {
	struct request request;
	const void *payload;
	size_t length;
	int fds[2], fd_count;
};

struct answer {
	struct reply reply;
	char body[MAX_MESSAGE - sizeof(struct reply) + 1];
	int fds[2], fd_count;
};

/* Returns 0, or the errno of the daemon or of the connection; then the answer holds no descriptor. */
int call_daemon(const struct message *message, struct answer *answer);
bool connected(void);
/* Whether the descriptor belongs to the connection, and so not to the program. */
bool connection_owns(int fd);
/* Whether a daemon that we were connected to has gone. Costs a system call. */
bool daemon_gone(void);
enum bell_state bell_state(uint32_t qp_handle);
void ring_bell(uint32_t qp_handle);

/* nodes.c: descriptors that stand for device nodes. */

int open_node(const char *name, int flags);
void forget_nodes(void);
/* Returns the daemon's name for the descriptor, or 0 if it is no node. */
uint64_t file_of(int fd);

/* netdev.c: interfaces that only the daemon has. */

/* Takes a path in the tree, in a buffer of the given size, and may change it. */
void replace_unknown_netdev(char *path, size_t size);

/* idle.c: what a thread does when it finds no completion. */

void after_empty_poll(unsigned long in_a_row, unsigned long last_batch);
