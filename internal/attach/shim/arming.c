/* Wakes the daemon when a CQ is armed. */
#include "operations.h"

/* Counts each CQ's requests for any completion: those begun, those written, and those that the daemon has seen. */
static struct wide_arms {
	_Atomic uint32_t begun, written, seen;
} wide_arms[MAX_CQS];

/*
 * A request for solicited completions overwrites the record of an earlier one for
 * any, which must stand. So it first waits until the daemon has seen that one.
 * A CQ's first request waits too, so that the daemon learns to rely on this.
 */
static int arm_for_solicited(arm_fn *real, struct verbs_cq *cq)
{
	struct wide_arms *wide = &wide_arms[cq->handle];
	uint32_t place = BELL_FIRST_CQ + cq->handle, written = wide->written;
	if (written != wide->seen || bell_state(place) == BELL_SLOW) {
		ring_bell(place);
		report_post(place, NULL);
		wide->seen = written;
	}
	int error = real(cq, true);
	atomic_thread_fence(memory_order_seq_cst);
	/* Another thread may have asked for any completion meanwhile. */
	return error || wide->begun == written ? error : real(cq, false);
}

static int arm_for_any(arm_fn *real, struct verbs_cq *cq)
{
	struct wide_arms *wide = &wide_arms[cq->handle];
	wide->begun++;
	int error = real(cq, false);
	wide->written++;
	return error;
}

static int wrapped_arm(arm_fn *real, struct verbs_cq *cq, int solicited_only)
{
	if (cq->handle >= MAX_CQS)
		return real(cq, solicited_only);
	int error = solicited_only ? arm_for_solicited(real, cq) : arm_for_any(real, cq);
	set_bell_state(BELL_FIRST_CQ + cq->handle, BELL_ARMED);
	ring_bell(BELL_FIRST_CQ + cq->handle);
	return error;
}

/* The rxe provider arms by a command, for which the bell can mostly stand in. --strict wants the command's stack. */
static int wrapped_rxe_arm(arm_fn *real, struct verbs_cq *cq, int solicited_only)
{
	uint32_t place = BELL_FIRST_CQ + cq->handle;
	set_bell_state(place, BELL_ARMED);
	if (solicited_only || cq->handle >= MAX_CQS || strict() || !ring_arms())
		return real(cq, solicited_only);
	ring_bell(place);
	/* Entries that are on their way count as older than this request, so the next poll must find them. */
	if (is_publishing(place))
		report_post(place, NULL);
	return 0;
}

WRAPPER(arm, arm_fn, int, (struct verbs_cq *cq, int solicited_only), cq, solicited_only)
WRAPPER(rxe_arm, arm_fn, int, (struct verbs_cq *cq, int solicited_only), cq, solicited_only)

void wrap_arming(struct verbs_public_context *context, bool rxe)
{
	context->req_notify_cq = (rxe ? wrap_rxe_arm : wrap_arm)(context->req_notify_cq);
}
