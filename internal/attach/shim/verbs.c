/*
 * Wraps a context's public operations, to wake the daemon after a post or an
 * arm and to give way on an empty poll, and tells the daemon what a provider
 * refuses. A program that looks libibverbs up with dlsym passes by all this: it
 * is slower, and gets fewer explanations.
 */
#include "shim.h"

#include <fcntl.h>

#include "verbs_abi.h"

/* Empty polls between two looks at whether the daemon is still there. */
enum { POLLS_PER_CHECK = 256 };
enum { REFUSALS_REPORTED = 64 };

/* The bell names a CQ by its handle plus BELL_FIRST_CQ. */
enum { BELL_FIRST_CQ = MAX_QPS / 2, MAX_CQS = MAX_QPS - BELL_FIRST_CQ };

/* Waits until the daemon has seen a post. Kept out of line, so that other posts do not pay for its stack. */
__attribute__((noinline)) static void report_post(uint32_t queue, const struct refused_post *refused)
{
	struct message m = {.request = {.op = OP_POSTED, .arg = queue}, .payload = refused,
			    .length = refused ? sizeof(*refused) : 0};
	struct answer a;
	if (connected())
		call_daemon(&m, &a);
}

/* Set while the daemon holds a refusal for a full queue, which it reports unless the program recovers. */
static atomic_bool met_full_queue;

