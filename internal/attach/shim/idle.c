/* How a thread that polls for completions shares its processor. */
#include "shim.h"

#include <sched.h>

/*
 * The completion that a poller waits for is made by the daemon, which may need
 * this very processor. With a core to spare, yielding returns at once.
 * in_a_row counts the thread's empty polls since its last completion, from 1.
 */
void after_empty_poll(unsigned long in_a_row)
{
	(void)in_a_row;
	sched_yield();
}
