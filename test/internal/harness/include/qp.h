/* Opens a device, and takes QPs to RTS. */
#pragma once

#include "check.h"

#include <infiniband/verbs.h>

typedef struct ibv_context *device_opener(struct ibv_device *);

/* A NULL name stands for the first device. Returns NULL, with errno, if the opener fails. */
static inline struct ibv_context *try_to_open(const char *name, device_opener *opener)
{
	struct ibv_device **list = ibv_get_device_list(NULL), **device = list;
	CHECK(list && opener);
	while (*device && name && strcmp(ibv_get_device_name(*device), name))
		device++;
	CHECK(*device);
	struct ibv_context *context = opener(*device);
	int error = errno;
	ibv_free_device_list(list);
	errno = error;
	return context;
}

static inline struct ibv_context *open_context(const char *name)
{
	struct ibv_context *context = try_to_open(name, ibv_open_device);
	CHECK(context);
	return context;
}

/* The way from one GID of the first port to itself. */
static inline struct ibv_ah_attr route_to_self(struct ibv_context *context, int gid_index)
{
	struct ibv_ah_attr route = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = gid_index, .hop_limit = 1}};
	CHECK(!ibv_query_gid(context, 1, gid_index, &route.grh.dgid));
	return route;
}

/* What a QP of a type needs on its way to INIT, RTR or RTS. */
static inline int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	int masks[IBV_QPS_RTS + 1] = {[IBV_QPS_INIT] = IBV_QP_PORT};
	bool raw = type == IBV_QPT_RAW_PACKET, connected = !raw && type != IBV_QPT_UD;

	if (!raw) {
		masks[IBV_QPS_INIT] |= IBV_QP_PKEY_INDEX | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
		masks[IBV_QPS_RTS] |= IBV_QP_SQ_PSN;
	}
	if (connected)
		masks[IBV_QPS_RTR] |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (connected && type != IBV_QPT_UC) {
		masks[IBV_QPS_RTR] |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		masks[IBV_QPS_RTS] |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	}
	return IBV_QP_STATE | masks[state];
}

/* Moves a QP to INIT, RTR or RTS, on the first port. Returns the errno. */
static inline int step_to(struct ibv_qp *qp, enum ibv_qp_state state, struct ibv_qp_attr attr)
{
	attr.qp_state = state;
	attr.port_num = 1;
	return ibv_modify_qp(qp, &attr, required_mask(qp->qp_type, state));
}

/* Takes a QP from RESET to RTS. Returns the errno of the move to RTR or RTS that fails, or 0. */
static inline int connect_qp(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	CHECK(!step_to(qp, IBV_QPS_INIT, attr));
	return step_to(qp, IBV_QPS_RTR, attr) ?: step_to(qp, IBV_QPS_RTS, attr);
}
