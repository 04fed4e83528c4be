/*
 * The shim's own descriptors. The program does not know of them, and may close
 * or replace any number. Through libc, hooks keep ours out of its way. A raw
 * system call ends the connection, and a mark on each of ours keeps us from
 * using what takes its number.
 */
#include "shim.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <time.h>

/* Changed under the lock. */
static atomic_int numbers[OWN_FDS] = {[0 ... OWN_FDS - 1] = -1};
static atomic_int borrowers;

/* The mark is the signal for O_ASYNC, which is never on. libc keeps 32 and 33 to itself, so no program names them. */
static long mark(enum own_fd which) { return 32 + which % 2; }

int own_fd(enum own_fd which)
{
	int fd = numbers[which];
	return fd >= 0 && syscall(SYS_fcntl, fd, F_GETSIG) == mark(which) ? fd : -1;
}

int borrow_fd(enum own_fd which)
{
	borrowers++;
	return own_fd(which);
}

void return_fd(void) { borrowers--; }

void forget_borrowers(void) { borrowers = 0; }

bool is_own_fd(int fd)
{
	for (enum own_fd which = 0; which < OWN_FDS; which++)
		if (fd >= 0 && fd == numbers[which])
			return own_fd(which) == fd;
	return false;
}

/* Borrowers make two quick calls. The wait has a limit because we may be a handler that interrupted one. */
static void renumber(enum own_fd which, int fd)
{
	int old = own_fd(which);
	numbers[which] = fd;
	if (old < 0)
		return;
	for (int naps = 0; borrowers > 0 && naps < 10 * 1000; naps++)
		syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 100 * 1000}, NULL);
	raw_close(old);
}

void release_fd(enum own_fd which) { renumber(which, -1); }

/* Programs count on the low numbers, and select() on those below 1024, so the last few of these serve best. */
static int duplicate_high(int fd)
{
	uint64_t limit = soft_limit(RLIMIT_NOFILE);
	long lowest = (limit < 1024 ? (long)limit : 1024) - 16;
	return syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, lowest > STDERR_FILENO ? lowest : STDERR_FILENO + 1L);
}

int adopt_fd(enum own_fd which, int fd)
{
	if (fd < 0)
		return EBADF;
	if (syscall(SYS_fcntl, fd, F_SETSIG, mark(which)) != 0) {
		int error = errno;
		raw_close(fd);
		return error;
	}
	int moved = duplicate_high(fd);
	if (moved >= 0)
		raw_close(fd);
	numbers[which] = moved >= 0 ? moved : fd;
	return 0;
}

/* Frees a number that the program is about to assign. */
static void vacate(int fd)
{
	if (!connected())
		return;
	forget_nodes(fd, fd);
	if (!is_own_fd(fd))
		return;
	int saved = errno;
	lock_connection();
	for (enum own_fd which = 0; which < OWN_FDS; which++) {
		if (own_fd(which) != fd)
			continue;
		int moved = duplicate_high(fd);
		renumber(which, moved >= 0 ? moved : syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1L));
	}
	unlock_connection();
	errno = saved;
}

EXPORT int dup2(int from, int to)
{
	if (from != to)
		vacate(to);
	return NEXT(dup2)(from, to);
}

EXPORT int dup3(int from, int to, int flags)
{
	if (from != to)
		vacate(to);
	return NEXT(dup3)(from, to, flags);
}

/* Returns the lowest of our numbers from first on, or UINT_MAX. */
static unsigned next_own_fd(unsigned first)
{
	unsigned lowest = UINT_MAX;
	for (enum own_fd which = 0; which < OWN_FDS; which++) {
		unsigned fd = own_fd(which);
		if (fd >= first && fd < lowest)
			lowest = fd;
	}
	return lowest;
}

enum { CLOSE_RANGE_SETS_CLOEXEC = 1 << 2 };

/* A libc may lack these two, and a program that probes for them then finds ours. */
EXPORT int close_range(unsigned first, unsigned last, int flags)
{
	const long number = 436; /* on every architecture; older headers lack it */
	if (connected() && first <= last && !(flags & CLOSE_RANGE_SETS_CLOEXEC)) {
		forget_nodes(first, last);
		for (unsigned own; (own = next_own_fd(first)) <= last && own != UINT_MAX; first = own + 1)
			if (own > first && syscall(number, first, own - 1, flags) != 0)
				return -1;
		if (first > last)
			return 0;
	}
	return syscall(number, first, last, flags);
}

EXPORT void closefrom(int lowest)
{
	unsigned first = lowest > 0 ? lowest : 0;
	if (connected()) {
		forget_nodes(first, UINT_MAX);
		for (unsigned own; (own = next_own_fd(first)) != UINT_MAX; first = own + 1)
			while (first < own)
				raw_close(first++);
	}
	__typeof__(&closefrom) real = NEXT(closefrom);
	if (real)
		real(first);
	else
		close_range(first, UINT_MAX, 0);
}
