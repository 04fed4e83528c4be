/*
 * Event descriptors are pipes, and a pipe may be empty while events wait: the
 * daemon empties it for a moment to withdraw a destroyed object's, and holds
 * back what does not fit. A non-blocking read must not take that for "no event".
 */
#include "shim.h"

enum { COMPLETION_EVENT_SIZE = 8, ASYNC_EVENT_SIZE = 16 };

/* Returns true if the descriptor is an event pipe with records in it. Kept out of line for the sake of its stack. */
__attribute__((noinline)) static bool refill(int fd)
{
	int saved = errno;
	struct stat st;
	struct answer a;
	bool refilled = raw_fstat(fd, &st) == 0 && S_ISFIFO(st.st_mode) && connected() &&
			call_daemon(&(struct message){.request = {.op = OP_REFILL, .file = st.st_ino}}, &a) == 0;
	errno = saved;
	return refilled;
}

EXPORT ssize_t read(int fd, void *data, size_t length)
{
	__typeof__(&read) real = NEXT(read);
	if (length != COMPLETION_EVENT_SIZE && length != ASYNC_EVENT_SIZE)
		return real(fd, data, length);
	for (;;) {
		uint32_t before = event_epoch();
		ssize_t got = real(fd, data, length);
		if (got >= 0 || errno != EAGAIN)
			return got;
		bool certain = !(before & EVENTS_WITHHELD) && before == event_epoch();
		if (certain || !refill(fd))
			return got;
	}
}
