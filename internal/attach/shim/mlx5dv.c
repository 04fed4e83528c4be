/*
 * The mlx5dv calls that make contexts and queues pass by those that verbs.c wraps.
 * UCX goes further, and reads the rings itself.
 */
#include "shim.h"

#include "verbs_abi.h"

#define MLX5_FUNCTION(name) ((__typeof__(&name))find_function("/libmlx5", #name))

EXPORT struct verbs_public_context *mlx5dv_open_device(struct verbs_device *device, void *attributes)
{
	__auto_type real = MLX5_FUNCTION(mlx5dv_open_device);
	return real ? adopt_context(real(device, attributes)) : NULL;
}

EXPORT struct verbs_qp_ex *mlx5dv_create_qp(struct verbs_public_context *context, struct verbs_qp_request_ex *request,
					    void *attributes)
{
	__auto_type real = MLX5_FUNCTION(mlx5dv_create_qp);
	return real ? adopt_qp(context, request, real(context, request, attributes)) : NULL;
}

EXPORT struct verbs_cq_ex *mlx5dv_create_cq(void *context, void *request, void *attributes)
{
	__auto_type real = MLX5_FUNCTION(mlx5dv_create_cq);
	return real ? adopt_cq(real(context, request, attributes)) : NULL;
}

/* A UCX worker that finds nothing to do gives way like any poller, or it would keep the daemon from its processor. */
EXPORT unsigned ucp_worker_progress(void *worker)
{
	static __typeof__(&ucp_worker_progress) _Atomic real;
	if (!real && !(real = find_function("/libucp", "ucp_worker_progress")))
		return 0;
	unsigned long polls = polls_so_far();
	unsigned events = real(worker);
	if (polls == polls_so_far() && connected())
		note_unseen_poll(events);
	return events;
}