static void note_progress(void)
{
	if (met_full_queue && atomic_exchange(&met_full_queue, false))
		report_post(0, &(struct refused_post){.call = POST_RECOVERED});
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

/*
 * Defines wrap_NAME, which returns a function that calls wrapped_NAME with the
 * given one. Each provider's function gets a slot with an entry point of its
 * own, so a call needs no look-up. When slots run out, it stays unwrapped.
 * Wrapping an entry point changes nothing.
 */
#define EACH_SLOT(X, ...) X(0, __VA_ARGS__) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) \
			  X(4, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__) X(7, __VA_ARGS__)
#define ENTRY_POINT(slot, name, result, parameters, ...) \
	static result name##_##slot parameters { return wrapped_##name(real_##name[slot], __VA_ARGS__); }
#define ENTRY_NAME(slot, name) name##_##slot,
#define WRAPPER(name, type, result, parameters, ...)                                               \
	static type *_Atomic real_##name[8];                                                       \
	EACH_SLOT(ENTRY_POINT, name, result, parameters, __VA_ARGS__)                              \
	static type *wrap_##name(type *real)                                                       \
	{                                                                                          \
		static type *const entries[] = {EACH_SLOT(ENTRY_NAME, name)};                      \
		for (size_t slot = 0; real && slot < sizeof(entries) / sizeof(*entries); slot++) { \
			type *held = NULL;                                                         \
			if (real == entries[slot] ||                                               \
			    atomic_compare_exchange_strong(&real_##name[slot], &held, real) || held == real) \
				return entries[slot];                                              \
		}                                                                                  \
		return real;                                                                       \
	}

WRAPPER(poll_cq, poll_fn, int, (struct verbs_cq *cq, int count, void *completions), cq, count, completions)
WRAPPER(arm, arm_fn, int, (struct verbs_cq *cq, int solicited_only), cq, solicited_only)
WRAPPER(rxe_arm, arm_fn, int, (struct verbs_cq *cq, int solicited_only), cq, solicited_only)
WRAPPER(start_poll, start_poll_fn, int, (struct verbs_cq *cq, void *attributes), cq, attributes)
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

/* The name does not tell, since "rdma link add" takes any. Every other device is a PCI function. */
static bool is_rxe(const struct verbs_public_context *context)
{
	char path[PATH_MAX];
	join(path, sizeof(path), settings()->sysfs, "/sys/class/infiniband/", context->device->name, "/device/vendor", NULL);
	int saved = errno;
	bool on_pci = syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0;
	errno = saved;
	return !on_pci;
}

struct verbs_qp_ex *adopt_qp(struct verbs_public_context *context, const struct verbs_qp_request_ex *request,
			     struct verbs_qp_ex *qp)
{
	if (!qp || !attached() || !(request->comp_mask & QP_HAS_SEND_OPS))
		return qp;
	qp->set_sge_list = wrap_set_sge_list(qp->set_sge_list);
	qp->set_inline = wrap_set_inline(qp->set_inline);
	qp->set_inline_list = wrap_set_inline_list(qp->set_inline_list);
	if (is_rxe(context))
		qp->complete = wrap_rxe_complete(qp->complete);
	else
		qp->start = wrap_start(qp->start);
	return qp;
}

static struct verbs_qp_ex *wrapped_create_qp(create_qp_fn *real, void *context, struct verbs_qp_request_ex *request)
{
	return adopt_qp(context, request, real(context, request));
}

WRAPPER(create_qp, create_qp_fn, struct verbs_qp_ex *, (void *context, struct verbs_qp_request_ex *request),
	context, request)

struct verbs_cq_ex *adopt_cq(struct verbs_cq_ex *cq)
{
	if (cq && attached())
		cq->start_poll = wrap_start_poll(cq->start_poll);
	return cq;
}

static struct verbs_cq_ex *wrapped_create_cq(create_cq_fn *real, void *context, void *attributes)
{
	return adopt_cq(real(context, attributes));
}

WRAPPER(create_cq, create_cq_fn, struct verbs_cq_ex *, (void *context, void *attributes), context, attributes)

/* The provider reads the clock from a page, which moves only when the daemon writes to it. */
static int wrapped_read_clock(read_clock_fn *real, struct verbs_public_context *context, void *values)
{
	struct answer a;
	if (connected())
		call_daemon(&(struct message){.request = {.op = OP_SYNC_CLOCK, .file = file_of(context->cmd_fd)}}, &a);
	return real(context, values);
}

WRAPPER(read_clock, read_clock_fn, int, (struct verbs_public_context *context, void *values), context, values)

struct verbs_public_context *adopt_context(struct verbs_public_context *context)
{
	if (!context || !attached())
		return context;
	note_context(context);
	context->poll_cq = wrap_poll_cq(context->poll_cq);
	context->post_recv = wrap_post_recv(context->post_recv);
	bool rxe = is_rxe(context);
	context->post_send = (rxe ? wrap_rxe_post_send : wrap_post_send)(context->post_send);
	context->req_notify_cq = (rxe ? wrap_rxe_arm : wrap_arm)(context->req_notify_cq);
	context->post_srq_recv = wrap_post_srq(context->post_srq_recv);
	context->bind_mw = wrap_bind(context->bind_mw);
	if (context->abi_compat == UINTPTR_MAX) {
		struct verbs_extension *extension = (void *)((char *)context - offsetof(struct verbs_extension, context));
		if (extension->size >= sizeof(*extension)) {
			extension->create_cq_ex = wrap_create_cq(extension->create_cq_ex);
			extension->query_rt_values = wrap_read_clock(extension->query_rt_values);
			extension->create_qp_ex = wrap_create_qp(extension->create_qp_ex);
		}
	}
	struct answer a;
	if (!rxe && connected())
		call_daemon(&(struct message){.request = {.op = OP_ANNOUNCING, .file = file_of(context->cmd_fd)}}, &a);
	return context;
}

EXPORT struct verbs_public_context *ibv_open_device(struct verbs_device *device)
{
	__typeof__(&ibv_open_device) real = find_verb("ibv_open_device");
	return real ? adopt_context(real(device)) : NULL;
}

/* The Mellanox providers check the limits by themselves, so the daemon would have nothing to explain. */
EXPORT struct verbs_qp *ibv_create_qp(struct verbs_pd *pd, struct verbs_qp_request *request)
{
	__typeof__(&ibv_create_qp) real = find_verb("ibv_create_qp");
	struct verbs_qp *qp = real ? real(pd, request) : NULL;
	if (qp || errno != EINVAL || !connected())
		return qp;
	struct verbs_capacities asked = request->capacities;
	if (request->srq)
		asked.receive_depth = asked.receive_sges = 0;
	struct message m = {.request = {.op = OP_REFUSED_QP, .file = file_of(pd->context->cmd_fd)},
			    .payload = &asked, .length = sizeof(asked)};
	struct answer a;
	call_daemon(&m, &a);
	return NULL;
}
