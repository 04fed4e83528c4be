/* Wakes the daemon after a post, and tells it what a provider refuses. */
#include "operations.h"

enum { REFUSALS_REPORTED = 64 };

atomic_bool met_full_queue;

/* Kept out of line, so that other posts do not pay for its stack. */
__attribute__((noinline)) void report_post(uint32_t queue, const struct refused_post *refused)
{
	struct message m = {.request = {.op = OP_POSTED, .arg = queue}, .payload = refused,
			    .length = refused ? sizeof(*refused) : 0};
	struct answer a;
	if (connected())
		call_daemon(&m, &a);
}

/* A program may retry on a full queue without end, so only so many refusals are worth a round trip. */
static void report_refusal(uint32_t queue, int error, struct refused_post refused)
{
	static atomic_int full_reports, other_reports;
	refused.error = error < 0 ? -error : error;
	/* mlx4 has no errno for an SRQ. */
	if (error == -1 && refused.call == POST_SRQ_RECV)
		refused.error = ENOMEM;
	bool full = refused.error == ENOMEM || refused.error == ENOSPC;
	atomic_int *reports = full ? &full_reports : &other_reports;
	if (*reports >= REFUSALS_REPORTED)
		return;
	++*reports;
	report_post(queue, &refused);
	if (full)
		met_full_queue = true;
}

static int posted_list(uint32_t queue, enum post_call call, int error, void **bad)
{
	if (!error)
		note_progress();
	else if (bad && *bad)
		report_refusal(queue, error, (struct refused_post){.call = call, .request = (uintptr_t)*bad});
	return error;
}

/* The rxe provider rings by itself, with a write. */
static int wrapped_rxe_post_send(post_fn *real, struct verbs_qp *qp, void *requests, void *bad)
{
	if (strict())
		announce_call(qp);
	return posted_list(qp->handle, POST_SEND, real(qp, requests, bad), bad);
}

static void announce_send(struct verbs_qp *qp, int error)
{
	ring_bell(qp->handle);
	if (!error && bell_state(qp->handle) == BELL_SLOW)
		report_post(qp->handle, NULL);
}

static int wrapped_post_send(post_fn *real, struct verbs_qp *qp, void *requests, void *bad)
{
	if (strict())
		announce_call(qp);
	int error = real(qp, requests, bad);
	announce_send(qp, error);
	return posted_list(qp->handle, POST_SEND, error, bad);
}

static int wrapped_bind(bind_fn *real, struct verbs_qp *qp, void *window, void *bind)
{
	if (strict())
		announce_call(qp);
	int error = real(qp, window, bind);
	if (error)
		report_refusal(qp->handle, error, (struct refused_post){.call = POST_BIND});
	else
		announce_send(qp, error);
	return error;
}

/* The rxe provider names no request if the QP itself takes no receives. */
static int posted_receives(uint32_t queue, enum post_call call, int error, void *requests, void **bad)
{
	return posted_list(queue, call, error, error && bad && *bad ? bad : &requests);
}

static int wrapped_post_recv(post_fn *real, struct verbs_qp *qp, void *requests, void *bad)
{
	int error = real(qp, requests, bad);
	if (bell_state(qp->handle) == BELL_FAILED)
		ring_bell(qp->handle);
	return posted_receives(qp->handle, POST_RECV, error, requests, bad);
}

static int wrapped_post_srq(post_srq_fn *real, struct verbs_srq *srq, void *requests, void *bad)
{
	return posted_receives(srq->handle, POST_SRQ_RECV, real(srq, requests, bad), requests, bad);
}

/* ibv_wr_complete has one errno for all that can be wrong with a batch, so its largest requests are noted. */
static _Thread_local uint32_t most_sges, most_inline;

static void note_most(uint32_t *most, size_t size)
{
	if (size > *most)
		*most = size > UINT32_MAX ? UINT32_MAX : size;
}

