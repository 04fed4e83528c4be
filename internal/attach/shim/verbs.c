/*
 * Wraps the public operations of each new context and queue; see operations.h.
 * A program that looks libibverbs up with dlsym passes by all this: it is
 * slower, and gets fewer explanations.
 */
#include "operations.h"

#include <fcntl.h>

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
	if (qp && attached() && request->comp_mask & QP_HAS_SEND_OPS)
		wrap_batches(qp, is_rxe(context));
	return qp;
}

static struct verbs_qp_ex *wrapped_create_qp(create_qp_fn *real, void *context, struct verbs_qp_request_ex *request)
{
	return adopt_qp(context, request, real(context, request));
}

WRAPPER(create_qp, create_qp_fn, struct verbs_qp_ex *, (void *context, struct verbs_qp_request_ex *request),
	context, request)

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
	bool rxe = is_rxe(context);
	wrap_posting(context, rxe);
	wrap_polling(context);
	wrap_arming(context, rxe);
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
