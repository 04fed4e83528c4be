/*
 * --pin: registered pages move into a file that the daemon maps too, and keep their addresses.
 *
 * The kernel's list of mappings says where the file's pages are, so the shim keeps no copy that could go
 * stale. A shared mapping of the file is pinned memory. A private one is left by a move back; see move.c.
 * Unless it says otherwise, each function needs the connection's lock.
 */
#pragma once

#include "shim.h"

#include <sys/mman.h>

/* Older headers lack these. */
enum { ADVICE_POPULATE_WRITE = 23, ADVICE_WIPEONFORK = 18, ADVICE_KEEPONFORK = 19 };

struct range {
	uintptr_t start, end;
};

static inline size_t length_of(struct range r) { return r.end - r.start; }
static inline bool contains(struct range r, uintptr_t addr) { return r.start <= addr && addr < r.end; }
static inline uintptr_t lesser(uintptr_t a, uintptr_t b) { return a < b ? a : b; }

/* Where Linux maps memory, unless a program asks for more. */
#define ALL_ADDRESSES ((struct range){0, UINT64_C(1) << 48})

/* marks.c: what the kernel will not say cheaply about a page. These need no lock. */

enum mark {
	/* The page is or was in the pin file. Calls on other memory go straight to the kernel. */
	MARK_MOVED,
	/* mremap has taken it from the address at which the daemon knows it. */
	MARK_DISPLACED,
	/* The program's advice, which a new mapping must be given again. */
	MARK_DONTFORK,
	MARK_WIPEONFORK,
	MARKS,
};

/* Returns false if there was no memory for it. */
bool set_mark(enum mark mark, struct range r);
void clear_mark(enum mark mark, struct range r);
/* Finds the first marked run in *rest, and takes all up to its end out of *rest. */
bool next_marked(enum mark mark, struct range *rest, struct range *run);
static inline bool any_marked(enum mark mark, struct range r) { return next_marked(mark, &r, &(struct range){0}); }

/* mappings.c: the process's mappings. */

struct mapping {
	/* The part that a walk asked for, and all of it. */
	struct range range, whole;
	int protection;
	bool shared;
	/* 0 for anonymous memory. */
	uint64_t inode;
	uint32_t major, minor;
	uint64_t offset;
};

/* Set rest, and zero all else. Only one walk may be under way. */
struct walk {
	struct range rest;
	/* The place in the text of the maps file, for a kernel that answers no queries. */
	uint64_t position;
	size_t used, filled;
	/* The walk has ended because the mappings cannot be read. */
	bool failed;
};

/* Finds the next mapping, cut to the walk's range. Those found before may have been changed. */
bool next_mapping(struct walk *walk, struct mapping *m);
/* Returns the maps file, which is still the old one if no other can be opened. */
int reopen_maps(void);

/* pin.c: the pin file, and the daemon's list of moves. */

/* Whether the process runs under --pin. It is false until the constructors have run, and needs no lock. */
bool pinning_wanted(void);
/* Whether a mapping is of the pin file, or of an earlier one: a parent's, or that of a daemon that has gone. */
bool of_pin_file(const struct mapping *m);
bool of_current_pin_file(const struct mapping *m);
/* Whether the process may have a shared mapping of its pin file, and a private one. */
bool any_pinned(void);
bool any_left_private(void);
/* Moves are put off from the first of these to the second, which needs no lock. */
void suspend_moves(void);
void resume_moves(void);
/* For a forked child. */
void leave_pin_file(void);

/* move.c: moving the pages of one mapping. */

/* Whether no other thread exists. */
bool alone(void);
/* Returns how many bytes have moved to the given offset of the file. */
size_t move_in(const struct mapping *m, uint64_t offset, bool only_thread);
/* Nobody may touch the range meanwhile. If last, it frees the file's pages as it goes. */
bool move_back_to_anonymous(const struct mapping *m, bool last);
/* Anybody may touch the range meanwhile. */
bool move_back_to_private(const struct mapping *m);
/* Puts zeros in the place of a mapping. */
bool replace_with_anonymous(const struct mapping *m);
void free_file_pages(uint64_t offset, uint64_t length);
bool is_locked(struct range r);

/* memory_calls.c: system calls on moved pages. */

/* Starts to intercept them. For a constructor, and without the lock. */
void hook_memory_calls(void);
bool memory_calls_hooked(void);
/* Comes before a range is unmapped. */
void forget_range(struct range r);

/* remap.c */

/* mremap, for a range with marks. */
long remap_marked(struct range old, size_t length, long flags, uintptr_t place);

/* pin_fork.c: a child's own copy of pinned memory. These go without the lock. */

/* Makes the next three the handlers of fork, unless they are already. */
void watch_pinned_forks(void);
void before_pinned_fork(void);
void after_pinned_fork_in_parent(void);
void after_pinned_fork_in_child(void);
