/* Gives way after an empty poll, and notices that the daemon has gone. */
#include "operations.h"

/* Empty polls between two looks at whether the daemon is still there. */
enum { POLLS_PER_CHECK = 256 };

static _Thread_local unsigned long polls, empty_polls, batch;

unsigned long polls_so_far(void) { return polls; }

static void note_found(unsigned found)
{
	note_progress();
	batch = (empty_polls ? 0 : batch) + found;
	empty_polls = 0;
}

static void note_poll(struct verbs_cq *cq, int found)
{
	polls++;
	if (bell_state(BELL_FIRST_CQ + cq->handle) == BELL_ARMED)
		set_bell_state(BELL_FIRST_CQ + cq->handle, BELL_READY);
	if (found)
		note_found(found);
}

void note_unseen_poll(unsigned found)
{
	if (found)
		note_found(found);
	else
		after_empty_poll(++empty_polls, batch);
}

/*
 * Follows an empty poll, and returns true if the CQ must be polled again. After a pause, "empty" is
 * old news: libfabric would then see a disconnection before the completions that came ahead of it.
 * And a daemon that has gone flushed all queues first.
 */
static bool pause_polling(bool *gone)
{
	bool paused = after_empty_poll(++empty_polls, batch);
	*gone = empty_polls % POLLS_PER_CHECK == 0 && daemon_gone();
	return paused || *gone;
}

static int wrapped_poll_cq(poll_fn *real, struct verbs_cq *cq, int count, void *completions)
{
	bool gone = false;
	int found = real(cq, count, completions);
	if (!found && pause_polling(&gone))
		found = real(cq, count, completions);
	note_poll(cq, found);
	return !found && gone ? -EIO : found;
}

static int wrapped_start_poll(start_poll_fn *real, struct verbs_cq *cq, void *attributes)
{
	bool gone = false;
	int error = real(cq, attributes);
	if (error == ENOENT && pause_polling(&gone))
		error = real(cq, attributes);
	note_poll(cq, error != ENOENT);
	return error == ENOENT && gone ? EIO : error;
}

WRAPPER(poll_cq, poll_fn, int, (struct verbs_cq *cq, int count, void *completions), cq, count, completions)
WRAPPER(start_poll, start_poll_fn, int, (struct verbs_cq *cq, void *attributes), cq, attributes)

void wrap_polling(struct verbs_public_context *context) { context->poll_cq = wrap_poll_cq(context->poll_cq); }

struct verbs_cq_ex *adopt_cq(struct verbs_cq_ex *cq)
{
	if (cq && attached())
		cq->start_poll = wrap_start_poll(cq->start_poll);
	return cq;
}
