/*
 * The verifier checks that a pair of RDMA devices moves exactly the right bytes.
 *
 * Two processes send to each other at once, in rounds. From the seed, each
 * derives the requests of both directions and what they must do to memory. It
 * then compares every completion and every byte, including those between the
 * buffers, with that model. It uses nothing but libibverbs, so it runs on any
 * device.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))

enum {
	MAX_PIECES = 4,
	MAX_ROUND = 64, /* requests in each direction */
	GRH_BYTES = 40,
	QKEY = 0x11112222,
};

enum op {
	OP_SEND,
	OP_SEND_IMM,
	OP_SEND_INV,
	OP_WRITE,
	OP_WRITE_IMM,
	OP_READ,
	OP_COMPARE_SWAP,
	OP_FETCH_ADD,
	OP_ATOMIC_WRITE,
	OP_BIND,
	OP_LOCAL_INV,
	OP_COUNT,
};

#define BIT(op) (1u << (op))
#define WINDOW_OPS (BIT(OP_BIND) | BIT(OP_LOCAL_INV) | BIT(OP_SEND_INV))

extern const char *const op_names[OP_COUNT];

/* What the two ends must agree on. */
struct workload {
	uint64_t seed;
	uint32_t qp_type, ops, depth, max_size;
};

struct options {
	struct workload work;
	const char *device, *address, *port;
	bool listen, srq, events, sabotage, kernel_rxe;
	int gid_index; /* negative to follow the address */
	uint32_t mtu, ack_timeout, timeout, rounds, requests, seconds;
};

/* What one end tells the other about itself. */
struct endpoint {
	union ibv_gid gid;
	uint64_t exposed_address;
	uint32_t rkey, qpn, psn, lid, mtu, ops;
	uint32_t send_pieces, read_pieces, recv_pieces, inline_bytes, read_depth;
};

/* Registered memory. */
struct arena {
	uint8_t *bytes;
	struct ibv_mr *mr;
};

struct connection {
	const struct options *opt;
	int socket;
	struct endpoint self, peer;
	/* Own requests use the first arena; the peer's requests use the second. */
	struct arena local, exposed;
	uint32_t arena_size;

	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	struct ibv_mw *window;
	int gid_index;
	bool has_grh, armed;
	bool refuses_empty_sge; /* in a read. mlx4 does, while erdma needs exactly one SGE. */

	uint64_t requests, bytes, count[OP_COUNT]; /* of own requests */
};

/* A scatter/gather list, as offsets into an arena. */
struct pieces {
	uint32_t count, offset[MAX_PIECES], length[MAX_PIECES];
};

struct request {
	enum op op;
	uint32_t length, immediate, flags;
	struct pieces local;   /* in the initiator's arena */
	struct pieces receive; /* in the target's; empty if none is consumed */
	uint32_t remote;       /* in the target's */
	uint64_t operand, swap;
	bool fresh; /* no earlier request touches its remote range */
	bool through_window, ends_chain;
};

/* The used part of an arena, before and after a round. */
struct model {
	uint8_t *before, *after;
	uint32_t used;
};

/* One direction of one round. */
struct plan {
	uint32_t round, count;
	struct request requests[MAX_ROUND];
	struct model initiator, target;
	/* The write for which the target binds its window, if there is one. */
	const struct request *windowed;
	bool initiator_invalidates;
};

/* main.c */
void fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
void *allocate(size_t size);
double now(void);

/* socket.c */
int socket_open(const struct options *opt);
void socket_exchange(int socket, const void *mine, void *theirs, size_t size);
union ibv_gid socket_address(int socket);

/* connection.c */
void connection_open(struct connection *c, const struct options *opt);
void connection_close(struct connection *c);

/* plan.c */
void plan_init(struct plan *p, uint32_t arena_size);
void plan_free(struct plan *p);
void plan_round(struct plan *p, const struct connection *c, uint32_t round, bool outbound);
void gather(uint8_t *to, const uint8_t *arena, const struct pieces *from, uint32_t length);
void scatter(uint8_t *arena, const struct pieces *to, const uint8_t *from, uint32_t length);

/* round.c */
uint64_t work_id(const struct plan *p, uint32_t index, bool receive);
void run_round(struct connection *c, struct plan *out, struct plan *in);

/* check.c */
void check_sent(const struct connection *c, const struct plan *out, uint32_t index, const struct ibv_wc *wc);
void check_received(const struct connection *c, struct plan *in, uint32_t index, const struct ibv_wc *wc);
void check_arenas(const struct connection *c, const struct plan *out, const struct plan *in);
