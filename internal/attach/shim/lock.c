/*
 * A command is as indivisible as a system call: signal handlers, which may use
 * verbs too, never run while their thread holds this lock. ThreadSanitizer runs
 * them late, from any libc function that it intercepts, even memcpy, so the
 * holder calls none.
 */
#include "shim.h"

#include <linux/futex.h>
#include <signal.h>
#include <time.h>

enum { UNLOCKED, LOCKED, CONTENDED };
static atomic_int state;

/* The signal mask of the thread that holds the lock. */
static uint64_t saved_signals;
static _Thread_local bool holding;

bool holds_connection_lock(void) { return holding; }

static void restore_signals(uint64_t mask) { syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask)); }

void lock_connection(void)
{
	const uint64_t all = UINT64_MAX;
	for (int taken = LOCKED;; taken = CONTENDED) {
		uint64_t before = 0;
		int seen = UNLOCKED;
		syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, &before, sizeof(all));
		if (atomic_compare_exchange_strong(&state, &seen, taken) || atomic_exchange(&state, CONTENDED) == UNLOCKED) {
			saved_signals = before;
			holding = true;
			return;
		}
		restore_signals(before);
		/* The limit covers a waiter that was woken, and whose handler has not returned. */
		const struct timespec timeout = {.tv_sec = 1};
		syscall(SYS_futex, &state, FUTEX_WAIT_PRIVATE, CONTENDED, &timeout);
	}
}

void unlock_connection(void)
{
	uint64_t before = saved_signals;
	holding = false;
	if (atomic_exchange(&state, UNLOCKED) == CONTENDED)
		syscall(SYS_futex, &state, FUTEX_WAKE_PRIVATE, 1);
	restore_signals(before);
}

void reset_connection_lock(void) { state = UNLOCKED; }
