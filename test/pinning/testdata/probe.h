/*
 * Small programs that check what becomes of registered memory, linked into one executable:
 *
 *	probe DEVICE SETTINGS NAME...
 *
 * Each runs in a process of its own, and prints "NAME: ok" if all is as on Linux. SETTINGS may contain
 * "threaded" for a second thread, "fork-init" for ibv_fork_init, and "old-kernel" to do without
 * userfaultfd and queries of mappings.
 */
#pragma once

#include "qp.h"

#include <sys/mman.h>

#define PROBE(name) \
	void name(void); \
	void name(void)

/* Runs a statement in a forked child, which must get to its end. */
#define IN_CHILD(statement)              \
	do {                             \
		pid_t child = fork();    \
		if (child == 0) {        \
			statement;       \
			_exit(0);        \
		}                        \
		await_success(child);    \
	} while (0)

#define PAGE ((size_t)getpagesize())
enum { READ_WRITE = PROT_READ | PROT_WRITE };

/* Opens the device, and connects a QP to itself. That has been done when a probe starts. */
void open_device(void);
/* Closes the context with all that is in it. */
void close_device(void);
/* NULL lets the kernel choose the place. */
char *map_pages(void *place, size_t count, char fill);
struct ibv_mr *must_register(void *start, size_t length);
bool holds(const char *start, size_t length, char value);
bool is_mapped(const char *page);

/* These take an offset in the region, and a length of up to 16 pages. */
void device_fill(struct ibv_mr *mr, size_t offset, size_t length, char value);
bool device_finds(struct ibv_mr *mr, size_t offset, size_t length, char value);
void device_increment(struct ibv_mr *mr, size_t offset);
