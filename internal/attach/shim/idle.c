/* How a thread that polls for completions shares its processor. */
#include "shim.h"

#include <sched.h>
#include <time.h>

enum {
	/* Nanoseconds between two yields: about what a small message takes, so that its poller is there to see it. */
	BETWEEN_YIELDS = 8 * 1000,
	/* A yield that lasts this many nanoseconds went to a thread that keeps the processor. */
	LONG_YIELD = 500 * 1000,
	/* The processor then counts as crowded for a multiple of that time, up to a limit. */
	CROWDED_FOR = 16,
	LONGEST_CROWDED = 100 * 1000 * 1000,
	POLLS_PER_NAP = 16,
	/* A thread that takes completions in batches has work queued, and each waking would only interrupt the daemon. */
	STREAMING_BATCH = 4,
	STREAMING_NAP = 250 * 1000,
	BACKLOG_NAP = 100 * 1000,
};

static _Thread_local int64_t crowded_until, resumed;

static int64_t now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

/* The timer's slack adds about 50 microseconds. Unlike nanosleep, it is no cancellation point. */
static void nap(long nanoseconds)
{
	int saved = errno;
	syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = nanoseconds}, NULL);
	errno = saved;
}

/*
 * The completion that a poller waits for is made by the daemon, which may need
 * this very processor. With a core to spare, yielding returns at once. Beside a
 * busy thread it costs a whole time slice, whereas a sleeper is woken on time.
 * in_a_row counts the thread's empty polls since its last completion, from 1,
 * and last_batch the completions that it took in a row before them.
 * Returns true if the thread gave way.
 */
bool after_empty_poll(unsigned long in_a_row, unsigned long last_batch)
{
	/* Spinning would keep a core from the daemons, which the scheduler then leaves to share another. */
	if (in_a_row % POLLS_PER_NAP == 0 && backlogged()) {
		nap(BACKLOG_NAP);
		return true;
	}
	int64_t start = now();
	if (start >= crowded_until) {
		if (in_a_row > 1 && start - resumed < BETWEEN_YIELDS)
			return false;
		sched_yield();
		resumed = now();
		int64_t took = resumed - start, crowded = took * CROWDED_FOR;
		if (took > LONG_YIELD) {
			/* One alone may be a hiccup; a neighbour that spins makes the next follow at once. */
			bool again = start - crowded_until < took;
			crowded_until = resumed + (!again ? 0 : crowded < LONGEST_CROWDED ? crowded : LONGEST_CROWDED);
		}
		return true;
	}
	if (in_a_row % POLLS_PER_NAP)
		return false;
	bool streaming = last_batch >= STREAMING_BATCH && in_a_row == POLLS_PER_NAP;
	nap(streaming ? STREAMING_NAP : 1);
	return true;
}
