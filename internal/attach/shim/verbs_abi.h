/*
 * The few parts of libibverbs' stable ABI that the shim touches. They are
 * declared here so that compiling it needs no RDMA headers; a test compares
 * them with <infiniband/verbs.h>.
 */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

struct verbs_device {
	void *reserved[2];
	int node_type, transport_type;
	char name[64];
};

struct verbs_qp {
	void *reserved[6];
	uint32_t handle, number;
};

struct verbs_cq {
	void *reserved[3];
	uint32_t handle;
};

struct verbs_srq {
	void *reserved[3];
	uint32_t handle;
};

struct verbs_pd {
	struct verbs_public_context *context;
};

struct verbs_qp_request {
	void *reserved[3], *srq;
	struct verbs_capacities {
		uint32_t send_depth, receive_depth, send_sges, receive_sges, inline_bytes;
	} capacities;
};

typedef int post_fn(struct verbs_qp *qp, void *requests, void *bad_request);
typedef int post_srq_fn(struct verbs_srq *srq, void *requests, void *bad_request);
typedef int bind_fn(struct verbs_qp *qp, void *window, void *bind);
typedef int poll_fn(struct verbs_cq *cq, int count, void *completions);
typedef int arm_fn(struct verbs_cq *cq, int solicited_only);
typedef int start_poll_fn(struct verbs_cq *cq, void *attributes);

struct verbs_cq_ex {
	void *reserved[3];
	uint32_t handle, depth;
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	uint32_t events[2], comp_mask, status;
	uint64_t wr_id;
	start_poll_fn *start_poll;
};

typedef struct verbs_cq_ex *create_cq_fn(void *context, void *attributes);

struct verbs_qp_request_ex {
	struct verbs_qp_request base;
	int signal_all;
	uint32_t comp_mask;
};

enum { QP_HAS_SEND_OPS = 1 << 6 };

struct verbs_buffer {
	void *address;
	size_t length;
};

typedef void set_inline_fn(struct verbs_qp *qp, void *address, size_t length);
typedef void set_inline_list_fn(struct verbs_qp *qp, size_t count, const struct verbs_buffer *buffers);
typedef void set_sge_list_fn(struct verbs_qp *qp, size_t count, const void *sges);
typedef void start_fn(struct verbs_qp *qp);
typedef int complete_fn(struct verbs_qp *qp);

struct verbs_qp_ex {
	struct verbs_qp base;
	uint32_t state, type;
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	uint32_t events;
	uint64_t comp_mask, wr_id;
	unsigned flags;
	void *operations[13];
	set_inline_fn *set_inline;
	set_inline_list_fn *set_inline_list;
	void *set_sge;
	set_sge_list_fn *set_sge_list;
	start_fn *start;
	complete_fn *complete;
};

typedef struct verbs_qp_ex *create_qp_fn(void *context, struct verbs_qp_request_ex *request);

struct verbs_public_context {
	struct verbs_device *device;
	void *ops_before_bind[8];
	bind_fn *bind_mw;
	void *ops_before_poll[2];
	poll_fn *poll_cq;
	arm_fn *req_notify_cq;
	void *ops_before_srq[7];
	post_srq_fn *post_srq_recv;
	void *ops_before_post[4];
	post_fn *post_send, *post_recv;
	void *ops_after_post[5];
	int cmd_fd, async_fd, vectors;
	pthread_mutex_t mutex;
	uintptr_t abi_compat; /* UINTPTR_MAX if an extension precedes the context */
};

typedef int read_clock_fn(struct verbs_public_context *context, void *values);

struct verbs_address {
	uint8_t before_gid_index[20], gid_index, before_port[9], port;
};

/* The end of the extension, which grows towards lower addresses. */
struct verbs_extension {
	read_clock_fn *query_rt_values;
	create_cq_fn *create_cq_ex;
	void *ops_before_qp[7];
	create_qp_fn *create_qp_ex;
	void *older_ops[5];
	size_t size;
	struct verbs_public_context context;
};

/* The empty POST_SEND command with which the rxe provider rings its doorbell. */
struct rxe_doorbell {
	uint32_t command;
	uint16_t in_words, out_words;
	uint64_t response;
	uint32_t qp_handle, wr_count, sge_count, wqe_size;
};

/* RDMA_VERBS_IOCTL. Its argument starts with its length, as a uint16_t, and is at most a small page long. */
#define VERBS_IOCTL 0xc0181b01u
enum { MAX_IOCTL = 4096 };

enum { COMMAND_POST_SEND = 28, COMMAND_GET_CM_EVENT = 12 };