static void wrapped_set_sge_list(set_sge_list_fn *real, struct verbs_qp *qp, size_t count, const void *sges)
{
	note_most(&most_sges, count);
	real(qp, count, sges);
}

static void wrapped_set_inline(set_inline_fn *real, struct verbs_qp *qp, void *address, size_t length)
{
	note_most(&most_inline, length);
	real(qp, address, length);
}

static void wrapped_set_inline_list(set_inline_list_fn *real, struct verbs_qp *qp, size_t count,
				    const struct verbs_buffer *buffers)
{
	size_t length = 0;
	for (size_t i = 0; i < count; i++)
		length += buffers[i].length;
	note_most(&most_inline, length);
	real(qp, count, buffers);
}

static int wrapped_rxe_complete(complete_fn *real, struct verbs_qp *qp)
{
	struct refused_post refused = {.call = POST_BATCH, .sges = most_sges, .inline_bytes = most_inline};
	most_sges = most_inline = 0;
	if (strict())
		announce_call(qp);
	int error = real(qp);
	if (error)
		report_refusal(qp->handle, error, refused);
	else
		note_progress();
	return error;
}

static int wrapped_complete(complete_fn *real, struct verbs_qp *qp)
{
	int error = wrapped_rxe_complete(real, qp);
	if (!error)
		announce_send(qp, error);
	return error;
}

WRAPPER(post_send, post_fn, int, (struct verbs_qp *qp, void *requests, void *bad), qp, requests, bad)
WRAPPER(rxe_post_send, post_fn, int, (struct verbs_qp *qp, void *requests, void *bad), qp, requests, bad)
WRAPPER(post_recv, post_fn, int, (struct verbs_qp *qp, void *requests, void *bad), qp, requests, bad)
WRAPPER(post_srq, post_srq_fn, int, (struct verbs_srq *srq, void *requests, void *bad), srq, requests, bad)
WRAPPER(bind, bind_fn, int, (struct verbs_qp *qp, void *window, void *bind), qp, window, bind)
WRAPPER(set_sge_list, set_sge_list_fn, void, (struct verbs_qp *qp, size_t n, const void *sges), qp, n, sges)
WRAPPER(set_inline, set_inline_fn, void, (struct verbs_qp *qp, void *address, size_t n), qp, address, n)
WRAPPER(set_inline_list, set_inline_list_fn, void, (struct verbs_qp *qp, size_t n, const struct verbs_buffer *list),
	qp, n, list)
WRAPPER(complete, complete_fn, int, (struct verbs_qp *qp), qp)
WRAPPER(rxe_complete, complete_fn, int, (struct verbs_qp *qp), qp)

/* The mlx5 provider replaces ibv_wr_complete as the QP changes state. */
static void wrapped_start(start_fn *real, struct verbs_qp *qp)
{
	real(qp);
	struct verbs_qp_ex *extended = (struct verbs_qp_ex *)qp;
	extended->complete = wrap_complete(extended->complete);
}

WRAPPER(start, start_fn, void, (struct verbs_qp *qp), qp)

void wrap_posting(struct verbs_public_context *context, bool rxe)
{
	context->post_send = (rxe ? wrap_rxe_post_send : wrap_post_send)(context->post_send);
	context->post_recv = wrap_post_recv(context->post_recv);
	context->post_srq_recv = wrap_post_srq(context->post_srq_recv);
	context->bind_mw = wrap_bind(context->bind_mw);
}

void wrap_batches(struct verbs_qp_ex *qp, bool rxe)
{
	qp->set_sge_list = wrap_set_sge_list(qp->set_sge_list);
	qp->set_inline = wrap_set_inline(qp->set_inline);
	qp->set_inline_list = wrap_set_inline_list(qp->set_inline_list);
	if (rxe)
		qp->complete = wrap_rxe_complete(qp->complete);
	else
		qp->start = wrap_start(qp->start);
}
